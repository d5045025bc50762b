// One voxel: its points, its fitted curve, and its values with their standard errors.

import { chart } from "../chart.js";
import { card, h, note, table } from "../dom.js";
import { number } from "../numbers.js";
import { STATUSES } from "./status.js";

const CURVE_POINTS = 80;
const OPERATIONS = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
  "=": (a, b) => Number(a === b),
  neg: (a) => -a,
  exp: Math.exp,
  log: Math.log,
};

/** A model's decay comes from the service as a number, a name, or an operation followed by its operands. */
function evaluate(formula, valueOf) {
  if (!Array.isArray(formula)) return typeof formula === "string" ? valueOf(formula) : formula;
  return OPERATIONS[formula[0]](...formula.slice(1).map((operand) => evaluate(operand, valueOf)));
}

export function voxelCard(arrays, voxel, { titles, decays, choices }) {
  if (!voxel) return card("Voxel", note("Click the map to see a voxel's signal and its fit."));
  const { summary, images } = arrays;
  const at = (name) => arrays[name]?.at(...voxel);
  const automatic = summary.options.model === "auto";
  const model = automatic ? choices[at("model_choice") - 1] : summary.options.model;
  const names = Object.keys(titles).filter((name) => name !== "model_choice" && Number.isFinite(at(name)));
  const errorOf = (name) => (`${name}_se` in arrays ? number(at(`${name}_se`)) : "");
  const status = h("strong", { class: at("status") ? "caution" : null }, STATUSES[at("status")].title);

  const longest = Math.max(...summary.tsl_ms);
  // Squared steps follow a short component's fall.
  const times = Array.from({ length: model ? CURVE_POINTS + 1 : 0 }, (_, step) => longest * (step / CURVE_POINTS) ** 2);
  const line = times.map((t) => [t, at("amplitude") * evaluate(decays[model], (name) => (name === "tsl_ms" ? t : at(name)))]);
  const points = images && summary.tsl_ms.map((t, index) => [t, signal(images.image(index), voxel, at("phase_deg"))]);
  return card(
    "Voxel",
    h("p", {}, `${voxel.join(", ")} · `, status, automatic && model != null && ` · ${model}`),
    points && chart({ xLabel: "Spin-lock time (ms)", yLabel: "Signal", line, points, fromZero: true }),
    names.length > 0 &&
      table(
        ["", "Value", summary.options.uncertainty ? "Standard error" : ""],
        names.map((name) => [titles[name], number(at(name)), errorOf(name)]),
      ),
    summary.options.noise === "rician" && note("The curve is without the noise floor, so weak points lie above it."),
  );
}

/** Complex values are turned to the fitted phase, as the fit saw them. */
function signal(image, voxel, phaseDeg) {
  if (!image.isComplex || !Number.isFinite(phaseDeg)) return image.at(...voxel);
  const [real, imaginary] = image.data.subarray(image.offset(...voxel), image.offset(...voxel) + 2);
  const phase = (phaseDeg * Math.PI) / 180;
  return real * Math.cos(phase) + imaginary * Math.sin(phase);
}
