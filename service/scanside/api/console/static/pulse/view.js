// The flip angle before and after, with the pulse of the shown slice.

import { h, show } from "../dom.js";
import { number, ratio } from "../numbers.js";
import { ComparisonView } from "../ptx/comparison.js";
import { limitsCard } from "../ptx/limits.js";
import { delayCard, errorCard, voltsCard } from "./metrics.js";
import { Waveforms } from "./waveforms.js";

export class PulseView extends ComparisonView {
  constructor(workspace, arrays) {
    const { summary } = arrays;
    const target = summary.options.flip_angle_deg;
    const pane = (title, map, { nrmse }) => ({ title, map, figure: `${arrays.mask.slices > 1 ? "overall " : ""}NRMSE ${ratio(nrmse)}` });
    super(workspace, arrays, {
      panes: [pane("Baseline", "baseline_flip_deg", summary.overall_baseline), pane("Pulse", "flip_deg", summary.overall)],
      target,
      label: `Predicted flip angle in °, target ${number(target)}`,
      unit: "°",
    });
    this.waveforms = new Waveforms(arrays, workspace);
    this.stage.push(this.waveforms.element);
    [this.errors, this.volts] = [h("div"), h("div")];
    this.cards = [this.errors, limitsCard(summary, summary.pulses, "pulses"), this.volts];
  }

  redraw() {
    const { summary } = this.arrays;
    const { slice } = this.viewer.place;
    const index = summary.pulses.findIndex((pulse) => pulse.slices.includes(slice));
    // A pulse that selects no slice is played in all of them, in the region or not.
    const played = summary.options.kind === "spokes" ? index : 0;
    const pulse = summary.pulses[played];
    show(this.errors, errorCard(summary, pulse), delayCard(summary, pulse));
    show(this.volts, pulse && voltsCard(summary, pulse, this.waveforms.colourOf));
    this.waveforms.show(played);
    super.redraw();
  }
}
