// Planes as pixels. A scale is `{colours: [[r, g, b], ...], low, high, label}`, and is linear.

import { h } from "./dom.js";
import { number } from "./numbers.js";

// Under a map, grey stays dark, so that it is never taken for the pale end of a scale.
const BRIGHTEST_GREY = 150;

/** `values` in colour where `shown(pixel)`, over `backdrop` in grey, which is brightest at `white`. */
export function paint([width, height], { values, shown, scale, backdrop, white, opacity = 1 }) {
  const image = new ImageData(width, height);
  const { data } = image;
  const { colours, low, high } = scale;
  const last = colours.length - 1;
  const brightest = opacity ? BRIGHTEST_GREY : 255;
  for (let pixel = 0; pixel < values.length; pixel++) {
    const grey = backdrop ? brightest * (Math.min(Math.abs(backdrop[pixel]) / white, 1) || 0) : 0;
    const level = Math.floor(((values[pixel] - low) / (high - low)) * colours.length);
    const colour = shown(pixel) && colours[Math.max(0, Math.min(level, last))];
    for (let channel = 0; channel < 3; channel++) {
      data[4 * pixel + channel] = colour ? grey + opacity * (colour[channel] - grey) : grey;
    }
    data[4 * pixel + 3] = 255;
  }
  return image;
}

export function colourBar({ colours, low, high, label }) {
  const bar = h("div");
  bar.style.background = `linear-gradient(to right, ${colours.map((rgb) => `rgb(${rgb})`)})`;
  return h("div", { class: "colour-bar" }, bar, [number(low), label, number(high)].map((text) => h("span", {}, text)));
}

export function swatch(colour, text) {
  const mark = h("i");
  mark.style.background = colour;
  return h("span", { class: "swatch" }, mark, text);
}
