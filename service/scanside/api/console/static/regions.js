// Regions, `{label, name, shape, voxels}`: made from a drawing or a label map, and shown on a slice.

import { outline, voxelsInside } from "./shapes.js";
import { Volume } from "./volume.js";

const sizeOf = ([width, height, slices = 1]) => width * height * slices;
const maps = new WeakMap();

/** The regions as one label map. */
export function labelMap(regions) {
  if (!maps.has(regions)) {
    const [{ shape }] = regions;
    const data = new (regions.some(({ label }) => label > 255) ? Uint32Array : Uint8Array)(sizeOf(shape));
    for (const { label, voxels } of regions) for (const voxel of voxels) data[voxel] = label;
    maps.set(regions, new Volume(data, shape, true));
  }
  return maps.get(regions);
}

/** The reverse. `names` are by label. */
export function regionsIn(labels, names) {
  const found = new Map();
  for (let z = 0; z < labels.slices; z++) {
    labels.plane(z).forEach((label, pixel, { length }) => {
      if (label) (found.get(label) ?? found.set(label, []).get(label)).push(z * length + pixel);
    });
  }
  return [...found]
    .sort(([a], [b]) => a - b)
    .map(([label, voxels]) => ({ label, name: names[label], shape: labels.shape, voxels: Uint32Array.from(voxels) }));
}

/**
 * The regions with a drawing in some slices added: to the region of that `label`, or else as a new one.
 * Voxels stay with the region that had them first. Null if none is left for the drawing.
 */
export function withDrawing(regions, shape, corners, slices, label) {
  const taken = regions.length ? labelMap(regions).data : [];
  const pixels = [...voxelsInside(corners, shape)].map(([x, y]) => x + y * shape[0]);
  const added = slices.flatMap((z) => pixels.map((pixel) => pixel + z * shape[0] * shape[1])).filter((voxel) => !taken[voxel]);
  if (!added.length) return null;
  const extended = regions.find((region) => region.label === label);
  const region = extended ?? { label: (regions.at(-1)?.label ?? 0) + 1, shape, voxels: [] };
  const grown = { ...region, voxels: Uint32Array.from([...region.voxels, ...added]) };
  return extended ? regions.map((other) => (other === extended ? grown : other)) : [...regions, grown];
}

/** A pane's `outlines` and `tags` for one slice of a label map. */
export function marksOf(labels, slice, colourOf) {
  const plane = labels?.plane(slice) ?? [];
  const pixels = new Map();
  plane.forEach((label, pixel) => label && (pixels.get(label) ?? pixels.set(label, []).get(label)).push(pixel));
  if (!pixels.size) return { outlines: [], tags: [] };
  const [width] = labels.shape;
  const paths = outline(plane, labels.shape);
  return {
    outlines: [...paths].map(([label, path]) => [path, colourOf(label)]),
    // A number stands on the edge of its region's middle row, where it covers little.
    tags: [...pixels].map(([label, own]) => {
      const y = Math.floor(own[own.length >> 1] / width);
      return [label, [own.find((pixel) => pixel >= y * width) % width, y], colourOf(label)];
    }),
  };
}
