// Panes that share a slice, a cursor, a zoom and the region being drawn, by pointer or by keyboard.

import { button, h, labelled, note, select } from "./dom.js";
import { orientation } from "./orientation.js";
import { Pane } from "./pane.js";
import { boxOf, polyline } from "./shapes.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const PAGES = { PageUp: 1, PageDown: -1 };
const LONG_STEP = 10;
const MOST_ZOOM = 8;
const DRAG_PIXELS = 4;
const HINTS = {
  look: "Click a voxel, or use the arrow keys. Scroll, or Page Up and Down, for other slices.",
  draw: "Drag around the region. Or mark corners with clicks or Space, then press Enter. Esc cancels.",
  box: "Drag from one corner of the box to the other. Or mark the two with clicks or Space. Esc cancels.",
};

const clamped = (value, size) => Math.max(0, Math.min(Math.floor(value), size - 1));

export class Viewer {
  /**
   * `place` is `{slice, cursor, zoom, centre}`, and outlives the viewer, so that a new result opens where the
   * last one was. `on` has `slice()`, `cursor()` and `region(corners)`.
   */
  constructor(titles, { shape, affine, voxelMm }, place, on) {
    this.middle = [shape[0] / 2, shape[1] / 2];
    place.zoom ??= 1;
    place.centre ??= this.middle;
    Object.assign(this, { shape, place, on, slices: shape[2] ?? 1, corners: null });
    const upright = orientation(affine, voxelMm);
    this.panes = titles.map((title) => new Pane(title, shape, upright, () => this.draw()));
    this.panes.forEach((pane) => this.listenTo(pane));

    this.slider = h("input", { type: "range", max: this.slices - 1, value: place.slice, disabled: this.slices < 2 });
    this.slider.addEventListener("input", () => this.goTo(this.slider.valueAsNumber));
    this.sliceText = h("span", { class: "slice-number" });
    this.zoomButton = button("", () => this.zoomIn());
    this.drawButton = button("Draw region", () => this.setDrawing(!this.corners));
    this.tool = select([["draw", "freehand"], ["box", "as a box"]], { "aria-label": "Shape to draw", class: "while-drawing" });
    this.tool.value = place.tool ?? "draw";
    this.tool.addEventListener("change", () => {
      place.tool = this.tool.value;
      this.setDrawing(true);
    });
    this.hint = note();
    this.pictures = h("div", { class: "panes" }, this.panes.map((pane) => pane.element));
    this.controls = [labelled("Slice", this.slider), this.sliceText, this.zoomButton, this.drawButton, this.tool];
    this.setDrawing(false);
  }

  get voxel() {
    return this.place.cursor && [...this.place.cursor, this.place.slice];
  }

  /** The corners of the shape so far. */
  get drawing() {
    const { corners } = this;
    return this.tool.value === "box" && corners.length > 1 ? boxOf(corners[0], corners.at(-1)) : corners;
  }

  draw() {
    const { cursor, slice, zoom } = this.place;
    const lines = this.corners ? [[polyline(this.drawing), "#fff"]] : [];
    if (cursor) lines.push([this.crosshair(cursor[0] + 0.5, cursor[1] + 0.5), "#fff"]);
    this.panes.forEach((pane) => pane.draw(this.place, lines));
    this.sliceText.textContent = `${slice} (0–${this.slices - 1})`;
    this.zoomButton.textContent = `Zoom ${zoom}×`;
  }

  crosshair(x, y) {
    const [across, down] = this.shape.map((size) => size / (30 * this.place.zoom) + 0.5);
    const path = new Path2D();
    for (const side of [-1, 1]) {
      path.addPath(polyline([[x + (side * across) / 3, y], [x + side * across, y]]));
      path.addPath(polyline([[x, y + (side * down) / 3], [x, y + side * down]]));
    }
    return path;
  }

  goTo(slice) {
    this.slider.value = this.place.slice = clamped(slice, this.slices);
    this.on.slice();
  }

  pointAt([x, y]) {
    this.place.cursor = [clamped(x, this.shape[0]), clamped(y, this.shape[1])];
    this.on.cursor();
    this.draw();
  }

  zoomIn() {
    const { place } = this;
    place.zoom = place.zoom < MOST_ZOOM ? 2 * place.zoom : 1;
    place.centre = (place.zoom > 1 && place.cursor) || this.middle;
    this.draw();
  }

  setDrawing(drawing) {
    this.corners = drawing ? [] : null;
    this.drawButton.setAttribute("aria-pressed", drawing);
    this.hint.textContent = drawing ? HINTS[this.tool.value] : HINTS.look;
    if (drawing) this.panes.at(-1).canvas.focus();
    this.draw();
  }

  finishDrawing() {
    const corners = this.corners && this.drawing;
    if (!corners || corners.length < 3) return;
    this.setDrawing(false);
    this.on.region(corners);
  }

  listenTo(pane) {
    const { canvas } = pane;
    let press = null;
    const follow = (event) => {
      if (!this.corners) return this.pointAt(pane.pointOf(event));
      this.corners.push(pane.pointOf(event));
      this.draw();
    };
    canvas.onpointerdown = (event) => {
      if (event.button) return;
      press = { x: event.clientX, y: event.clientY, dragged: false };
      canvas.setPointerCapture(event.pointerId);
      follow(event);
    };
    canvas.onpointermove = (event) => {
      if (!press) return;
      press.dragged ||= Math.hypot(event.clientX - press.x, event.clientY - press.y) > DRAG_PIXELS;
      if (press.dragged) follow(event);
    };
    canvas.onpointerup = canvas.onpointercancel = () => {
      if (press?.dragged || this.tool.value === "box") this.finishDrawing();
      press = null;
    };
    canvas.ondblclick = () => this.finishDrawing();
    canvas.onwheel = (event) => {
      if (event.ctrlKey) return;
      event.preventDefault();
      this.goTo(this.place.slice - Math.sign(event.deltaY));
    };
    canvas.addEventListener("keydown", (event) => this.takeKey(event, pane) && event.preventDefault());
  }

  /** Whether the key was one of the viewer's. */
  takeKey({ key, shiftKey }, pane) {
    const cursor = this.place.cursor ?? this.middle.map(Math.floor);
    if (key in ARROWS) {
      this.pointAt(pane.stepOf(ARROWS[key]).map((step, axis) => cursor[axis] + step * (shiftKey ? LONG_STEP : 1)));
    } else if (key in PAGES) this.goTo(this.place.slice + PAGES[key]);
    else if (key === " ") {
      this.corners?.push(cursor.map((index) => index + 0.5));
      this.pointAt(cursor);
      if (this.tool.value === "box") this.finishDrawing();
    } else if (key === "Enter") this.finishDrawing();
    else if (key === "Escape") this.setDrawing(false);
    else return false;
    return true;
  }
}
