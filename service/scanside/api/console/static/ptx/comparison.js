// A map before and after a design, side by side on one scale, on which the design's region can be drawn.

import { colourBar, paint } from "../colours.js";
import { button, h, select, show } from "../dom.js";
import { number } from "../numbers.js";
import { labelMap, marksOf, withDrawing } from "../regions.js";
import { Viewer } from "../viewer.js";

const REGION_COLOUR = "#7dff8a";
const WHITE_PERCENTILE = 98;

export class ComparisonView {
  /**
   * Each of `panes` has a `title`, the name of its `map` in `arrays`, the `figure` in its caption, and may
   * have `outlines(slice)`. The scale runs from 0 to twice the `target`. `unit` follows a voxel's value.
   */
  constructor(workspace, arrays, { panes, target, label, unit = "" }) {
    const { summary, mask, affine } = arrays;
    const { kept } = workspace;
    Object.assign(this, { workspace, arrays, panes, unit });
    kept.place ??= { slice: middleOf(mask) };
    this.scale = { colours: workspace.style.colours.field, low: 0, high: 2 * target, label };
    // Outside the region, both panes show the first map in grey.
    this.backdrop = arrays[panes[0].map];
    this.white = this.backdrop.percentile(WHITE_PERCENTILE) || 1;

    const grid = { shape: mask.shape, affine, voxelMm: summary.input.voxel_mm };
    this.viewer = new Viewer(panes.map(({ title }) => title), grid, kept.place, {
      slice: () => this.redraw(),
      cursor: () => this.caption(),
      region: (corners) => this.designFor(corners),
    });
    this.extent = select([["slice", "in this slice"], ["all", "in all slices"]], { "aria-label": "Region's extent", class: "while-drawing" });
    this.target = select([["", "as the region"], ["add", "added to the region"]], { "aria-label": "Region to draw", class: "while-drawing" });
    this.actions = h("span", { class: "row" });
    this.extent.value = kept.extent ?? "slice";
    this.legend = h("span");
    this.stage = [
      this.viewer.pictures,
      h("div", { class: "row" }, colourBar(this.scale), this.legend, this.actions),
      h("div", { class: "row" }, this.viewer.controls, mask.slices > 1 && this.extent, this.target),
      this.viewer.hint,
    ];
  }

  arrived() {
    this.redraw();
  }

  redraw() {
    const { workspace, arrays, viewer, scale } = this;
    const { slice } = viewer.place;
    const inside = arrays.mask.plane(slice);
    const backdrop = this.backdrop.plane(slice);
    const { regions, canUndo } = workspace;
    const drawn = marksOf(regions.length ? labelMap(regions) : null, slice, () => REGION_COLOUR).outlines;
    this.panes.forEach(({ map, outlines }, index) => {
      const values = arrays[map].plane(slice);
      const image = paint(arrays.mask.shape, { values, codes: inside, hidden: 0, scale, backdrop, white: this.white });
      viewer.panes[index].set(image, { outlines: [...drawn, ...(outlines?.(slice) ?? [])] });
    });
    show(
      this.actions,
      canUndo && button("Undo", () => workspace.setRegions()),
      regions.length > 0 && button("Clear region", () => workspace.setRegions([])),
    );
    this.caption();
    viewer.draw();
  }

  caption() {
    const { arrays, viewer } = this;
    const { voxel } = viewer;
    const reading = (value) => `${number(value)}${Number.isNaN(value) ? "" : this.unit} at ${voxel.join(", ")}`;
    this.panes.forEach(({ title, map, figure }, index) =>
      show(viewer.panes[index].caption, h("strong", {}, title), h("span", {}, figure), voxel && h("output", {}, reading(arrays[map].at(...voxel)))),
    );
  }

  designFor(corners) {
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
