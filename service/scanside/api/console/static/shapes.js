// Regions in a slice, in voxel units: voxel (x, y) covers x to x + 1 and y to y + 1.

/** Yields the voxels whose centres are inside the polygon. */
export function* voxelsInside(corners, [width, height]) {
  for (let y = 0; y < height; y++) {
    const crossings = corners
      .map((from, index) => [from, corners[(index + 1) % corners.length]])
      .filter(([from, to]) => from[1] <= y + 0.5 !== to[1] <= y + 0.5)
      .map(([from, to]) => from[0] + ((y + 0.5 - from[1]) * (to[0] - from[0])) / (to[1] - from[1]))
      .sort((a, b) => a - b);
    for (let pair = 0; pair < crossings.length; pair += 2) {
      const end = Math.min(crossings[pair + 1] - 0.5, width);
      for (let x = Math.max(Math.ceil(crossings[pair] - 0.5), 0); x < end; x++) yield [x, y];
    }
  }
}

/** For each value in a plane but 0, the border of its voxels. */
export function outline(plane, [width, height]) {
  const paths = new Map();
  const at = (x, y) => (x >= 0 && y >= 0 && x < width && y < height ? plane[x + y * width] : 0);
  const edge = (one, other, ...rect) => {
    if (one === other) return;
    for (const value of [one, other].filter(Boolean)) (paths.get(value) ?? paths.set(value, new Path2D()).get(value)).rect(...rect);
  };
  if (!plane.some(Boolean)) return paths;
  for (let y = 0; y <= height; y++) {
    for (let x = 0; x <= width; x++) {
      edge(at(x, y), at(x - 1, y), x, y, 0, 1);
      edge(at(x, y), at(x, y - 1), x, y, 1, 0);
    }
  }
  return paths;
}

export const boxOf = ([left, top], [right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]];

export function polyline(points) {
  const path = new Path2D();
  for (const point of points) path.lineTo(...point);
  return path;
}
