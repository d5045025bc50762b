// One job's screen. It holds the `state` that the user has asked for, and the state whose result is `shown`.
// While the two differ, the result is marked as out of date and cannot be downloaded.

import { Activity } from "./activity.js";
import { changed, get, keptResult, post } from "./api.js";
import { button, h, note, select, show } from "./dom.js";
import { chooser, droppedFiles, isSidecar, sizeOf, sortedIntoParts } from "./files.js";
import { Form } from "./form.js";
import { readAhead } from "./multipart.js";
import { npyPart, readNpz } from "./npz.js";
import { number } from "./numbers.js";
import { labelMap } from "./regions.js";
import * as states from "./state.js";

// Larger files are not uploaded just to say what they are; the job's own progress tells that.
const MOST_INSPECTED_BYTES = 32e6;
const DOWNLOAD_KEPT_MS = 60e3;

export class Workspace {
  constructor(job, schema, style) {
    Object.assign(this, { job, style, path: `v1/${job.name}`, state: states.begin(job.starts), resultNames: new WeakMap() });
    this.form = new Form(job, schema, {
      files: (part, files) => this.choose(files, part),
      field: (name, text) => this.set(name, text),
    });
    this.activity = new Activity((message) => {
      // The service knows a drawing by the part that carries it.
      if (states.regionsOf(job, this.state).length) message = message.replace(`${job.regionPart}:`, "Drawn region:");
      this.form.blame(message);
      return this.form.inOwnWords(message);
    });
    this.start = h("button", { class: "primary" }, job.action);
    this.stale = h("p", { class: "stale" }, `This result is for the earlier settings or regions. Press “${job.action}”.`);
    this.notice = h("p", { class: "notice", role: "status" });
    this.stage = h("div", { class: "stage" });
    this.numbers = h("div", { class: "numbers" });
    this.formats = select([], { "aria-label": "Format" });
    this.save = button("Download", () => this.download(this.formats.value), { class: "primary" });
    const onsubmit = (event) => {
      event.preventDefault();
      this.run();
    };
    this.element = h(
      "main",
      { "data-job": job.name },
      h("form", { "aria-label": "Request", onsubmit }, this.form.element, this.start),
      h("div", { class: "centre" }, this.activity.error, this.notice, this.stale, this.stage, this.activity.busy),
      h("aside", { "aria-label": "Result" }, this.numbers, h("div", { class: "downloads" }, this.formats, this.save)),
    );
    this.clearResult();
  }

  update(state = this.state) {
    const { job, shown } = this;
    this.state = state;
    this.form.show(state);
    this.start.disabled = !(job.mainPart in state.files);
    this.save.disabled = !shown || states.differences(job, shown, state).length > 0;
    this.stale.hidden = !shown || !this.save.disabled;
  }

  set(name, text) {
    this.update(states.withField(this.state, name, text));
  }

  /** A drop on a part's row is that part; anywhere else, the files' names decide. */
  async drop({ dataTransfer, target }) {
    const part = target.closest("[data-part]")?.dataset.part;
    const files = await droppedFiles(dataTransfer).catch(() => null);
    if (files?.length) this.choose(files, part);
    else if (files) this.activity.fail("There were no files in that. Drop the scan's files, or their folder.");
    else this.activity.fail("Some of those files cannot be read. Copy them to this computer, and drop them again.");
  }

  choose(files, part) {
    const { job, form, state } = this;
    const isSorted = !part || (part === job.mainPart && files.length > 1);
    const chosen = isSorted ? sortedIntoParts(files, job.mainPart, job.fileNames) : { [part]: files };
    // Sidecars that come by themselves join the images that are there.
    const images = state.files[job.mainPart]?.filter((file) => !isSidecar(file)) ?? [];
    const extendsScan = images.length > 0 && files.length > 0 && chosen[job.mainPart]?.every(isSidecar);
    if (extendsScan) chosen[job.mainPart] = [...images, ...chosen[job.mainPart]];
    this.activity.cancel();
    form.blame();
    this.update(states.withFiles(job, state, chosen, { extendsScan }));
    if (job.mainPart in chosen && !extendsScan) {
      show(this.notice, this.handOver(state));
      this.clearResult();
    }
    this.view?.redraw();
    this.inspect();
  }

