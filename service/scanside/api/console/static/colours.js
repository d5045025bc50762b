// Planes as pixels. A scale is `{colours: [[r, g, b], ...], low, high, label}`, and is linear.

import { h } from "./dom.js";
import { number } from "./numbers.js";

// Under a map, grey stays dark, so that it is never taken for the pale end of a scale.
const BRIGHTEST_GREY = 150;
const OPAQUE = 0xff000000;
const GREY = 0x010101;
const RED_AND_BLUE = 0xff00ff;
const GREEN = 0x00ff00;

// A pixel is one number, as a canvas stores it, which makes a slice several times as quick to paint.
export const packed = ([red, green, blue]) => red | (green << 8) | (blue << 16);

export const pixelsOf = (image) => new Int32Array(image.data.buffer);

export function mixed(over, under, opacity) {
  const share = (256 * opacity) | 0;
  const redAndBlue = (Math.imul(over & RED_AND_BLUE, share) + Math.imul(under & RED_AND_BLUE, 256 - share)) >>> 8;
  const green = ((over & GREEN) * share + (under & GREEN) * (256 - share)) >>> 8;
  return OPAQUE | (redAndBlue & RED_AND_BLUE) | (green & GREEN);
}

/**
 * `values` in colour over `backdrop` in grey, which is brightest at `white`.
 * They are left out where they are NaN, and where `codes` is `hidden`.
 */
export function paint([width, height], { values, codes, hidden, scale, backdrop, white, opacity = 1 }) {
  const image = new ImageData(width, height);
  const pixels = pixelsOf(image).fill(OPAQUE);
  if (backdrop) paintGrey(pixels, backdrop, white, opacity ? BRIGHTEST_GREY : 255);
  const colours = Int32Array.from(scale.colours, packed);
  const { low } = scale;
  const perLevel = colours.length / (scale.high - low);
  for (let pixel = 0; pixel < pixels.length; pixel++) {
    const level = (values[pixel] - low) * perLevel;
    if (codes[pixel] === hidden || Number.isNaN(level)) continue;
    const colour = colours[level < 0 ? 0 : level < colours.length ? level | 0 : colours.length - 1];
    pixels[pixel] = mixed(colour, pixels[pixel], opacity);
  }
  return image;
}

function paintGrey(pixels, backdrop, white, brightest) {
  const gain = brightest / white;
  for (let pixel = 0; pixel < pixels.length; pixel++) {
    const grey = backdrop[pixel] * gain;
    pixels[pixel] |= GREY * (grey > brightest ? brightest : grey > 0 ? grey | 0 : 0);
  }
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
