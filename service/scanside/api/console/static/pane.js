// One picture of a slice: fitted to its box, turned upright, with lines over it.

import { h } from "./dom.js";

const SIDES = ["left", "right", "top", "bottom"];

export class Pane {
  constructor(title, shape, { matrix, sides }, onResize) {
    Object.assign(this, { shape, upright: matrix });
    this.canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": title });
    this.caption = h("figcaption");
    const letters = sides.map((letter, side) => h("b", { class: SIDES[side] }, letter));
    this.element = h("figure", { class: "pane" }, this.caption, h("div", {}, this.canvas, letters));
    this.voxels = h("canvas", { width: shape[0], height: shape[1] });
    Object.assign(this, { outlines: [], tags: [] });
    new ResizeObserver(onResize).observe(this.canvas);
  }

  /** `outlines` are `[Path2D in voxels, colour]`, and `tags` are `[text, [x, y], colour]`. */
  set(image, { outlines = [], tags = [] }) {
    this.voxels.getContext("2d").putImageData(image, 0, 0);
    Object.assign(this, { outlines, tags });
  }

  draw({ zoom, centre }, lines) {
    const { canvas, upright, shape } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const extent = upright.transformPoint({ x: shape[0], y: shape[1] });
    const scale = zoom * Math.min(width / Math.abs(extent.x), height / Math.abs(extent.y));
    this.toCanvas = new DOMMatrix()
      .translate(width / 2, height / 2)
      .scale(scale)
      .multiply(upright)
      .translate(-centre[0], -centre[1]);

    const context = canvas.getContext("2d");
    context.clearRect(0, 0, width, height);
    context.imageSmoothingEnabled = false;
    context.setTransform(this.toCanvas);
    context.drawImage(this.voxels, 0, 0);
    context.resetTransform();
    for (const [inVoxels, colour] of [...this.outlines, ...lines]) {
      const path = new Path2D();
      path.addPath(inVoxels, this.toCanvas);
      // A dark edge keeps the line visible on any colour.
      for (const [strokeStyle, pixels] of [["#000a", 3], [colour, 1.5]]) {
        Object.assign(context, { strokeStyle, lineWidth: pixels * devicePixelRatio, lineJoin: "round" }).stroke(path);
      }
    }
    const font = `bold ${13 * devicePixelRatio}px sans-serif`;
    for (const [text, [x, y], fillStyle] of this.tags) {
      const at = this.toCanvas.transformPoint({ x, y });
      Object.assign(context, { font, fillStyle, textAlign: "center", textBaseline: "middle", strokeStyle: "#000", lineWidth: 4 * devicePixelRatio });
      context.strokeText(text, at.x, at.y);
      context.fillText(text, at.x, at.y);
    }
  }

  /** Where a pointer is, in voxels. */
  pointOf(event) {
    const box = this.canvas.getBoundingClientRect();
    const onCanvas = {
      x: ((event.clientX - box.left) * this.canvas.width) / box.width,
      y: ((event.clientY - box.top) * this.canvas.height) / box.height,
    };
    const { x, y } = this.toCanvas.inverse().transformPoint(onCanvas);
    return [x, y];
  }

  /** A step on the screen as a step in voxels. */
  stepOf([right, down]) {
    const { x, y } = this.upright.inverse().transformPoint({ x: right, y: down });
    return [Math.sign(x), Math.sign(y)];
  }
}
