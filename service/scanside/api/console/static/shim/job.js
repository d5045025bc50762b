// The shim job, as a workspace needs it described.

import ptx, { lastingWith } from "../ptx/job.js";
import { ShimView } from "./view.js";

export default {
  ...ptx,
  name: "shim",
  title: "RF shim",
  action: "Design shim",
  // t1rho/job.js says what each of these is for.
  titles: {
    b1: "B1+ maps",
    mask: "Mask",
    vops: "VOPs",
    baseline: "Baseline weights",
    mode: "Mode",
    objective: "Objective",
    max_power_ratio: "Power limit (ratio)",
    max_sar_ratio: "SAR limit (ratio)",
    flip_angle_deg: "Flip angle (°)",
    pulse_ms: "Pulse duration (ms)",
    tr_ms: "TR (ms)",
  },
  otherTitles: {
    phase_only: "Phases only",
    multiband: "Slices per shim",
    weights: "Weights to assess",
    ...ptx.otherTitles,
  },
  starts: {},
  hints: { max_sar_ratio: 1 },
  fileParts: ["baseline", "weights"],
  lasting: lastingWith("mode|multiband|method|objective|phase_only|pulse_power_integral"),
  canShow: (arrays) =>
    ["field", "baseline_field", "mask", "text"].every((name) => name in arrays) &&
    ("affine" in arrays || !arrays.summary.input.positioned),
  formats: () => [
    ["text", "Weights (.txt)"],
    ["pulseq", "Weights (Pulseq)"],
    ["html", "Report (.html)"],
    ["png", "Pictures (.png)"],
    ["json", "All numbers (.json)"],
    ["nifti", "Field (NIfTI)"],
    ["npz", "Field and weights (.npz)"],
    ["mat", "Field and weights (.mat)"],
  ],
  View: ShimView,
};
