// What the shim and pulse jobs share: their B1+ maps, the coil's files and the limits.
// t1rho/job.js says what each of these is for.

import { counted } from "../numbers.js";

export default {
  invitation: "Drop B1+ maps here",
  kinds: "A Siemens DICOM series or export, NIfTI, MATLAB or NumPy; as files, a folder or a zip.",
  sample: "Simulated head.zip",
  mainPart: "b1",
  // The titles of rows that a job does not list among its usual ones.
  otherTitles: {
    baseline: "Baseline weights",
    max_amplitude: "Channel limit (peak V)",
    max_channel_power_w: "Channel limit (mean W)",
    channels_off: "Channels off",
    b1_unit: "Unit of the maps",
    series: "DICOM series",
    box_mm: "Box (RAS mm)",
    pulses_per_tr: "Pulses per TR",
    max_power: "Total power limit",
    max_local_sar: "Local SAR limit",
    max_global_sar: "Global SAR limit",
    global_q: "Global SAR matrix",
    vop_axis: "VOP axis",
    vop_type: "VOP type",
    vop_convention: "VOP convention",
  },
  fileNames: { mask: "masks?|roi", vops: "vops?|SarDataUser", baseline: "baseline|SysDataUser", global_q: "global_q" },
  choosers: ["series", "variables", "channel_axis", "slice_numbering"],
  // Weights of 1 and 0 cut the region out of the body, or out of a mask.
  regionPart: "voxel_weights",
  regionsChangeArrays: true,
  viewFields: {},
  describe: (input) => `${counted(input.channels, "channel")}${input.vops ? `, ${counted(input.vops, "VOP")}` : ""}`,
};

/** The coil's files, and every limit with the timing that it is averaged over: a lost limit would go unnoticed. */
export const lastingWith = (others) => new RegExp(`^(vops|vop_\\w+|baseline|global_q|max_\\w+|tr_ms|pulse_ms|pulses_per_tr|${others})$`);
