// The field before and after, side by side on one scale.

import { colourBar, paint, swatch } from "../colours.js";
import { button, h, select, show } from "../dom.js";
import { npyPart } from "../npz.js";
import { number, ratio } from "../numbers.js";
import { outline, voxelsInside } from "../shapes.js";
import { Viewer } from "../viewer.js";
import { Volume } from "../volume.js";
import { limitsCard, uniformityCard } from "./metrics.js";
import { tradeoffCard } from "./tradeoff.js";
import { weightsCard } from "./weights.js";

const NULL_COLOUR = "#ffdd00";
const PANES = [
  { title: "Baseline", field: "baseline_field", nulls: "baseline_nulls", metrics: "overall_baseline" },
  { title: "Shimmed", field: "field", nulls: "nulls", metrics: "overall" },
];

export class ShimView {
  constructor(workspace, arrays) {
    const { summary, mask, affine } = arrays;
    const { kept } = workspace;
    Object.assign(this, { workspace, arrays });
    if (!workspace.drawn.mask) kept.body = mask;
    kept.place ??= { slice: middleOf(mask) };
    const label = `|B1+|${summary.field_unit ? ` in ${summary.field_unit}` : ""}, target ${number(summary.target)}`;
    this.scale = { colours: workspace.style.colours.field, low: 0, high: 2 * summary.target, label };

    const grid = { shape: mask.shape, affine, voxelMm: summary.input.voxel_mm };
    this.viewer = new Viewer(PANES.map(({ title }) => title), grid, kept.place, {
      slice: () => this.redraw(),
      cursor: () => this.caption(),
      region: (corners) => this.shimRegion(corners),
    });
    this.extent = select([["slice", "in this slice"], ["all", "in all slices"]], { "aria-label": "Region's extent" });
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
        workspace.drawn.mask && button("Clear region", () => workspace.run({})),
      ),
      h("div", { class: "row" }, this.viewer.controls, mask.slices > 1 && this.extent),
      this.viewer.hint,
    ];
    this.cards = [uniformityCard(summary), limitsCard(summary), this.weights, tradeoffCard(workspace, summary)];
  }

  arrived() {
    this.redraw();
  }

  redraw() {
    const { arrays, viewer, scale } = this;
    const { slice } = viewer.place;
    const { shape } = arrays.mask;
    const inside = arrays.mask.plane(slice);
    PANES.forEach(({ field, nulls }, index) => {
      const values = arrays[field].plane(slice);
      const image = paint(shape, { values, codes: inside, hidden: 0, scale, backdrop: values, white: scale.high });
      viewer.panes[index].set(image, nulls in arrays ? [[outline(arrays[nulls].plane(slice), shape), NULL_COLOUR]] : []);
    });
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
        h("strong", {}, title),
        h("span", {}, `overall CoV ${ratio(arrays.summary[metrics].cov)}`),
        viewer.voxel && h("output", {}, `${number(arrays[field].at(...viewer.voxel))} at ${viewer.voxel.join(", ")}`),
      ),
    );
  }

  /** Only the body counts: noise in the air would spoil the shim. */
  shimRegion(corners) {
    const { kept, activity } = this.workspace;
    const { body } = kept;
    kept.extent = this.extent.value;
    const region = Volume.blank(body.shape);
    const slices = kept.extent === "all" ? [...Array(body.slices).keys()] : [kept.place.slice];
    for (const [x, y] of voxelsInside(corners, body.shape)) {
      for (const z of slices) region.data[region.offset(x, y, z)] = body.at(x, y, z);
    }
    if (!region.data.includes(1)) return activity.fail("That region holds none of the body. Draw it on the coloured part.");
    this.workspace.run({ mask: npyPart(region) });
  }
}

function middleOf(mask) {
  const filled = [...Array(mask.slices).keys()].filter((z) => mask.plane(z).includes(1));
  return filled[filled.length >> 1];
}