  /** Says what became of the last scan's files and options. */
  handOver(before) {
    const { job, form, state } = this;
    if (!(job.mainPart in before.files)) return null;
    const [was, is] = [before, state].map(({ files, fields }) => ({ ...files, ...fields }));
    const names = Object.keys(was).filter((name) => name !== job.mainPart && !job.lasting.test(name));
    const listed = (start, some) => some.length > 0 && `${start}: ${some.map((name) => form.titleOf(name)).join(", ")}. `;
    return [
      listed("Cleared with the last scan", names.filter((name) => !(name in is))),
      listed("Kept for this scan, as chosen after the last result", names.filter((name) => is[name] === was[name])),
    ];
  }

  inspect() {
    const request = this.requestOf(this.state);
    const scan = request.parts[this.job.mainPart];
    this.form.describe([]);
    if (!scan) return;
    if (sizeOf(Object.values(request.parts).flat()) > MOST_INSPECTED_BYTES) readAhead(this.job.mainPart, scan);
    else this.activity.run(async (signal) => this.recognise((await this.json(request, signal, "/inspect")).recognised));
  }

  /** The regions of the scan on the screen. */
  get regions() {
    return states.regionsOf(this.job, this.state, this.shown);
  }

  get canUndo() {
    return states.canUndo(this.job, this.state, this.shown);
  }

  /** They are in the state from here on, whatever becomes of the request. Without `regions`, it undoes. */
  setRegions(regions) {
    const { job, state, shown } = this;
    this.update(regions ? states.withRegions(job, state, regions, shown) : states.undone(job, state, shown));
    this.view.redraw();
    this.run();
  }

  requestOf(state) {
    return states.requestOf(this.job, state, (regions) => npyPart(labelMap(regions)));
  }

  recognise(input) {
    const titles = input.parts.map((part) => {
      const isDrawn = part === this.job.regionPart && states.regionsOf(this.job, this.state).length > 0;
      return isDrawn ? "Drawn regions" : this.form.titleOf(part);
    });
    this.form.describe([
      `${input.kind}, ${input.shape.slice(0, -1).join(" × ")} voxels`,
      input.voxel_mm && `${input.voxel_mm.map(number).join(" × ")} mm`,
      this.job.describe(input),
      titles.length > 0 && `With: ${titles.join(", ")}`,
    ]);
  }

  /** `request.keep` is the state that the request stands for, if downloads may follow. */
  async post(request, signal, route = "") {
    this.form.blame();
    const response = await post(this.path + route, request, signal, (progress) => {
      this.activity.report(progress);
      if (progress.recognised) this.recognise(progress.recognised);
    });
    if (request.keep) this.resultNames.set(request.keep, response.headers.get("X-Result"));
    return response;
  }

  async json(request, signal, route = "") {
    const reply = await (await this.post(changed(request, { fields: { format: "json" } }), signal, route)).json();
    signal.throwIfAborted();
    return reply;
  }

  /** Gets the result of the state as it is now, in place of any earlier work. */
  run() {
    const { job, shown, view } = this;
    const state = (this.state = states.afterRun(this.state));
    const request = { ...this.requestOf(state), keep: state };
    // Regions that only summarise a map need no new arrays. A file's labels, and layers, are arrays.
    const needsNoArrays =
      view?.isWhole && !job.regionsChangeArrays && !view.arrays.layers && states.regionsOf(job, state).length > 0 &&
      String(states.differences(job, shown, state)) === "regions";
    show(this.notice);
    return this.activity.run(async (signal) => {
      if (!needsNoArrays) return this.receive(state, request, signal);
      view.arrays.summary = await this.json(request, signal);
      this.showResult(state, view);
      view.regionsSummarised();
    });
  }

