// The table of regions. Drawn ones go to the service as `labels`, so their statistics match every download.

import { swatch } from "../colours.js";
import { button, card, h, note, select, show, table } from "../dom.js";
import { count, number } from "../numbers.js";
import { labelMap, regionsIn, withDrawing } from "../regions.js";
import { regionsOf } from "../state.js";

export class Regions {
  constructor(workspace, arrays) {
    Object.assign(this, { workspace, arrays });
    this.element = h("div");
    this.target = select([], { "aria-label": "Region to draw", class: "while-drawing" });
    /** The drawn regions that the arrays were made with. Without any, their `labels` are a file's. */
    this.drawnThen = regionsOf(workspace.job, workspace.shown);
  }

  get labels() {
    const { regions } = this.workspace;
    return regions.length ? labelMap(regions) : this.drawnThen.length ? undefined : this.arrays.labels;
  }

  /** Only while they are those of the regions on the screen. */
  get layers() {
    return this.workspace.regions === this.drawnThen ? this.arrays.layers : undefined;
  }

  colourOf(label) {
    const colours = this.workspace.style.regions;
    return colours[(label - 1) % colours.length];
  }

  add(corners, slice) {
    const { workspace } = this;
    const regions = withDrawing(workspace.regions, this.arrays.status.shape, corners, [slice], Number(this.target.value));
    if (regions) workspace.setRegions(regions);
    else workspace.activity.fail("That drawing holds no voxel outside the other regions. Draw a larger one.");
  }

  /** A file's regions become drawn ones when they are first changed. */
  edit(change) {
    const { workspace, arrays } = this;
    const names = Object.fromEntries(arrays.summary.regions.map(({ label, name }) => [label, name]));
    workspace.setRegions(change(workspace.regions.length ? workspace.regions : regionsIn(arrays.labels, names)));
  }

  heading({ label, name }) {
    const rename = ({ target }) => {
      // These would end the name in the service's list of names.
      const typed = target.value.replace(/[,;=]/g, " ").trim();
      this.edit((all) => all.map((region) => (region.label === label ? { ...region, name: typed } : region)));
    };
    const attributes = { type: "text", value: name, placeholder: "Name", "aria-label": `Name of region ${label}`, maxlength: 60 };
    return h("span", { class: "region" }, swatch(this.colourOf(label), label), this.labels && h("input", { ...attributes, onchange: rename }));
  }

  /** A region that has changed since the service summarised it shows no numbers. */
  rows(map) {
    const { workspace } = this;
    const drawn = workspace.regions;
    const summarised = regionsOf(workspace.job, workspace.shown);
    const entries = this.arrays.summary.regions;
    const cells = ({ voxels, maps } = {}) => {
      const { median, mean, sd, count: counted } = maps?.[map] ?? {};
      const share = counted === undefined ? "–" : [count(counted), h("small", {}, ` of ${count(voxels)}`)];
      return [share, number(median), number(mean), number(sd)];
    };
    const listed = drawn.length || summarised.length ? drawn : entries.filter(({ layer }) => !layer);
    return listed.flatMap((region) => {
      const isCurrent = !drawn.length || summarised.some(({ voxels }) => voxels === region.voxels);
      const [whole, ...layers] = isCurrent ? entries.filter(({ label }) => label === region.label) : [];
      const remove = () => this.edit((all) => all.filter(({ label }) => label !== region.label));
      const cross = this.labels && button("×", remove, { class: "quiet", "aria-label": `Delete region ${region.label}` });
      return [
        [this.heading(region), ...cells(whole), cross],
        ...layers.map((entry) => [h("small", { class: "layer" }, entry.layer), ...cells(entry), ""]),
      ];
    });
  }

  show(map, title) {
    const { workspace, arrays, target } = this;
    const drawn = workspace.regions;
    // Drawing it again would take the keyboard from a name that is being typed.
    const sources = [drawn, arrays.summary, arrays.labels, map];
    if (this.sources?.every((source, index) => source === sources[index])) return;
    this.sources = sources;
    const choices = [["", "as a new region"], ...drawn.map(({ label }) => [String(label), `added to region ${label}`])];
    const chosen = target.value;
    show(target, choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
    const rows = this.rows(map);
    const isFromFile = !drawn.length && this.labels;
    const content = rows.length
      ? [
          h("div", { class: "regions" }, table(["Region", "Counted", "Median", "Mean", "SD", ""], rows)),
          note(`${title}. Voxels with no trusted fit, times on a bound and gross outliers are not counted.`),
          arrays.layers && note("Deep layers are outlined in green."),
          isFromFile && note("A drawing takes the place of these labels, unless you first press “Keep and add”."),
        ]
      : note("Press “Draw region”, or add region labels, for statistics.");
    const actions = [
      isFromFile && button("Keep and add", () => this.edit((all) => all)),
      workspace.canUndo && button("Undo", () => workspace.setRegions()),
      drawn.length > 0 && button("Clear drawn regions", () => workspace.setRegions([])),
    ];
    show(this.element, card("Regions", content, h("div", { class: "row" }, actions)));
  }
}
