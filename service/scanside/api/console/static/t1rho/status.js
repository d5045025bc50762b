// What became of each voxel.

import { mixed, packed, pixelsOf, swatch } from "../colours.js";
import { card, table } from "../dom.js";
import { count } from "../numbers.js";

/** By the value in the `status` map. */
export const STATUSES = [
  { name: "converged", title: "Converged" },
  { name: "not_fitted", title: "Not fitted" },
  { name: "on_bound", title: "On a bound", rgb: [255, 150, 0] },
  { name: "stopped", title: "Stopped early", rgb: [255, 110, 200] },
  { name: "failed", title: "Failed", rgb: [230, 30, 30] },
  { name: "undetermined", title: "Undetermined", rgb: [110, 70, 150] },
  { name: "misfit", title: "Misfit", rgb: [255, 235, 60] },
  { name: "misaligned", title: "Misaligned", rgb: [60, 220, 255] },
];
export const NOT_FITTED = 1;
export const UNDETERMINED = 5;
export const MISALIGNED = 7;
const OPACITY = 0.75;

const marked = ({ title, rgb }) => swatch(rgb ? `rgb(${rgb})` : "none", title);

export const statusLegend = () => STATUSES.filter(({ rgb }) => rgb).map(marked);

export const statusCard = (counts) =>
  card("Voxels by status", table(null, STATUSES.map((status) => [marked(status), count(counts[status.name])])));

export function overlayStatus(image, status) {
  const pixels = pixelsOf(image);
  const colours = STATUSES.map(({ rgb }) => (rgb ? packed(rgb) : 0));
  for (let pixel = 0; pixel < pixels.length; pixel++) {
    const colour = colours[status[pixel]];
    if (colour) pixels[pixel] = mixed(colour, pixels[pixel], OPACITY);
  }
}
