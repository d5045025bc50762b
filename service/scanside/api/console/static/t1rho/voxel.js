// One voxel: its points, its fitted curve, and its values with their standard errors.

import { chart } from "../chart.js";
import { card, h, note, table } from "../dom.js";
import { number } from "../numbers.js";
import { STATUSES } from "./status.js";

const CURVE_POINTS = 80;
// In the order of `model_choice`, from 1.
const DECAYS = {
  mono: (t, at) => Math.exp(-t / at("t1rho_ms")),
  stretched: (t, at) => Math.exp(-((t / at("t1rho_ms")) ** at("beta"))),
  biexp: (t, at) =>
    at("long_fraction") * Math.exp(-t / at("long_ms")) + (1 - at("long_fraction")) * Math.exp(-t / at("short_ms")),
};

export function voxelCard(arrays, voxel, titles) {
  if (!voxel) return card("Voxel", note("Click the map to see a voxel's signal and its fit."));
  const { summary, images } = arrays;
  const at = (name) => arrays[name]?.at(...voxel);
  const automatic = summary.options.model === "auto";
  const model = automatic ? Object.keys(DECAYS)[at("model_choice") - 1] : summary.options.model;
  const names = Object.keys(titles).filter((name) => name !== "model_choice" && Number.isFinite(at(name)));
  const errorOf = (name) => (`${name}_se` in arrays ? number(at(`${name}_se`)) : "");
  const status = h("strong", { class: at("status") ? "caution" : null }, STATUSES[at("status")].title);

  const longest = Math.max(...summary.tsl_ms);
  // Squared steps follow a short component's fall.
  const times = Array.from({ length: model ? CURVE_POINTS + 1 : 0 }, (_, step) => longest * (step / CURVE_POINTS) ** 2);
  const line = times.map((t) => [t, at("amplitude") * DECAYS[model](t, at)]);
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
