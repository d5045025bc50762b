// How even the field is.

import { card, h, table } from "../dom.js";
import { count, ratio } from "../numbers.js";

/** The mean over the shims, as in the trade-off, of their `metrics` or their `baseline`. */
export const headlineCov = ({ shims }, which) => shims.reduce((sum, shim) => sum + shim[which].cov, 0) / shims.length;

export function uniformityCard(summary) {
  const { overall, overall_baseline: baseline, shims, method } = summary;
  const reached = Math.min(...shims.map((shim) => shim.reached));
  const means = [ratio(headlineCov(summary, "baseline")), h("strong", {}, ratio(headlineCov(summary, "metrics")))];
  return card(
    "Uniformity",
    table(
      [`${count(summary.voxels)} voxels`, "Baseline", method === "supplied" ? "Supplied" : "Shimmed"],
      [
        ...(shims.length > 1 ? [["Mean CoV of the shims", ...means]] : []),
        [shims.length > 1 ? "CoV across all slices" : "CoV", ratio(baseline.cov), h("strong", {}, ratio(overall.cov))],
        ["Null voxels", count(baseline.null_voxels), h("strong", {}, count(overall.null_voxels))],
        [shims.length > 1 ? "Target reached, at least" : "Target reached", "", h("strong", {}, ratio(reached))],
      ],
    ),
  );
}
