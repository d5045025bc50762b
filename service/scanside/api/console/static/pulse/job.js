// The pulse job, as a workspace needs it described.

import ptx, { lastingWith } from "../ptx/job.js";
import { PulseView } from "./view.js";

export default {
  ...ptx,
  name: "pulse",
  title: "RF pulse",
  action: "Design pulse",
  kinds: "For kT-points or spokes. A Siemens DICOM series or export, or NIfTI; with a B0 map in Hz, if you have one.",
  // t1rho/job.js says what each of these is for.
  titles: {
    b1: "B1+ maps",
    b0_hz: "B0 map (Hz)",
    mask: "Mask",
    vops: "VOPs",
    kind: "Kind",
    flip_angle_deg: "Flip angle (°)",
    pulse_ms: "Pulse duration (ms)",
    points: "Sub-pulses",
    max_power_ratio: "Power limit (ratio)",
    max_sar_ratio: "SAR limit (ratio)",
    tr_ms: "TR (ms)",
  },
  otherTitles: {
    slice_mm: "Slice thickness (mm)",
    time_bandwidth: "Time-bandwidth product",
    max_gradient_mt_m: "Gradient limit (mT/m)",
    max_slew_t_m_s: "Slew limit (T/m/s)",
    gradient_axes: "Gradient axes of the files",
    map_axes: "Axes of an AdjDataUser",
    ...ptx.otherTitles,
  },
  // The API has no default for these two.
  starts: { flip_angle_deg: "8", pulse_ms: "1" },
  hints: { points: "auto", max_sar_ratio: 1 },
  fileParts: ["baseline"],
  fileNames: { ...ptx.fileNames, b0_hz: "b0|b0_hz|b0map|fieldmap" },
  lasting: lastingWith("kind|points|flip_angle_deg|slice_mm|time_bandwidth|gradient_axes"),
  canShow: (arrays) => ["affine", "flip_deg", "baseline_flip_deg", "mask", "rf_volts", "gradient_mt_m"].every((name) => name in arrays),
  formats: ({ pulses }) => [
    ["ini", `Pulse${pulses.length > 1 ? "s" : ""} (Siemens .ini)`],
    ["pulseq", `Pulse${pulses.length > 1 ? "s" : ""} (Pulseq .seq)`],
    ["html", "Report (.html)"],
    ["png", "Pictures (.png)"],
    ["json", "All numbers (.json)"],
    ["nifti", "Flip angles (NIfTI)"],
    ["npz", "Maps and waveforms (.npz)"],
    ["mat", "Maps and waveforms (.mat)"],
  ],
  View: PulseView,
};
