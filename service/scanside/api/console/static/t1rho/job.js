// The T1ρ job, as a workspace needs it described.

import { numbers } from "../numbers.js";
import { mainMap, T1rhoView } from "./view.js";

export default {
  name: "t1rho",
  title: "T1ρ map",
  action: "Fit T1ρ",
  invitation: "Drop spin-lock images here",
  kinds: "DICOM, NIfTI, PAR/REC, MATLAB or NumPy; as files, a folder or a zip.",
  sample: "Simulated knee.zip",
  mainPart: "images",
  // The usual rows of the form, in order.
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
  // The first rows under "More options". The rest follow, titled after their names in the API.
  otherTitles: {
    anatomy: "Scan of the labels",
    label_names: "Names of the labels",
    layers: "Layers",
    bone: "Labels of bone",
    series: "DICOM series",
    skip: "Images to skip",
    valid_ms: "Range to count (ms)",
    t2_prep_ms: "T2 preparation (ms)",
    spin_lock_hz: "Spin-lock (Hz)",
    noise_sigma: "Noise σ",
    noise_coils: "Receive channels",
    tsl_tag: "Tag of the times",
    tsl_unit: "Unit at that tag",
  },
  // A plain switch for one choice of an option, as `[option, choice, label]`.
  switches: [["method", "rnls", "Reduce noise using neighbouring voxels"]],
  starts: { uncertainty: "true" },
  hints: { tsl_ms: "from the files" },
  // Of the parts that may also be typed, those that are files here.
  fileParts: ["label_names"],
  fileNames: { mask: "masks?", labels: "labels?|d?seg|segmentation|roi|regions", anatomy: "anatomy", label_names: "label_names" },
  // What stays for the next scan. All else goes with its scan, so a new option is safe by itself.
  lasting: /^(model|method|preset|noise|motion|uncertainty|bounds|valid_ms|\w+_weight|tsl_tag|tsl_unit)$/,
  // Options that make another scan, or another grid, of the same files.
  choosers: ["series", "variables", "time_axis"],
  regionPart: "labels",
  regionNames: "label_names",
  viewFields: { with_images: "true" },
  describe: (input) => `Times in the scan: ${numbers(input.tsl_ms)} ms (${input.tsl_from})`,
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
    ["png", "Pictures (.png)"],
    ["csv", "Regions (.csv)"],
    ["json", "Summary (.json)"],
  ],
  View: T1rhoView,
};
