// Reads the service's .npz replies as they arrive, and writes the .npy of a drawn region.

import { Problem } from "./api.js";
import { Volume } from "./volume.js";

const ZIP_ENTRY = 0x04034b50;
const ZIP_HEADER_BYTES = 30;
const NPY_START = [0x93, ...new TextEncoder().encode("NUMPY"), 1, 0];
const NPY_PREAMBLE_BYTES = 10;
const TYPES = {
  b1: Uint8Array, u1: Uint8Array, u2: Uint16Array, u4: Uint32Array, u8: BigUint64Array,
  i1: Int8Array, i2: Int16Array, i4: Int32Array, i8: BigInt64Array,
  f2: globalThis.Float16Array, f4: Float32Array, f8: Float64Array, c8: Float32Array, c16: Float64Array,
};

class Bytes {
  constructor(response, onProgress) {
    this.reader = response.body.getReader();
    this.pending = new Uint8Array();
    this.received = 0;
    this.onProgress = onProgress;
  }

  async take(size) {
    const taken = new Uint8Array(size);
    for (let filled = 0; filled < size; ) {
      if (!this.pending.length) this.pending = await this.next();
      if (!this.pending) throw new Problem("The reply was cut short. Start the job again.");
      const piece = this.pending.subarray(0, size - filled);
      taken.set(piece, filled);
      filled += piece.length;
      this.pending = this.pending.subarray(piece.length);
    }
    return taken;
  }

  async next() {
    const { value } = await this.reader.read();
    if (value) this.onProgress((this.received += value.length));
    return value;
  }

  async text(size) {
    return new TextDecoder().decode(await this.take(size));
  }
}

/** Yields `[name, Volume or string]`. The service stores its entries uncompressed, with their sizes in front. */
export async function* readNpz(response, onProgress) {
  const bytes = new Bytes(response, onProgress);
  for (;;) {
    const header = new DataView((await bytes.take(ZIP_HEADER_BYTES)).buffer);
    if (header.getUint32(0, true) !== ZIP_ENTRY) break;
    const size = header.getUint32(22, true);
    if (size === 0xffffffff) throw new Problem("The result is too large for a browser. Use the command line.");
    const name = await bytes.text(header.getUint16(26, true));
    await bytes.take(header.getUint16(28, true));
    yield [name.replace(/\.npy$/, ""), await readNpy(bytes, size)];
  }
  while (await bytes.next());
}

async function readNpy(bytes, size) {
  const length = new DataView((await bytes.take(NPY_PREAMBLE_BYTES)).buffer).getUint16(8, true);
  const header = await bytes.text(length);
  const { buffer } = await bytes.take(size - NPY_PREAMBLE_BYTES - length);
  const [, type] = header.match(/'descr': '.(\w+)'/);
  if (type.startsWith("U")) return Array.from(new Uint32Array(buffer), (code) => String.fromCodePoint(code)).join("");
  if (!TYPES[type]) throw new Problem("This browser cannot show images of that type. Save them as float32.");
  const shape = (header.match(/'shape': \((.*?)\)/)[1].match(/\d+/g) ?? []).map(Number);
  return new Volume(new TYPES[type](buffer), shape, header.includes("'fortran_order': True"), type[0] === "c");
}

/** A part that holds a label map. */
export function npyPart(volume) {
  const header = `{'descr': '<u${volume.data.BYTES_PER_ELEMENT}', 'fortran_order': True, 'shape': (${volume.shape.join(", ")})}`.padEnd(117) + "\n";
  const file = new Blob([Uint8Array.from([...NPY_START, header.length, 0]), header, volume.data]);
  return [{ file, name: "drawn.npy" }];
}
