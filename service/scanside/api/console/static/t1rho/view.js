// A map over the anatomy, with its window.

import { colourBar, paint, swatch } from "../colours.js";
import { card, h, labelled, select, show } from "../dom.js";
import { number, numbers, roundedUp } from "../numbers.js";
import { marksOf } from "../regions.js";
import { outline } from "../shapes.js";
import { Viewer } from "../viewer.js";
import { motionCard } from "./motion.js";
import { Regions } from "./regions.js";
import { MISALIGNED, NOT_FITTED, overlayStatus, statusCard, statusLegend, UNDETERMINED } from "./status.js";
import { titleOf, voxelCard } from "./voxel.js";

const DEEP = 1;
const WINDOW_PERCENTILE = 95;
// Fluid and marrow lie far above cartilage, and would leave it few colours.
const MOST_MEDIANS = 2.5;
const WHITE_PERCENTILE = 99.5;

export const mainMap = (summary) => Object.keys(summary.bounds)[0];

export class T1rhoView {
  constructor(workspace, arrays) {
    const { summary, status, affine } = arrays;
    const { kept, style } = workspace;
    Object.assign(this, { arrays, style, kept, windows: (kept.windows ??= {}) });
    kept.place ??= { slice: nearestFitted(status) };
    this.regions = new Regions(workspace, arrays);
    this.viewer = new Viewer(["Map"], { shape: status.shape, affine, voxelMm: summary.input.voxel_mm }, kept.place, {
      slice: () => this.redraw(),
      cursor: () => {
        this.describeVoxel();
        // In a narrow window, scrolling the whole page would take the map from under the pointer.
        this.voxel.scrollIntoView({ block: "nearest", container: "nearest" });
      },
      region: (corners) => this.regions.add(corners, kept.place.slice),
    });

    const oninput = () => this.redraw();
    const onWindow = () => this.readWindow();
    this.map = select([], { onchange: () => this.chooseMap() });
    this.ends = ["low", "high"].map((end) =>
      h("input", { type: "text", class: "short", "aria-label": `Window's ${end} end`, oninput: onWindow }),
    );
    this.opacity = kept.opacity ??= h("input", { type: "range", class: "short", max: 1, step: 0.1, value: 1 });
    this.undetermined = kept.undetermined ??= h("input", { type: "checkbox" });
    this.overlay = kept.overlay ??= h("input", { type: "checkbox" });
    for (const input of [this.opacity, this.undetermined, this.overlay]) input.oninput = oninput;
    this.bar = h("div", { class: "grow" });
    this.voxel = h("div", { "aria-live": "polite" });
    const row = (...content) => h("div", { class: "row" }, content);
    this.stage = [
      row(labelled("Map", this.map), h("span", { class: "range" }, "Window", this.ends), labelled("Opacity", this.opacity)),
      this.viewer.pictures,
      row(this.bar, row(labelled("Show undetermined", this.undetermined), labelled("Status overlay", this.overlay))),
      row(this.viewer.controls, this.regions.target),
      this.viewer.hint,
    ];
    this.cards = [this.voxel, this.regions.element, fitCard(summary), motionCard(summary.motion), statusCard(summary.status_counts)];
    new Set([mainMap(summary), ...Object.keys(arrays)]).forEach((name) => this.admit(name));
    this.writeWindow();
  }

  titleOf(name) {
    const title = titleOf(name.replace(/_se$/, ""), this.style.titles);
    return title && name.endsWith("_se") ? `${title}, standard error` : title;
  }

  admit(name) {
    const { images, summary } = this.arrays;
    if (this.titleOf(name)) this.map.append(h("option", { value: name }, this.titleOf(name)));
    if (name === this.kept.map) this.map.value = name;
    if (name !== "images") return;
    const elapsed = summary.tsl_ms.map((time, index) => time + (summary.t2_prep_ms?.[index] ?? 0));
    this.anatomy = images.image(elapsed.indexOf(Math.min(...elapsed)));
    this.white = this.anatomy.percentile(WHITE_PERCENTILE) || 1;
  }

  arrived(name) {
    this.admit(name);
    if (name === this.kept.map) this.showMap();
    else if (["images", "labels", "layers"].includes(name)) this.redraw();
    else this.describeVoxel();
  }

  regionsSummarised() {
    this.regions.element.scrollIntoView({ block: "nearest" });
  }

