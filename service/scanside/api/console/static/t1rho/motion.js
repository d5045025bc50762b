// Each image's shift and rotation, and what was done about it.

import { card, h, note, table } from "../dom.js";
import { number } from "../numbers.js";

const fixed = (values) => (values ? values.map((value) => value.toFixed(2).replace(/^-(0\.00)$/, "$1")).join(", ") : "–");

export function motionCard({ images, unit, reference_tsl_ms: reference, corrected }) {
  if (!images.length) return card("Motion", note("Motion was not checked."));
  const rows = images.map(({ tsl_ms: time, state, shift, rotation_deg: rotation }) => [
    [`${number(time)} ms`, h("small", { class: ["corrected", "unmeasured"].includes(state) && "caution" }, state)],
    fixed(shift),
    fixed(rotation),
  ]);
  const done = corrected.length ? `${corrected.length} of ${images.length} images corrected` : "No image was corrected";
  return card(
    "Motion",
    h("div", { class: "dense" }, table(["Image", `Shift (${unit})`, "Rotation (°)"], rows)),
    note(`${done}. Along and about x, y and z; the maps are on the grid of the image at ${number(reference)} ms.`),
  );
}
