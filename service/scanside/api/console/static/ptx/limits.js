// How near a design is to its limits.

import { card, h, note, table } from "../dom.js";
import { number, ratio } from "../numbers.js";

/** The service lists every limit that it applied, with the value that comes nearest to it. `designs` are the shims or pulses. */
export function limitsCard({ limits, channel_power_w: watts, local_sar_assessed: assessed }, designs, plural) {
  function gauge({ quantity, set_by: setBy, unit, value, limit }) {
    const title = quantity + (setBy === "scanner" ? " (scanner)" : "");
    const shown = setBy.endsWith("_ratio") ? ratio(value) : number(value);
    if (limit === null) return [title, "", `${shown} ${unit}`.trim() + ", no limit"];
    return [title, h("progress", { value: value / limit, "aria-label": title }), `${shown} of ${limit} ${unit}`.trim()];
  }
  const loadOf = (design) => design.metrics.peak_channel_ratio;
  const hardest = designs.reduce((a, b) => (loadOf(b) > loadOf(a) ? b : a));
  return card(
    "Limits",
    table(null, [
      ...limits.map(gauge),
      ...(assessed ? [] : [["Local SAR ratio", "", h("span", { class: "caution" }, "not assessed")]]),
      ["Most loaded", "", `ch ${hardest.peak_channel}, power ratio ${ratio(loadOf(hardest))}`],
    ]),
    note(
      "As driven. Ratios are over the baseline's",
      designs.length > 1 && `, and the highest of ${designs.length} ${plural}`,
      watts ? ". Power and SAR are means over the TR." : ".",
    ),
  );
}
