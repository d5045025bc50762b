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

const FREQUENCY = /(?<=^t1rho_)\d+(?=hz_ms$)/;

/** A map's title, if it has one. In `titles`, `{}` stands for a frequency. */
export const titleOf = (name, titles) => titles[name.replace(FREQUENCY, "{}")]?.replace("{}", name.match(FREQUENCY));

/** Each kind of preparation, with each image's time under it; NaN for an image that had another. */
function preparations({ tsl_ms, t2_prep_ms, spin_lock_hz, bounds }) {
  const hasT2 = "t2_ms" in bounds;
  const locked = (hz) =>
    tsl_ms.map((t, index) => {
      const isOther = (hasT2 && t2_prep_ms[index]) || (hz && t && Math.abs(spin_lock_hz[index] - hz) > 0.5);
      return isOther ? NaN : t;
    });
  const byFrequency = Object.keys(bounds).filter((name) => FREQUENCY.test(name));
  const kinds = (byFrequency.length ? byFrequency : ["t1rho_ms"]).map((name) => {
    const [hz] = name.match(FREQUENCY) ?? [];
    return { name, xLabel: `Spin-lock time${hz ? ` at ${hz} Hz` : ""} (ms)`, spent: locked(hz) };
  });
  const spent = t2_prep_ms?.map((t, index) => (tsl_ms[index] ? NaN : t));
  return hasT2 ? [...kinds, { name: "t2_ms", xLabel: "T2 preparation (ms)", spent }] : kinds;
}

export function voxelCard(arrays, voxel, { titles, decays, choices }) {
  if (!voxel) return card("Voxel", note("Click the map to see a voxel's signal and its fit."));
  const { summary, images } = arrays;
  const at = (name) => arrays[name]?.at(...voxel);
  const automatic = summary.options.model === "auto";
  const model = automatic ? choices[at("model_choice") - 1] : summary.options.model;
  const isShown = (name) => titleOf(name, titles) && name !== "model_choice" && Number.isFinite(at(name));
  const names = [...new Set([...Object.keys(summary.bounds), ...Object.keys(titles)])].filter(isShown);
  const errorOf = (name) => (`${name}_se` in arrays ? number(at(`${name}_se`)) : "");
  const status = h("strong", { class: at("status") ? "caution" : null }, STATUSES[at("status")].title);

  const plot = ({ xLabel, spent, decay }) => {
    // Squared steps follow a short component's fall.
    const steps = Array.from({ length: model ? CURVE_POINTS + 1 : 0 }, (_, step) => (step / CURVE_POINTS) ** 2);
    const times = steps.map((step) => step * Math.max(...spent.filter(Number.isFinite)));
    const line = times.map((t) => [t, at("amplitude") * decay(t)]);
    const points = spent.map((t, index) => [t, signal(images.image(index), voxel, at("phase_deg"))]);
    return chart({ xLabel, yLabel: "Signal", line, points, fromZero: true });
  };
  const curves = preparations(summary).map((each) => ({ ...each, decay: (t) => Math.exp(-t / at(each.name)) }));
  if (curves.length === 1) curves[0].decay = (t) => evaluate(decays[model], (name) => (name === "tsl_ms" ? t : at(name)));
  return card(
    "Voxel",
    h("p", {}, `${voxel.join(", ")} · `, status, automatic && model != null && ` · ${model}`),
    images && curves.map(plot),
    names.length > 0 &&
      table(
        ["", "Value", summary.options.uncertainty ? "Standard error" : ""],
        names.map((name) => [titleOf(name, titles), number(at(name)), errorOf(name)]),
      ),
    Boolean(summary.noise.coils) && note("The curve is without the noise floor, so weak points lie above it."),
  );
}

/** Complex values are turned to the fitted phase, as the fit saw them. */
function signal(image, voxel, phaseDeg) {
  if (!image.isComplex || !Number.isFinite(phaseDeg)) return image.at(...voxel);
  const [real, imaginary] = image.data.subarray(image.offset(...voxel), image.offset(...voxel) + 2);
  const phase = (phaseDeg * Math.PI) / 180;
  return real * Math.cos(phase) + imaginary * Math.sin(phase);
}
