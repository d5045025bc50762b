// The curve of CoV against a limit. Picking a point designs the shim again, under that limit.

import { changed } from "../api.js";
import { chart } from "../chart.js";
import { button, card, h, note, show } from "../dom.js";
import { ratio } from "../numbers.js";
import { differences } from "../state.js";

const LIMITS = { max_power_ratio: "Power limit (ratio)", max_sar_ratio: "SAR limit (ratio)" };

export function tradeoffCard(workspace, summary) {
  const { job, kept, shown } = workspace;
  if (!["uniform", "cov"].includes(summary.options.objective) || summary.method === "supplied") return null;
  const plot = h("div", {}, note("Trace the CoV as a limit gets looser or tighter."));

  function pick(option, limit) {
    workspace.set(option, String(limit));
    workspace.focusAndRun();
  }

  function draw({ option, points }) {
    const line = points.map(({ limit, cov }) => [limit, cov]);
    const attributesOf = (index) => {
      const { limit, cov } = points[index];
      return {
        r: 6,
        role: "button",
        tabindex: 0,
        "aria-label": `Limit ${limit}: CoV ${ratio(cov)}`,
        "aria-pressed": String(limit === summary.options[option]),
        onclick: () => pick(option, limit),
        onkeydown: (event) => {
          if (event.key !== "Enter" && event.key !== " ") return;
          event.preventDefault();
          pick(option, limit);
        },
      };
    };
    const yLabel = summary.shims.length > 1 ? "Mean CoV of the shims" : "CoV";
    show(plot, chart({ xLabel: LIMITS[option], yLabel, line, points: line, attributesOf }), note("Pick a point to shim with it."));
  }

  const trace = (tradeoff) =>
    workspace.activity.runNext(async (signal) => {
      const reply = await workspace.json(changed(workspace.requestOf(shown), { fields: { tradeoff } }), signal);
      draw((kept.curve = { ...reply.tradeoff, state: shown }));
      plot.scrollIntoView({ block: "nearest" });
    });

  // A curve holds for every value of its own limit, and for nothing else that changes.
  if (kept.curve && differences(job, kept.curve.state, shown).every((name) => name === kept.curve.option)) draw(kept.curve);
  const against = ["power", ...(summary.overall.sar_ratio === null ? [] : ["SAR"])];
  const buttons = against.map((what) => button(`Against ${what}`, () => trace(what.toLowerCase())));
  return card("Trade-off", h("div", { class: "row" }, buttons), plot);
}
