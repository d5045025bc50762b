// The weights of one slice's shim. The digits are the `text` format's, on which the service checked the limits.

import { button, card, h, note, svg, table } from "../dom.js";
import { number, ratio } from "../numbers.js";

const RADIUS = 60;
const LABEL_GAP = 9;

export function weightsCard({ shims, drive_unit: unit, channel_power_w: watts }, text, slice) {
  const index = shims.findIndex((shim) => shim.slices.includes(slice));
  if (index < 0) return card("Weights", note("This slice is outside the region, and has no shim."));
  const { bands, baseline, metrics } = shims[index];
  const digits = text.split("\n").filter((line) => !line.startsWith("#"))[index].split(" ");
  const channels = Array.from({ length: digits.length / 2 }, (_, at) => [at + 1, digits[2 * at], digits[2 * at + 1]]);
  const scale = text.match(/^# scale: (.+)$/m)[1] + (unit ? ` ${unit}` : "");
  const volts = text.match(new RegExp(`^# shim ${index + 1}: peak V (.+)$`, "m"))?.[1].split(" ");
  const header = ["Ch", "Magnitude", "Phase (°)", ...(volts ? ["Peak V"] : []), ...(watts ? ["Mean W"] : [])];
  const rows = channels.map((row, at) => [...row, ...(volts ? [volts[at]] : []), ...(watts ? [number(watts[at])] : [])]);
  const several = shims.length > 1;
  return card(
    "Weights",
    several && note(`Shim ${index + 1} of ${shims.length}, for this slice: CoV ${ratio(baseline.cov)} → ${ratio(metrics.cov)}.`),
    h(
      "div",
      { class: "row" },
      h("p", {}, "Scale ", h("strong", {}, scale), h("small", {}, ` × magnitude${bands > 1 ? `, in each of ${bands} bands` : ""}`)),
      button(several ? "Copy all" : "Copy", ({ target }) => (target.textContent = copy(text) ? "Copied" : "Use Download")),
    ),
    h("div", { class: "weights" }, table(header, rows), polarPlot(channels)),
  );
}

/** `navigator.clipboard` is missing on the plain HTTP of many scanner networks. */
function copy(text) {
  const put = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", put);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", put);
  return copied;
}

function polarPlot(channels) {
  const largest = Math.max(...channels.map(([, magnitude]) => magnitude)) || 1;
  const half = RADIUS + LABEL_GAP + 4;
  return svg(
    "svg",
    { class: "chart", viewBox: `${-half} ${-half} ${2 * half} ${2 * half}`, role: "img", "aria-label": "The weights, polar" },
    [RADIUS / 2, RADIUS].map((r) => svg("circle", { class: "grid", r })),
    svg("path", { class: "grid", d: `M${-RADIUS} 0H${RADIUS}M0 ${-RADIUS}V${RADIUS}` }),
    channels.map(([channel, magnitude, phaseDeg]) => {
      const angle = (phaseDeg * Math.PI) / 180;
      const at = (length) => [length * Math.cos(angle), -length * Math.sin(angle)];
      const length = (RADIUS * magnitude) / largest;
      const [[cx, cy], [x, y]] = [at(length), at(length + LABEL_GAP)];
      return [
        svg("polyline", { class: "spoke", points: `0,0 ${cx},${cy}` }),
        svg("circle", { class: "point", cx, cy, r: 2.5 }),
        svg("text", { x, y }, channel),
      ];
    }),
  );
}
