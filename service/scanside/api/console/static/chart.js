// A small x–y chart.

import { svg } from "./dom.js";
import { number } from "./numbers.js";

const [WIDTH, HEIGHT] = [320, 170];
const PLOT = { left: 50, right: WIDTH - 12, top: 10, bottom: HEIGHT - 34 };

/** Round values that span the data. */
export function ticks(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const rough = (high - low || Math.abs(high) || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.max(Math.ceil(high / step) - first, 1) + 1 }, (_, index) => (first + index) * step);
}

const mapping = (marks, from, to) => (value) => from + ((to - from) * (value - marks[0])) / (marks.at(-1) - marks[0]);

/** `line` and `points` are lists of `[x, y]`; `attributesOf(index)` adds to a point's. The points set the scale. */
export function chart({ xLabel, yLabel, line, points, fromZero = false, attributesOf = () => ({}) }) {
  const isFinite = (point) => point.every(Number.isFinite);
  const all = [...points, ...(fromZero ? [[0, 0]] : [])].filter(isFinite);
  const [xTicks, yTicks] = [0, 1].map((axis) => ticks(all.map((point) => point[axis])));
  const [x, y] = [mapping(xTicks, PLOT.left, PLOT.right), mapping(yTicks, PLOT.bottom, PLOT.top)];
  const isInside = ([, value]) => value >= yTicks[0] && value <= yTicks.at(-1);
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "group", "aria-label": `${yLabel} against ${xLabel}` },
    yTicks.map((tick) => [
      svg("path", { class: "grid", d: `M${PLOT.left} ${y(tick)}H${PLOT.right}` }),
      svg("text", { class: "end", x: PLOT.left - 6, y: y(tick) }, number(tick)),
    ]),
    xTicks.map((tick) => svg("text", { x: x(tick), y: PLOT.bottom + 11 }, number(tick))),
    svg("text", { x: (PLOT.left + PLOT.right) / 2, y: HEIGHT - 7 }, xLabel),
    svg("text", { transform: `translate(7 ${(PLOT.top + PLOT.bottom) / 2}) rotate(-90)` }, yLabel),
    svg("polyline", { points: line.filter(isFinite).filter(isInside).map(([a, b]) => `${x(a)},${y(b)}`).join(" ") }),
    points.map(
      (point, index) =>
        isFinite(point) &&
        svg(
          "circle",
          { class: "point", cx: x(point[0]), cy: y(point[1]), r: 3.5, ...attributesOf(index) },
          svg("title", {}, point.map(number).join(", ")),
        ),
    ),
  );
}
