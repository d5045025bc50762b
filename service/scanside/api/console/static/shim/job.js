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
  // The usual rows of the form, in order. The rest are under "More options", by their API names.
  titles: {
    b1: "B1+ maps",
    mask: "Mask",
    vops: "VOPs",
    baseline: "Baseline weights",
    mode: "Mode",
    objective: "Objective",
    max_power_ratio: "Power limit (ratio)",
    max_sar_ratio: "SAR limit (ratio)",
  },
  starts: {},
  fileParts: ["baseline", "weights"],
  // What describes one scan, and would give the next a wrong result.
  ofTheScan: ["mask", "voxel_weights", "target_map", "weights", "series", "slice_groups", "box_mm", "slice_numbering", "b1_unit"],
  viewFields: {},
  describe: (input) => `${counted(input.channels, "channel")}${input.vops ? `, ${counted(input.vops, "VOP")}` : ""}`,
  canShow: (arrays) =>
    ["field", "baseline_field", "mask", "text"].every((name) => name in arrays) &&
    ("affine" in arrays || !arrays.summary.input.positioned),
  formats: () => [
    ["text", "Weights (.txt)"],
    ["pulseq", "Weights (Pulseq)"],
    ["html", "Report (.html)"],
    ["json", "All numbers (.json)"],
    ["nifti", "Field (NIfTI)"],
    ["npz", "Field and weights (.npz)"],
    ["mat", "Field and weights (.mat)"],
  ],
  View: ShimView,
};
