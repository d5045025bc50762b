// How even the field is, and how near the shims are to their limits.

import { card, h, note, table } from "../dom.js";
import { count, number, ratio } from "../numbers.js";

export function uniformityCard({ overall, overall_baseline: baseline, shims }) {
  const reached = Math.min(...shims.map((shim) => shim.reached));
  return card(
    "Uniformity",
    table(
      ["Whole region", "Baseline", "Shimmed"],
      [
        ["CoV", ratio(baseline.cov), h("strong", {}, ratio(overall.cov))],
        ["Null voxels", count(baseline.null_voxels), h("strong", {}, count(overall.null_voxels))],
        [shims.length > 1 ? "Target reached, at least" : "Target reached", "", h("strong", {}, ratio(reached))],
      ],
    ),
  );
}

/** Every shim must hold a limit by itself, so the highest is shown and not the mean. */
export function limitsCard({ shims, options, overall, local_sar_assessed: assessed }) {
  function gauge(title, metric, option, format) {
    const value = Math.max(...shims.map((shim) => shim.metrics[metric]));
    const limits = [options[option]].flat();
    const limit = Math.max(...limits.map((each) => (each === "inf" ? Infinity : each)));
    if (limit === Infinity) return [title, "", `${format(value)}, no limit`];
    return [title, h("progress", { value: value / limit, "aria-label": title }), `${format(value)} of ${limit}`];
  }
  // VOPs that only cap each channel's power give a ratio too, which is not local SAR.
  const vopTitle = assessed ? "Local SAR ratio" : "VOP ratio";
  const absolute = [
    ["Power", "power", "max_power"],
    ["Amplitude", "peak_amplitude", "max_amplitude"],
    [assessed ? "Local SAR" : "VOP value", "local_sar", "max_local_sar"],
    ["Global SAR", "global_sar", "max_global_sar"],
  ];
  return card(
    "Limits",
    table(null, [
      gauge("Power ratio", "power_ratio", "max_power_ratio", ratio),
      ...(overall.sar_ratio === null ? [] : [gauge(vopTitle, "sar_ratio", "max_sar_ratio", ratio)]),
      ...(assessed ? [] : [["Local SAR ratio", "", h("span", { class: "caution" }, "not assessed")]]),
      ...absolute.filter(([, , option]) => options[option] !== null).map((row) => gauge(...row, number)),
    ]),
    note("As driven, over the baseline's", shims.length > 1 && `; the highest of ${shims.length} shims`, "."),
  );
}
