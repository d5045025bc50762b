// How even the flip angle is, and what it takes. `pulse` is the shown slice's, if that has one.

import { swatch } from "../colours.js";
import { card, h, note, table } from "../dom.js";
import { count, number, ratio } from "../numbers.js";

const strong = (text) => h("strong", {}, text);

export function errorCard({ overall, overall_baseline: baseline, pulses, voxels }, pulse) {
  const several = pulses.length > 1;
  const rows = [
    [several ? "NRMSE, all slices" : "NRMSE", ratio(baseline.nrmse), several ? "" : ratio(pulses[0].static_nrmse), strong(ratio(overall.nrmse))],
    several && pulse && [`NRMSE, slice ${pulse.slices}`, ratio(pulse.baseline.nrmse), ratio(pulse.static_nrmse), strong(ratio(pulse.metrics.nrmse))],
    [several ? "CoV, all slices" : "CoV", ratio(baseline.cov), "", strong(ratio(overall.cov))],
    ["Mean flip (°)", number(baseline.mean_flip_deg), "", strong(number(overall.mean_flip_deg))],
  ];
  return card(
    "Flip angle",
    table([`${count(voxels)} voxels`, "Baseline", "Static shim", "Pulse"], rows.filter(Boolean)),
    note("NRMSE is the RMS error over the target, by Bloch simulation. The baseline is the default shim; the static shim has the pulse's limits."),
  );
}

/** Only spokes have one. */
export function delayCard({ pulses, delay_us: delayUs }, pulse) {
  if (!delayUs) return null;
  const rise = (each) => each.delayed_nrmse - each.metrics.nrmse;
  const worst = pulses.reduce((a, b) => (rise(b) > rise(a) ? b : a));
  const row = (title, each) => [title, ratio(each.metrics.nrmse), strong(ratio(each.delayed_nrmse))];
  const rows = [pulse && row(`Slice ${pulse.slices}`, pulse), pulses.length > 1 && row(`Most affected: slice ${worst.slices}`, worst)];
  return card("Gradient delay", table(["NRMSE", "On time", `${number(delayUs)} µs off`], rows.filter(Boolean)));
}

export function voltsCard({ pulses, channel_power_w: watts }, { volts, slices }, colourOf) {
  const rows = volts.map((peak, at) => [swatch(colourOf(at), at + 1), number(peak), ...(watts ? [number(watts[at])] : [])]);
  const peak = pulses.length > 1 ? `Peak V, slice ${slices}` : "Peak V";
  return card("Drive", table(["Channel", peak, ...(watts ? ["Mean W over the TR"] : [])], rows));
}