  get window() {
    const name = this.map.value;
    const { summary, status, [name]: map } = this.arrays;
    const determined = (...voxel) => status.at(...voxel) !== UNDETERMINED;
    const fixed = { phase_deg: [-180, 180], model_choice: [1, this.style.choices.length] };
    const [low, high] = summary.bounds[name] ?? [];
    if (low >= 0 && high <= 1 && !name.endsWith("_ms")) fixed[name] = [0, 1];
    const end = (percent) => map.percentile(percent, determined);
    const most = () => (name.endsWith("_ms") ? MOST_MEDIANS * end(50) : Infinity);
    return (this.windows[name] ??= fixed[name] ?? [
      end(100 - WINDOW_PERCENTILE) < 0 ? -roundedUp(-end(100 - WINDOW_PERCENTILE)) : 0,
      end(WINDOW_PERCENTILE) < 0 ? 0 : roundedUp(Math.min(end(WINDOW_PERCENTILE), most()) || 100),
    ]);
  }

  writeWindow() {
    this.ends.forEach((input, end) => (input.value = this.window[end]));
  }

  readWindow() {
    const [low, high] = this.ends.map(({ value }) => (value.trim() ? Number(value) : NaN));
    const valid = Number.isFinite(high - low) && low < high;
    this.ends.forEach((input) => input.setAttribute("aria-invalid", !valid));
    if (valid) this.windows[this.map.value] = [low, high];
    this.redraw();
  }

  chooseMap() {
    this.kept.map = this.map.value;
    this.showMap();
  }

  showMap() {
    this.writeWindow();
    this.readWindow();
  }

  redraw() {
    const { arrays, viewer, regions } = this;
    const { slice } = viewer.place;
    const { shape } = arrays.status;
    const name = this.map.value;
    const [low, high] = this.window;
    const colours = this.style.colours[name.endsWith("_ms") ? "times" : "other"];
    const scale = { colours, low, high, label: this.titleOf(name) };
    const status = arrays.status.plane(slice);
    const values = arrays[name].plane(slice);
    const image = paint(shape, {
      // The only map that has no NaN for a voxel that was not fitted.
      values: name === "model_choice" ? values.map((choice) => choice || NaN) : values,
      codes: status.map((code) => (code === MISALIGNED ? UNDETERMINED : code)),
      hidden: this.undetermined.checked ? NOT_FITTED : UNDETERMINED,
      scale,
      backdrop: this.anatomy?.plane(slice),
      white: this.white,
      opacity: this.opacity.valueAsNumber,
    });
    if (this.overlay.checked) overlayStatus(image, status);
    const [pane] = viewer.panes;
    const { outlines, tags } = marksOf(regions.labels, slice, (label) => regions.colourOf(label));
    const deep = regions.layers && outline(regions.layers.plane(slice), shape).get(DEEP);
    pane.set(image, { outlines: deep ? [[deep, this.style.layer], ...outlines] : outlines, tags });
    show(pane.caption, this.overlay.checked && statusLegend());
    show(this.bar, name === "model_choice" ? choiceLegend(this.style.choices, scale) : colourBar(scale));
    regions.show(name, scale.label);
    this.describeVoxel();
    viewer.draw();
  }

  describeVoxel() {
    show(this.voxel, voxelCard(this.arrays, this.viewer.voxel, this.style));
  }
}

function fitCard({ options, tsl_ms: times, noise_sigma: sigma, noise }) {
  const floor = noise.coils ? `a floor of ${number(noise.floor_level)} was removed` : "no noise floor was removed";
  const pooled = options.method === "rnls" && options.spatial_weight > 0;
  return card(
    "Fit",
    h("p", {}, `Model ${options.model}, from the images at ${numbers(times)} ms. Noise σ ${number(sigma)}; ${floor}.`),
    pooled && h("p", {}, "Noise was reduced using neighbouring voxels, so small lesions lose some contrast."),
  );
}

function choiceLegend(models, { colours, low, high }) {
  const colourOf = (choice) => colours[Math.max(0, Math.min(Math.floor((colours.length * (choice - low)) / (high - low)), colours.length - 1))];
  return h("div", { class: "row" }, models.map((model, index) => swatch(`rgb(${colourOf(index + 1)})`, model)));
}

/** The slice nearest the middle that has fitted voxels. */
function nearestFitted(status) {
  const middle = status.slices >> 1;
  const outwards = [...Array(status.slices).keys()].sort((a, b) => Math.abs(a - middle) - Math.abs(b - middle));
  return outwards.find((z) => status.plane(z).some((value) => value !== NOT_FITTED)) ?? middle;
}