  async receive(state, request, signal) {
    const response = await this.post(changed(request, { fields: { format: "npz", ...this.job.viewFields } }), signal);
    const total = Number(response.headers.get("Content-Length"));
    const arrays = {};
    let view = null;
    try {
      // The first picture does not wait for the last array.
      for await (const [name, entry] of readNpz(response, (done) => this.activity.report({ state: "replying", done, total }))) {
        signal.throwIfAborted();
        arrays[name] = name === "summary" ? JSON.parse(entry) : entry;
        if (view) view.arrived(name);
        else if (arrays.summary && this.job.canShow(arrays)) view = this.showNew(state, arrays);
      }
      view.isWhole = true;
    } catch (error) {
      // A result that gave way to the next request stays until that one's comes.
      if (view && view === this.view && !signal.aborted) this.clearResult();
      throw error;
    }
  }

  showNew(state, arrays) {
    const { job, shown } = this;
    /** What the job's view keeps from one result of a scan to the next, such as the slice and the window. */
    if (!shown || states.scanKey(job, shown) !== states.scanKey(job, state)) this.kept = {};
    this.shown = state;
    this.view = new job.View(this, arrays);
    const format = this.formats.value;
    show(this.formats, job.formats(arrays.summary).map(([value, text]) => h("option", { value, selected: value === format }, text)));
    this.element.classList.add("has-result");
    show(this.stage, this.view.stage);
    return this.showResult(state, this.view);
  }

  showResult(state, view) {
    const { summary } = view.arrays;
    this.shown = state;
    this.recognise(summary.input);
    const warnings = summary.warnings.map((warning) => h("li", {}, this.form.inOwnWords(warning)));
    const time = `${number(Math.round(summary.timing_ms.total))} ms on ${summary.device}`;
    show(
      this.numbers,
      warnings.length > 0 && h("ul", { class: "warnings", "aria-label": "Warnings" }, warnings),
      view.cards,
      note(time, summary.model && `, with ${summary.model}`),
    );
    view.redraw();
    this.update();
    return view;
  }

  clearResult() {
    this.shown = this.view = undefined;
    this.element.classList.remove("has-result");
    show(this.numbers);
    show(this.stage, this.invitation());
    this.update();
  }

  invitation() {
    const { job } = this;
    const choose = (files) => files.length && this.choose(files);
    const ready = job.mainPart in this.state.files;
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
    const { job } = this;
    let files = null;
    await this.activity.run(async (signal) => {
      const file = await (await get(`console/samples/${job.name}.zip`)).blob();
      signal.throwIfAborted();
      files = { [job.mainPart]: [{ file, name: job.sample }] };
    });
    if (!files) return;
    // Files and options that were chosen for a real scan do not fit this one.
    const fields = Object.entries(this.state.fields).filter(([name]) => job.lasting.test(name));
    this.update(states.withFiles(job, states.begin(Object.fromEntries(fields)), files));
    this.focusAndRun();
  }

  /** For controls that the result replaces, which would leave the keyboard nowhere. */
  focusAndRun() {
    this.start.focus();
    this.run();
  }

  download(format) {
    this.activity.runNext(async (signal) => {
      if (this.save.disabled) return;
      // Only a fit that is run for its table is summarised without regions.
      const name = format === "csv" && !this.view.arrays.summary.regions.length ? null : this.resultNames.get(this.shown);
      const response =
        (await keptResult(name, format, signal)) ?? (await this.post(changed(this.requestOf(this.shown), { fields: { format } }), signal));
      const [, filename] = response.headers.get("Content-Disposition").match(/filename="(.+)"/);
      this.activity.report({ state: "replying" });
      const href = URL.createObjectURL(await response.blob());
      h("a", { href, download: filename }).click();
      setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_KEPT_MS);
    });
  }
}
