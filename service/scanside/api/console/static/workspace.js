// One job's screen: its form, its work, and the result with its downloads.

import { Activity } from "./activity.js";
import { changed, get, post } from "./api.js";
import { button, h, note, select, show } from "./dom.js";
import { chooser, droppedFiles, sizeOf } from "./files.js";
import { Form } from "./form.js";
import { readAhead } from "./multipart.js";
import { readNpz } from "./npz.js";
import { number } from "./numbers.js";

// Larger files are not uploaded just to say what they are; the job's own progress tells that.
const MOST_INSPECTED_BYTES = 32e6;
const DOWNLOAD_KEPT_MS = 60e3;

export class Workspace {
  constructor(job, schema, style) {
    Object.assign(this, { job, style, path: `v1/${job.name}` });
    this.form = new Form(job, schema, {
      files: (part, replaced) => this.filesChanged(this.form.slots[part], replaced),
      fields: () => this.markIfStale(),
    });
    this.activity = new Activity((message) => {
      this.form.blame(message);
      return message
        .replace(/^\w+(?=:)/, (name) => job.titles[name] ?? name)
        .replace(/\w+_\w+/g, (name) => (name in job.titles ? `“${job.titles[name]}”` : name));
    });
    this.start = h("button", { class: "primary" }, job.action);
    this.stale = h("p", { class: "stale", hidden: true }, `This result is for the earlier settings. Press “${job.action}”.`);
    this.stage = h("div", { class: "stage" });
    this.numbers = h("div", { class: "numbers" });
    this.downloads = h("div", { class: "downloads" });
    const onsubmit = (event) => {
      event.preventDefault();
      this.run();
    };
    this.element = h(
      "main",
      { "data-job": job.name },
      h("form", { "aria-label": "Request", onsubmit }, this.form.element, this.start),
      h("div", { class: "centre" }, this.activity.error, this.stale, this.stage, this.activity.busy),
      h("aside", { "aria-label": "Result" }, this.numbers, this.downloads),
    );
    this.filesChanged(this.form.main, false);
  }

  /** A drop on a part's row is that part; anywhere else, it is the main one. */
  async drop({ dataTransfer, target }) {
    const slot = this.form.slots[target.closest("[data-part]")?.dataset.part] ?? this.form.main;
    try {
      const files = await droppedFiles(dataTransfer);
      if (files.length) slot.choose(files);
      else this.activity.fail("There were no files in that. Drop the scan's files, or their folder.");
    } catch {
      this.activity.fail("Some of those files cannot be read. Copy them to this computer, and drop them again.");
    }
  }

  /** Nothing of the last scan may stay on the screen, or in the request, beside the next one. */
  filesChanged(slot, replaced) {
    const { form, job } = this;
    if (slot === form.main && replaced) form.clear(job.ofTheScan);
    this.activity.cancel();
    form.blame();
    /** Parts drawn on the page, which go in place of files. */
    this.drawn = {};
    /** What the job's view keeps from one result of these files to the next. */
    this.kept = {};
    this.start.disabled = !form.main.files.length;
    show(form.recognised);
    this.clearResult();
    const request = this.request();
    if (sizeOf(Object.values(request.parts).flat()) > MOST_INSPECTED_BYTES) {
      readAhead(form.mainPart, form.main.files);
    } else if (form.main.files.length) {
      this.activity.run(async (signal) => this.recognise((await this.json(request, signal, "/inspect")).recognised));
    }
  }

  request(drawn = this.drawn) {
    return changed(this.form.request(), { parts: drawn });
  }

  recognise(input) {
    const lines = [
      `${input.kind}, ${input.shape.slice(0, -1).join(" × ")} voxels`,
      input.voxel_mm && `${input.voxel_mm.map(number).join(" × ")} mm`,
      this.job.describe(input),
      input.parts.length > 0 && `With ${input.parts.join(", ")}`,
    ];
    show(this.form.recognised, lines.filter(Boolean).join("\n"));
  }

  post(request, signal, route = "") {
    this.form.blame();
    return post(this.path + route, request, signal, (progress) => {
      this.activity.report(progress);
      if (progress.recognised) this.recognise(progress.recognised);
    });
  }

