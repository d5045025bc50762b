// Turns a slice the way that radiologists read it, as the report does.

const LETTERS = ["LR", "PA", "IS"];
// In RAS, rightwards and downwards on the screen for sagittal, coronal and axial slices.
const SCREEN_AXES = [
  [[0, -1, 0], [0, 0, -1]],
  [[-1, 0, 0], [0, 0, -1]],
  [[-1, 0, 0], [0, -1, 0]],
];

const dot = (a, b) => a.reduce((sum, value, axis) => sum + value * b[axis], 0);
const cross = (a, b) => [0, 1, 2].map((i) => a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3]);
const mainAxis = (vector) => vector.map(Math.abs).indexOf(Math.max(...vector.map(Math.abs)));

function letter(vector, sign) {
  const axis = mainAxis(vector);
  return LETTERS[axis][Number(sign * vector[axis] > 0)];
}

/** `matrix` takes a voxel's x and y to millimetres on the screen; `sides` are left, right, top and bottom. */
export function orientation(affine, voxelMm) {
  const sizes = voxelMm ?? [1, 1];
  if (!affine) return { matrix: new DOMMatrix().scale(sizes[0], sizes[1]), sides: [] };
  const axes = [0, 1].map((column) => [0, 1, 2].map((row) => affine.at(row, column) / sizes[column]));
  const [rightwards, downwards] = SCREEN_AXES[mainAxis(cross(...axes))];
  const fit = (across) => Math.abs(dot(axes[across], rightwards)) + Math.abs(dot(axes[1 - across], downwards));
  const across = Number(fit(1) > fit(0));
  const [horizontal, vertical] = [axes[across], axes[1 - across]];
  const [right, down] = [dot(horizontal, rightwards), dot(vertical, downwards)].map((cosine) => (cosine < 0 ? -1 : 1));
  const [width, height] = [right * sizes[across], down * sizes[1 - across]];
  return {
    matrix: new DOMMatrix(across ? [0, height, width, 0, 0, 0] : [width, 0, 0, height, 0, 0]),
    sides: [letter(horizontal, -right), letter(horizontal, right), letter(vertical, -down), letter(vertical, down)],
  };
}
