// Drawn regions go to the service as `labels`, so their statistics follow its rules and match every download.

import { changed } from "../api.js";
import { button, card, h, note, select, show, table } from "../dom.js";
import { npyPart } from "../npz.js";
import { count, number } from "../numbers.js";
import { voxelsInside } from "../shapes.js";
import { Volume } from "../volume.js";

const MOST_DRAWN = 255;

export class Regions {
  constructor(workspace, summary, shape, onChange) {
    Object.assign(this, { workspace, shape, onChange, regions: summary.regions });
    this.element = h("div");
    this.target = select([["new", "as a new region"], ["last", "added to the last"]], { "aria-label": "Region to draw" });
  }

  get labels() {
    return this.workspace.kept.drawn?.labels;
  }

  add(corners, slice) {
    const voxels = [...voxelsInside(corners, this.shape)];
    if (!voxels.length) return this.workspace.activity.fail("That region holds no voxel. Draw a larger one.");
    const extend = this.target.value === "last";
    this.summarise(({ labels: earlier, last = 0 } = {}) => {
      const labels = Volume.blank(this.shape);
      if (earlier) labels.data.set(earlier.data);
      const label = extend && last ? last : Math.min(last + 1, MOST_DRAWN);
      for (const [x, y] of voxels) labels.data[labels.offset(x, y, slice)] = label;
      return { labels, last: label };
    });
  }

  /** The outlines change only together with their numbers. */
  summarise(redrawn) {
    const { workspace } = this;
    workspace.activity.runNext(async (signal) => {
      if (!workspace.view) return;
      // A fit that ended while this waited has brought its own view.
      const current = workspace.view.regions;
      const drawn = redrawn(workspace.kept.drawn);
      const labels = drawn ? npyPart(drawn.labels) : workspace.form.slots.labels.files;
      const request = changed(workspace.shown, { parts: { labels } });
      current.regions = (await workspace.json(request, signal)).regions;
      Object.assign(workspace, { shown: request, drawn: drawn ? { labels } : {} });
      workspace.kept.drawn = drawn;
      current.onChange();
      current.element.scrollIntoView({ block: "nearest" });
    });
  }

  show(map, title) {
    if (this.listed?.regions === this.regions && this.listed.map === map) return;
    this.listed = { regions: this.regions, map };
    const rows = this.regions.map(({ label, voxels, maps }) => {
      const { median, mean, sd, count: counted } = maps[map] ?? {};
      const share = counted === undefined ? "–" : count(counted);
      return [label, [share, h("small", {}, ` of ${count(voxels)}`)], number(median), number(mean), number(sd)];
    });
    const content = rows.length
      ? [
          table([this.labels ? "Drawn" : "Label", "Counted", "Median", "Mean", "SD"], rows),
          note(`${title}. Undetermined voxels, and times on a bound, are not counted.`),
        ]
      : note("Press “Draw region”, or add region labels, for statistics.");
    const clear = this.labels && button("Clear drawn regions", () => this.summarise(() => undefined));
    show(this.element, card("Regions", content, clear));
  }
}
