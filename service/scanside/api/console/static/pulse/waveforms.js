// One pulse's RF and gradients against time.

import { ticks } from "../chart.js";
import { swatch } from "../colours.js";
import { h, note, select, show, svg } from "../dom.js";
import { counted, number, roundedUp } from "../numbers.js";

const AXES = ["R", "A", "S"];

export class Waveforms {
  constructor(arrays, { kept, style }) {
    Object.assign(this, { arrays, colourOf: (line) => style.regions[line % style.regions.length] });
    this.channels = [...Array(arrays.rf_volts.shape[2]).keys()];
    const choices = [["", "All channels"], ...this.channels.map((channel) => [String(channel), `Channel ${channel + 1}`])];
    const onchange = () => {
      kept.channel = this.picked.value;
      this.show(this.index);
    };
    this.picked = select(choices, { "aria-label": "Channels to draw", onchange });
    this.picked.value = kept.channel ?? "";
    this.title = h("p");
    this.strips = h("div", { class: "strips" });
    this.element = h("section", { class: "waveforms", "aria-label": "Waveforms" }, h("div", { class: "row" }, this.title, this.picked), this.strips);
  }

  /** `index` is in the reply's `pulses`, or -1 for none. */
  show(index) {
    const { summary, rf_volts: rf, gradient_mt_m: gradient } = this.arrays;
    const pulse = summary.pulses[(this.index = index)];
    // It keeps its room, so that the pictures stay in place from slice to slice.
    this.strips.style.visibility = pulse ? "" : "hidden";
    if (!pulse) return show(this.title, note("This slice is outside the region, and has no pulse."));

    const lines = (which, valueOf) => which.map((line) => [this.colourOf(line), Array.from({ length: pulse.samples }, (_, at) => valueOf(at, line))]);
    const channels = this.picked.value ? [Number(this.picked.value)] : this.channels;
    const volts = (at, channel) => rf.at(index, at, channel);
    const degrees = (at, channel) => {
      const offset = rf.offset(index, at, channel);
      return volts(at, channel) ? (180 / Math.PI) * Math.atan2(rf.data[offset + 1], rf.data[offset]) : NaN;
    };
    const gradients = lines([0, 1, 2], (at, axis) => gradient.at(index, at, axis));
    const mostMtM = roundedUp(Math.max(...gradients.flatMap(([, values]) => values.map(Math.abs))) || 1);
    const lengthMs = 1e-3 * pulse.raster_us * pulse.samples;
    const slice = summary.options.kind === "spokes" ? ` of slice ${pulse.slices}` : "";
    show(this.title, h("strong", {}, `Waveforms${slice}:`), ` ${counted(pulse.points, "sub-pulse")}, ${number(lengthMs)} ms in all`);
    show(
      this.strips,
      strip("RF (V)", 0, roundedUp(Math.max(...pulse.volts)), lines(channels, volts)),
      strip("Phase (°)", -180, 180, lines(channels, degrees)),
      strip("Gradient (mT/m)", -mostMtM, mostMtM, gradients, AXES.map((axis, line) => swatch(this.colourOf(line), axis))),
      timeAxis(lengthMs),
    );
  }
}

/** `lines` are `[colour, values]`. The paths are in samples and in the values' own unit. */
function strip(label, low, high, lines, legend = null) {
  const box = { viewBox: `0 ${-high} ${lines[0][1].length} ${high - low}`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  return [
    h("div", {}, label, h("div", { class: "legend" }, legend)),
    h("div", { class: "ends" }, [high, low].map((end) => h("small", {}, number(end)))),
    svg("svg", box, lines.map(([stroke, values]) => svg("path", { stroke, d: steps(values) }))),
  ];
}

/** Each sample held for one unit, with a break at NaN. */
const steps = (values) =>
  values.map((value, at) => (Number.isNaN(value) ? "" : `${Number.isFinite(values[at - 1]) ? "L" : "M"}${at} ${(-value).toPrecision(5)}h1`)).join("");

function timeAxis(lengthMs) {
  const mark = (time) => h("small", { style: `left: ${(100 * time) / lengthMs}%` }, number(time));
  return [h("small", {}, "Time (ms)"), h("div"), h("div", { class: "times" }, ticks([0, lengthMs]).filter((time) => time <= 1.001 * lengthMs).map(mark))];
}
