// A job's files and options, made from its OpenAPI description, so that a new option appears by itself.
// The form holds no state: it reports what the user does, and shows the state that it is given.

import { button, h, labelled, show } from "./dom.js";
import { Slot } from "./files.js";

// The page sets these for each request itself.
const OWN_FIELDS = ["format", "with_images", "tradeoff"];

const helpOf = (schema) => schema.description.replaceAll("`", "").replace(/\s+/g, " ");

function control(name, schema, hint) {
  const attributes = { name, title: helpOf(schema) };
  if (schema.type === "boolean") return h("input", { ...attributes, type: "checkbox" });
  // Text, because a number box would read "1,5" by the browser's language, and drop what it cannot read.
  if (!schema.enum) return h("input", { ...attributes, type: "text", placeholder: hint ?? schema.default, spellcheck: "false" });
  const choices = schema.default === undefined ? ["", ...schema.enum] : schema.enum;
  return h("select", attributes, choices.map((choice) => h("option", {}, choice)));
}

/** Empty where the option is at the service's default. */
function textOf({ input, unset }) {
  const text = input.type === "checkbox" ? String(input.checked) : input.value.trim();
  return text === unset ? "" : text;
}

export class Form {
  /** `on` has `files(part, files)` and `field(name, text)`. */
  constructor(job, schema, on) {
    Object.assign(this, { job, rows: {}, slots: {}, fields: {} });
    for (const [name, field] of Object.entries(schema.properties)) {
      // A part that may also be typed is a file where the job says so.
      if (name === job.mainPart || field.format === "binary" || job.fileParts.includes(name)) {
        this.slots[name] = new Slot(name, this.titleOf(name), helpOf(field), (files) => on.files(name, files));
        this.rows[name] = this.slots[name].element;
      } else if (!OWN_FIELDS.includes(name)) {
        const input = control(name, field, job.hints[name]);
        this.fields[name] = { input, unset: String(field.default ?? "") };
        input.addEventListener("input", () => on.field(name, textOf(this.fields[name])));
        this.rows[name] = labelled(this.titleOf(name), input);
      }
    }
    this.switches = (job.switches ?? []).map(([name, choice, title]) => {
      const input = h("input", { type: "checkbox", oninput: () => on.field(name, input.checked ? choice : "") });
      return { name, choice, input, row: labelled(title, input) };
    });
    const named = (names) => [...new Set(names)].filter((name) => name in this.rows);
    const [main, ...usual] = named(Object.keys(job.titles));
    this.others = named([...Object.keys(job.otherTitles), ...Object.keys(this.rows)]).filter((name) => !(name in job.titles));
    this.recognised = h("p", { class: "recognised", role: "status" });
    const more = h("div", { class: "more" }, this.others.map((name) => this.rows[name]));
    const toggle = ({ target }) => target.setAttribute("aria-expanded", more.classList.toggle("open"));
    const opener = button("More options", toggle, { class: "quiet", "aria-expanded": "false" });
    const rows = [...usual.map((name) => this.rows[name]), ...this.switches.map(({ row }) => row)];
    this.element = h("div", { class: "fields" }, this.rows[main], this.recognised, rows, opener, more);
  }

  titleOf(name) {
    const words = name.replaceAll("_", " ");
    return this.job.titles[name] ?? this.job.otherTitles[name] ?? words[0].toUpperCase() + words.slice(1);
  }

  /** Whatever differs from its default stays in sight when "More options" is closed. */
  show({ files, fields }) {
    for (const [name, slot] of Object.entries(this.slots)) slot.show(files[name] ?? []);
    for (const [name, field] of Object.entries(this.fields)) {
      const { input, unset } = field;
      const text = fields[name] ?? "";
      if (input.type === "checkbox") input.checked = (text || unset) === "true";
      else if (input.tagName === "SELECT") input.value = text || unset;
      else if (textOf(field) !== text) input.value = text;
    }
    for (const { name, choice, input } of this.switches) input.checked = fields[name] === choice;
    for (const name of this.others) this.rows[name].classList.toggle("changed", name in files || name in fields);
  }

  /** Marks the row that a message of the service starts with, and opens all that it names; with no message, none. */
  blame(message = "") {
    const words = message.match(/\w+/g) ?? [];
    for (const [name, row] of Object.entries(this.rows)) {
      const atFault = message.startsWith(`${name}:`);
      (this.fields[name]?.input ?? row).setAttribute("aria-invalid", atFault);
      row.classList.toggle("named", words.includes(name));
      if (atFault) row.scrollIntoView({ block: "nearest" });
    }
  }

  /** A message of the service, with the form's labels in place of the names of options. */
  inOwnWords(message) {
    for (const [name, choice, title] of this.job.switches ?? []) message = message.replaceAll(`${name}=${choice}`, `“${title}”`);
    return message
      .replace(/,? or use --cohort/, "")
      .replace(/^\w+(?=:)/, (name) => (name in this.rows ? this.titleOf(name) : name))
      .replace(/(?:--)?\b[a-z]\w*[_-][\w-]+/g, (word) => {
        const name = word.replace(/^--/, "").replaceAll("-", "_");
        return name in this.rows ? `“${this.titleOf(name)}”` : word;
      });
  }

  describe(lines) {
    show(this.recognised, lines.filter(Boolean).join("\n"));
  }
}
