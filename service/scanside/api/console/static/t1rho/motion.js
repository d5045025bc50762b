// Each image's shift and rotation, and what was done about it.

import { card, h, note, table } from "../dom.js";
import { number } from "../numbers.js";

const fixed = (values) => (values ? values.map((value) => value.toFixed(2).replace(/^-(0\.00)$/, "$1")).join(", ") : "–");

const BEYOND_RIGID = { bones: "bone by bone", deformable: "deformed" };

/** The row of an image or of the anatomy, then one for each bone that moved on its own. */
function rowsOf(title, state, { kind, shift, rotation_deg: rotation, largest, bones }, unit) {
  const changed = ["corrected", "registered"].includes(state);
  const how = changed && BEYOND_RIGID[kind] && h("small", {}, `${BEYOND_RIGID[kind]}, up to ${fixed([largest])} ${unit}`);
  const caution = ["corrected", "unmeasured"].includes(state) && "caution";
  return [
    [[title, h("small", { class: caution }, state), how || ""], fixed(shift), fixed(rotation)],
    ...(bones ?? []).map((bone) => [
      h("small", {}, `bone at ${bone.centre_voxel.map(Math.round).join(", ")}`),
      fixed(bone.shift),
      fixed(bone.rotation_deg),
    ]),
  ];
}

export function motionCard({ images, anatomy, unit, reference_tsl_ms: reference, corrected }) {
  const rows = images.flatMap((image) => rowsOf(`${number(image.tsl_ms)} ms`, image.state, image, unit));
  if (anatomy) rows.push(...rowsOf("Anatomy", "registered", anatomy, unit));
  if (!rows.length) return card("Motion", note("Motion was not checked."));
  const done = corrected.length ? `${corrected.length} of ${images.length} images corrected` : "No image was corrected";
  return card(
    "Motion",
    h("div", { class: "dense" }, table(["Image", `Shift (${unit})`, "Rotation (°)"], rows)),
    note(`${done}. Along and about x, y and z; the maps are on the grid of the image at ${number(reference)} ms.`),
  );
}
