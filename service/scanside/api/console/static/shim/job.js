// The shim job, as a workspace needs it described.

import { counted } from "../numbers.js";
import { ShimView } from "./view.js";

export default {
  name: "shim",
  title: "RF shim",
  action: "Design shim",
  invitation: "Drop B1+ maps here",
  kinds: "A Siemens DICOM series or export, NIfTI, MATLAB or NumPy; as files, a folder or a zip.",
  sample: "Simulated head.zip",
  mainPart: "b1",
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
    max_amplitude: "Channel limit (peak V)",
    max_channel_power_w: "Channel limit (mean W)",
    channels_off: "Channels off",
    phase_only: "Phases only",
    multiband: "Slices per shim",
    b1_unit: "Unit of the maps",
    series: "DICOM series",
    box_mm: "Box (RAS mm)",
    weights: "Weights to assess",
    pulses_per_tr: "Pulses per TR",
    max_power: "Total power limit",
    max_local_sar: "Local SAR limit",
    max_global_sar: "Global SAR limit",
    global_q: "Global SAR matrix",
    vop_axis: "VOP axis",
    vop_type: "VOP type",
    vop_convention: "VOP convention",
  },
  starts: {},
  hints: { max_sar_ratio: 1 },
  fileParts: ["baseline", "weights"],
  fileNames: { mask: "masks?|roi", vops: "vops?|SarDataUser", baseline: "baseline|SysDataUser", global_q: "global_q" },
  // The coil's files, and every limit with the timing that it is averaged over: a lost limit would go unnoticed.
  lasting: /^(vops|vop_\w+|baseline|global_q|mode|multiband|method|objective|phase_only|max_\w+|tr_ms|pulse_ms|pulses_per_tr|pulse_power_integral)$/,
  choosers: ["series", "variables", "channel_axis", "slice_numbering"],
  // Weights of 1 and 0 cut the region out of the body, or out of a mask.
  regionPart: "voxel_weights",
  regionsChangeArrays: true,
  viewFields: {},
  describe: (input) => `${counted(input.channels, "channel")}${input.vops ? `, ${counted(input.vops, "VOP")}` : ""}`,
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
