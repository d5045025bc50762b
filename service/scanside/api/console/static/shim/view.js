// The field before and after a shim, with its nulls and the shown slice's weights.

import { swatch } from "../colours.js";
import { h, show } from "../dom.js";
import { number, ratio } from "../numbers.js";
import { ComparisonView } from "../ptx/comparison.js";
import { limitsCard } from "../ptx/limits.js";
import { marksOf } from "../regions.js";
import { headlineCov, uniformityCard } from "./metrics.js";
import { tradeoffCard } from "./tradeoff.js";
import { weightsCard } from "./weights.js";

const NULL_COLOUR = "#ffdd00";

export class ShimView extends ComparisonView {
  constructor(workspace, arrays) {
    const { summary } = arrays;
    const pane = (title, map, nulls, metrics) => ({
      title,
      map,
      figure: `${summary.shims.length > 1 ? "mean " : ""}CoV ${ratio(headlineCov(summary, metrics))}`,
      outlines: (slice) => marksOf(arrays[nulls], slice, () => NULL_COLOUR).outlines,
    });
    super(workspace, arrays, {
      panes: [
        pane("Baseline", "baseline_field", "baseline_nulls", "baseline"),
        pane(summary.method === "supplied" ? "Supplied weights" : "Shimmed", "field", "nulls", "metrics"),
      ],
      target: summary.target,
      label: `|B1+|${summary.field_unit ? ` in ${summary.field_unit}` : ""}, target ${number(summary.target)}`,
    });
    this.weights = h("div");
    this.cards = [uniformityCard(summary), limitsCard(summary, summary.shims, "shims"), this.weights, tradeoffCard(workspace, summary)];
  }

  redraw() {
    const { arrays } = this;
    show(this.legend, arrays.nulls ? swatch(NULL_COLOUR, "Nulls") : "Nulls are not marked");
    show(this.weights, weightsCard(arrays.summary, arrays.text, this.viewer.place.slice));
    super.redraw();
  }
}
