// What the page is waiting for, and what went wrong. One piece of work runs at a time.

import { Problem } from "./api.js";
import { button, h, show } from "./dom.js";

const STATES = {
  unknown: "Uploading",
  receiving: "Uploading",
  full: "The service is full. Trying again",
  queued: "Waiting for its turn",
  running: "Computing",
  replying: "Fetching the result",
};
const STAGES = {
  read: "Reading the files",
  motion: "Checking for motion",
  noise: "Estimating the noise",
  fit: "Fitting",
  regions: "Summarising the regions",
  layers: "Finding the layers",
};

// Each step of the bar costs a frame, which the download would have to wait for.
const STEPS = 20;

export class Activity {
  /** `onError(message)` gives the text to show. */
  constructor(onError) {
    this.onError = onError;
    this.text = h("span", { role: "status" });
    this.bar = h("progress", { "aria-label": "Progress" });
    this.busy = h("div", { class: "busy", hidden: true }, this.text, this.bar, button("Cancel", () => this.cancel()));
    this.error = h("p", { class: "error", role: "alert" });
  }

  cancel() {
    this.current?.abort();
    this.busy.hidden = true;
    show(this.error);
  }

  fail(message) {
    show(this.error, this.onError(message));
  }

  /** Runs `work(signal)` in place of any earlier work. */
  run(work) {
    return (this.ended = this.attempt(work));
  }

  /** Runs it after the earlier work, such as a result that is still arriving, unless that fails or is cancelled. */
  async runNext(work) {
    while (!this.busy.hidden) {
      const { signal } = this.current;
      await this.ended;
      if (signal.aborted || this.error.textContent) return;
    }
    await this.run(work);
  }

  async attempt(work) {
    this.cancel();
    const { signal } = (this.current = new AbortController());
    this.busy.hidden = false;
    this.report({ state: "unknown" });
    try {
      await work(signal);
    } catch (error) {
      if (signal.aborted) return;
      this.fail(error instanceof Problem ? error.message : `The page could not finish: ${error.message}. Try again.`);
    } finally {
      if (!signal.aborted) this.busy.hidden = true;
    }
  }

  report({ state, stage, done, total }) {
    const text = `${(state === "running" && STAGES[stage]) || STATES[state]}…`;
    if (this.text.textContent !== text) this.text.textContent = text;
    const fraction = total ? Math.round((STEPS * done) / total) / STEPS : 0;
    if (this.bar.position !== fraction) this.bar.value = fraction;
  }
}