  async json(request, signal, route = "") {
    return (await this.post(changed(request, { fields: { format: "json" } }), signal, route)).json();
  }

  /** A newly `drawn` part is kept only if it gives a result. */
  run(drawn = this.drawn) {
    const request = this.request(drawn);
    return this.activity.run(async (signal) => {
      const response = await this.post(changed(request, { fields: { format: "npz", ...this.job.viewFields } }), signal);
      const total = Number(response.headers.get("Content-Length"));
      const entries = readNpz(response, (done) => this.activity.report({ state: "replying", done, total }));
      const arrays = {};
      let view = null;
      try {
        // The first picture does not wait for the last array.
        for await (const [name, entry] of entries) {
          signal.throwIfAborted();
          arrays[name] = name === "summary" ? JSON.parse(entry) : entry;
          if (view) view.arrived(name);
          else if (arrays.summary && this.job.canShow(arrays)) view = this.showResult(request, drawn, arrays);
        }
      } catch (error) {
        if (view && view === this.view) this.clearResult();
        throw error;
      }
    });
  }

  showResult(request, drawn, arrays) {
    const { summary } = arrays;
    /** The request whose result is on the screen. Downloads repeat it, whatever the form says by then. */
    this.shown = request;
    this.drawn = drawn;
    this.recognise(summary.input);
    this.element.classList.add("has-result");
    this.view = new this.job.View(this, arrays);
    const warnings = summary.warnings.map((warning) => h("li", {}, warning));
    const time = `${number(Math.round(summary.timing_ms.total))} ms on ${summary.device}`;
    show(this.stage, this.view.stage);
    show(
      this.numbers,
      warnings.length > 0 && h("ul", { class: "warnings", "aria-label": "Warnings" }, warnings),
      this.view.cards,
      note(time, summary.model && `, with ${summary.model}`),
    );
    const formats = select(this.job.formats(summary), { "aria-label": "Format" });
    show(this.downloads, formats, button("Download", () => this.download(formats.value), { class: "primary" }));
    this.view.redraw();
    this.markIfStale();
    return this.view;
  }

  clearResult() {
    this.shown = this.view = null;
    this.element.classList.remove("has-result");
    show(this.numbers);
    show(this.downloads);
    show(this.stage, this.invitation());
    this.markIfStale();
  }

  markIfStale() {
    this.stale.hidden = !this.shown || JSON.stringify(this.shown.fields) === JSON.stringify(this.request().fields);
  }

  invitation() {
    const { job, form } = this;
    const choose = (files) => files.length && form.main.choose(files);
    const ready = form.main.files.length > 0;
    return h(
      "div",
      { class: "invitation" },
      h("h2", {}, ready ? "Check the settings, then start" : job.invitation),
      ready && button("Start", () => this.focusAndRun(), { class: "primary" }),
      note(ready ? "Or drop another scan here." : job.kinds),
      h("div", { class: "row" }, chooser("Choose files", choose), chooser("Choose a folder", choose, { folder: true })),
      !ready && button("Try a sample", () => this.trySample(), { class: "primary" }),
    );
  }

  async trySample() {
    await this.activity.run(async (signal) => {
      const file = await (await get(`console/samples/${this.job.name}.zip`)).blob();
      signal.throwIfAborted();
      this.form.clear([...Object.keys(this.form.slots), ...this.job.ofTheScan]);
      this.form.main.set([{ file, name: this.job.sample }]);
    });
    if (this.form.main.files[0]?.name !== this.job.sample) return;
    this.start.disabled = false;
    this.focusAndRun();
  }

  /** For controls that the result replaces, which would leave the keyboard nowhere. */
  focusAndRun() {
    this.start.focus();
    this.run();
  }

  download(format) {
    this.activity.runNext(async (signal) => {
      if (!this.shown) return;
      const response = await this.post(changed(this.shown, { fields: { format } }), signal);
      const [, name] = response.headers.get("Content-Disposition").match(/filename="(.+)"/);
      this.activity.report({ state: "replying" });
      const href = URL.createObjectURL(await response.blob());
      h("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_KEPT_MS);
    });
  }
}
