// How even the field is, and how near the shims are to their limits.

import { card, h, note, table } from "../dom.js";
import { count, number, ratio } from "../numbers.js";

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

/** The service lists every limit that it applied, with the value that comes nearest to it. */
export function limitsCard({ shims, limits, channel_power_w: watts, local_sar_assessed: assessed }) {
  function gauge({ quantity, set_by: setBy, unit, value, limit }) {
    const title = quantity + (setBy === "scanner" ? " (scanner)" : "");
    const shown = setBy.endsWith("_ratio") ? ratio(value) : number(value);
    if (limit === null) return [title, "", `${shown} ${unit}`.trim() + ", no limit"];
    return [title, h("progress", { value: value / limit, "aria-label": title }), `${shown} of ${limit} ${unit}`.trim()];
  }
  const loadOf = (shim) => shim.metrics.peak_channel_ratio;
  const hardest = shims.reduce((a, b) => (loadOf(b) > loadOf(a) ? b : a));
  return card(
    "Limits",
    table(null, [
      ...limits.map(gauge),
      ...(assessed ? [] : [["Local SAR ratio", "", h("span", { class: "caution" }, "not assessed")]]),
      ["Most loaded", "", `ch ${hardest.peak_channel}, power ratio ${ratio(loadOf(hardest))}`],
    ]),
    note(
      "As driven. Ratios are over the baseline's",
      shims.length > 1 && `, and the highest of ${shims.length} shims`,
      watts ? ". Power and SAR are means over the TR." : ".",
    ),
  );
}
