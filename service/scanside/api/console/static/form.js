// A job's files and options, made from its OpenAPI description, so that a new option appears by itself.

import { h, labelled } from "./dom.js";
import { Slot } from "./files.js";

// The page sets these for each request itself.
const OWN_FIELDS = ["format", "with_images", "tradeoff"];

const helpOf = (schema) => schema.description.replaceAll("`", "").replace(/\s+/g, " ");

function control(name, schema, start) {
  const attributes = { name, title: helpOf(schema) };
  if (schema.type === "boolean") return h("input", { ...attributes, type: "checkbox", checked: start ?? schema.default });
  if (!schema.enum) {
    // Text, because a number box would read "1,5" by the browser's language, and drop what it cannot read.
    return h("input", { ...attributes, type: "text", placeholder: start ?? schema.default, spellcheck: "false" });
  }
  const choices = schema.default === undefined ? ["", ...schema.enum] : schema.enum;
  const option = (choice) => h("option", { selected: choice === schema.default }, choice);
  return h("select", attributes, choices.map(option));
}

export class Form {
  /** `on` has `files(part, replaced)` and `fields()`. */
  constructor(job, schema, on) {
    const [mainPart] = schema.required;
    const rows = {};
    this.slots = {};
    this.fields = {};
    for (const [name, field] of Object.entries(schema.properties)) {
      const title = job.titles[name] ?? name;
      // A part that may also be typed is a file where the job says so.
      if (name === mainPart || field.format === "binary" || job.fileParts.includes(name)) {
        this.slots[name] = new Slot(name, title, helpOf(field), (replaced) => on.files(name, replaced));
        rows[name] = this.slots[name].element;
      } else if (!OWN_FIELDS.includes(name)) {
        this.fields[name] = { input: control(name, field, job.starts[name]), unset: String(field.default ?? "") };
        this.fields[name].input.addEventListener("input", on.fields);
        rows[name] = labelled(title, this.fields[name].input);
      }
    }
    this.mainPart = mainPart;
    this.main = this.slots[mainPart];
    this.recognised = h("p", { class: "recognised", role: "status" });
    const [, ...usual] = Object.keys(job.titles);
    const others = Object.keys(rows).filter((name) => !(name in job.titles));
    this.element = h(
      "div",
      { class: "fields" },
      rows[mainPart],
      this.recognised,
      usual.map((name) => rows[name]),
      h("details", {}, h("summary", {}, "More options"), others.map((name) => rows[name])),
    );
  }

  clear(names) {
    for (const name of names) {
      if (name in this.slots) this.slots[name].set([]);
      else this.fields[name].input.value = "";
    }
  }

  /** Only what differs from the service's defaults. */
  request() {
    const parts = Object.entries(this.slots).map(([name, slot]) => [name, slot.files]);
    const fields = Object.entries(this.fields).flatMap(([name, { input, unset }]) => {
      const value = input.type === "checkbox" ? String(input.checked) : input.value.trim();
      return value === "" || value === unset ? [] : [[name, value]];
    });
    return { parts: Object.fromEntries(parts.filter(([, files]) => files.length)), fields: Object.fromEntries(fields) };
  }

  /** Marks the option that a message of the service starts with; with no message, none. */
  blame(message = "") {
    for (const [name, { input }] of Object.entries(this.fields)) {
      const atFault = message.startsWith(`${name}:`);
      input.setAttribute("aria-invalid", atFault);
      if (atFault) input.closest("details")?.setAttribute("open", "");
    }
  }
}
