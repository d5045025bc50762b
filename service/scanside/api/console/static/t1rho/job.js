// The T1ρ job, as a workspace needs it described.

import { numbers } from "../numbers.js";
import { mainMap, T1rhoView } from "./view.js";

export default {
  name: "t1rho",
  title: "T1ρ map",
  action: "Fit T1ρ",
  invitation: "Drop spin-lock images here",
  kinds: "DICOM, NIfTI, MATLAB or NumPy; as files, a folder or a zip.",
  sample: "Simulated knee.zip",
  // The usual rows of the form, in order. The rest are under "More options", by their API names.
  titles: {
    images: "Images",
    mask: "Mask",
    labels: "Region labels",
    tsl_ms: "Spin-lock times (ms)",
    model: "Model",
    noise: "Noise",
    motion: "Motion",
    uncertainty: "Standard errors",
  },
  // A switch's first state, or a text box's hint.
  starts: { uncertainty: true, tsl_ms: "from the files" },
  fileParts: [],
  ofTheScan: ["mask", "labels", "tsl_ms", "series", "noise_sigma", "spin_lock_hz", "time_axis"],
  viewFields: { with_images: "true" },
  describe: (input) => `Times ${numbers(input.tsl_ms)} ms (${input.tsl_from})`,
  canShow: (arrays) =>
    "status" in arrays &&
    mainMap(arrays.summary) in arrays &&
    ("affine" in arrays || !arrays.summary.input.positioned),
  formats: ({ input }) => [
    ["nifti", "Maps (NIfTI)"],
    ...(input.kind === "DICOM" ? [["dicom", "Maps (DICOM)"]] : []),
    ["npz", "Maps (.npz)"],
    ["mat", "Maps (.mat)"],
    ["html", "Report (.html)"],
    ["csv", "Regions (.csv)"],
    ["json", "Summary (.json)"],
  ],
  View: T1rhoView,
};
