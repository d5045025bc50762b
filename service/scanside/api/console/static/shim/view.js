// The field before and after, side by side on one scale.

import { colourBar, paint, swatch } from "../colours.js";
import { button, h, select, show } from "../dom.js";
import { number, ratio } from "../numbers.js";
import { labelMap, marksOf, withDrawing } from "../regions.js";
import { Viewer } from "../viewer.js";
import { headlineCov, limitsCard, uniformityCard } from "./metrics.js";
import { tradeoffCard } from "./tradeoff.js";
import { weightsCard } from "./weights.js";

const NULL_COLOUR = "#ffdd00";
const REGION_COLOUR = "#7dff8a";
const WHITE_PERCENTILE = 98;
const PANES = [
  { title: "Baseline", field: "baseline_field", nulls: "baseline_nulls", metrics: "baseline" },
  { title: "Shimmed", field: "field", nulls: "nulls", metrics: "metrics" },
];

export class ShimView {
  constructor(workspace, arrays) {
    const { summary, mask, affine } = arrays;
    const { kept } = workspace;
    Object.assign(this, { workspace, arrays });
    kept.place ??= { slice: middleOf(mask) };
    const label = `|B1+|${summary.field_unit ? ` in ${summary.field_unit}` : ""}, target ${number(summary.target)}`;
    this.scale = { colours: workspace.style.colours.field, low: 0, high: 2 * summary.target, label };

    this.white = arrays.baseline_field.percentile(WHITE_PERCENTILE) || 1;
    const grid = { shape: mask.shape, affine, voxelMm: summary.input.voxel_mm };
    this.viewer = new Viewer(PANES.map(({ title }) => title), grid, kept.place, {
      slice: () => this.redraw(),
      cursor: () => this.caption(),
      region: (corners) => this.shimRegion(corners),
    });
    this.extent = select([["slice", "in this slice"], ["all", "in all slices"]], { "aria-label": "Region's extent", class: "while-drawing" });
    this.target = select([["", "as the region"], ["add", "added to the region"]], { "aria-label": "Region to draw", class: "while-drawing" });
    this.actions = h("span", { class: "row" });
    this.extent.value = kept.extent ?? "slice";
    this.legend = h("span");
    this.weights = h("div");
    this.stage = [
      this.viewer.pictures,
      h(
        "div",
        { class: "row" },
        colourBar(this.scale),
        this.legend,
        this.actions,
      ),
      h("div", { class: "row" }, this.viewer.controls, mask.slices > 1 && this.extent, this.target),
      this.viewer.hint,
    ];
    this.cards = [uniformityCard(summary), limitsCard(summary), this.weights, tradeoffCard(workspace, summary)];
  }

  arrived() {
    this.redraw();
  }

  redraw() {
    const { workspace, arrays, viewer, scale } = this;
    const { slice } = viewer.place;
    const { shape } = arrays.mask;
    const inside = arrays.mask.plane(slice);
    const backdrop = arrays.baseline_field.plane(slice);
    const { regions, canUndo } = workspace;
    const drawn = marksOf(regions.length ? labelMap(regions) : null, slice, () => REGION_COLOUR).outlines;
    PANES.forEach(({ field, nulls }, index) => {
      const values = arrays[field].plane(slice);
      const image = paint(shape, { values, codes: inside, hidden: 0, scale, backdrop, white: this.white });
      viewer.panes[index].set(image, { outlines: [...drawn, ...marksOf(arrays[nulls], slice, () => NULL_COLOUR).outlines] });
    });
    show(
      this.actions,
      canUndo && button("Undo", () => workspace.setRegions()),
      regions.length > 0 && button("Clear region", () => workspace.setRegions([])),
    );
    show(this.legend, arrays.nulls ? swatch(NULL_COLOUR, "Nulls") : "Nulls are not marked");
    show(this.weights, weightsCard(arrays.summary, arrays.text, slice));
    this.caption();
    viewer.draw();
  }

  caption() {
    const { arrays, viewer } = this;
    PANES.forEach(({ title, field, metrics }, index) =>
      show(
        viewer.panes[index].caption,
        h("strong", {}, index && arrays.summary.method === "supplied" ? "Supplied weights" : title),
        h("span", {}, `${arrays.summary.shims.length > 1 ? "mean " : ""}CoV ${ratio(headlineCov(arrays.summary, metrics))}`),
        viewer.voxel && h("output", {}, `${number(arrays[field].at(...viewer.voxel))} at ${viewer.voxel.join(", ")}`),
      ),
    );
  }

  shimRegion(corners) {
    const { workspace } = this;
    const { mask } = this.arrays;
    workspace.kept.extent = this.extent.value;
    const slices = this.extent.value === "all" ? [...Array(mask.slices).keys()] : [workspace.kept.place.slice];
    const regions = withDrawing(this.target.value ? workspace.regions : [], mask.shape, corners, slices, 1);
    if (regions) workspace.setRegions(regions);
    else workspace.activity.fail("That drawing adds no voxel. Draw a larger one.");
  }
}

function middleOf(mask) {
  const filled = [...Array(mask.slices).keys()].filter((z) => mask.plane(z).includes(1));
  return filled[filled.length >> 1];
}
