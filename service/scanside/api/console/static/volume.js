// An array as NumPy laid it out. A plane is one slice of it, with x running fastest.

const SAMPLED_VOXELS = 20011;

export class Volume {
  constructor(data, shape, fortranOrder, isComplex = false) {
    Object.assign(this, { data, shape, isComplex });
    const product = (sizes) => sizes.reduce((all, size) => all * size, isComplex ? 2 : 1);
    this.strides = shape.map((_, axis) => product(fortranOrder ? shape.slice(0, axis) : shape.slice(axis + 1)));
  }

  /** One image of a stack whose last axis counts the images. */
  image(index) {
    const data = this.data.subarray(index * this.strides.at(-1));
    const image = new Volume(data, this.shape.slice(0, -1), true, this.isComplex);
    image.strides = this.strides.slice(0, -1);
    return image;
  }

  get slices() {
    return this.shape[2] ?? 1;
  }

  offset(x, y, z = 0) {
    return x * this.strides[0] + y * this.strides[1] + z * (this.strides[2] ?? 0);
  }

  /** Of complex values, the magnitude. */
  at(x, y, z) {
    const offset = this.offset(x, y, z);
    return this.isComplex ? Math.hypot(this.data[offset], this.data[offset + 1]) : Number(this.data[offset]);
  }

  plane(z) {
    const [width, height] = this.shape;
    const { data, isComplex } = this;
    const step = this.strides[0];
    const plane = new Float32Array(width * height);
    if (step === 1 && typeof data[0] === "number") {
      plane.set(data.subarray(this.offset(0, 0, z), this.offset(0, height, z)));
      return plane;
    }
    for (let y = 0, pixel = 0; y < height; y++) {
      for (let x = 0, offset = this.offset(0, y, z); x < width; x++, offset += step) {
        plane[pixel++] = isComplex ? Math.hypot(data[offset], data[offset + 1]) : Number(data[offset]);
      }
    }
    return plane;
  }

  /** From an even sample of the finite voxels that `wanted` accepts; undefined if there are none. */
  percentile(percent, wanted = () => true) {
    const [width, height] = this.shape;
    const size = width * height * this.slices;
    const values = [];
    // An odd step does not fall into line with the rows.
    for (let index = 0; index < size; index += Math.floor(size / SAMPLED_VOXELS) | 1) {
      const voxel = [index % width, Math.floor(index / width) % height, Math.floor(index / (width * height))];
      const value = this.at(...voxel);
      if (Number.isFinite(value) && wanted(...voxel)) values.push(value);
    }
    return Float64Array.from(values).sort()[Math.floor((percent / 100) * (values.length - 1))];
  }
}
