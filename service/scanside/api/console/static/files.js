// The files of a request: dropped or chosen, as files or as a folder.

import { button, h, note, show } from "./dom.js";
import { bytes, counted } from "./numbers.js";

const byName = new Intl.Collator("en", { numeric: true }).compare;
// What operating systems leave in folders.
const LITTER = /(^|\/)(\.|__MACOSX\/)/;

const tidied = (files) => files.filter(({ name }) => !LITTER.test(name)).sort((a, b) => byName(a.name, b.name));

const isSidecar = ({ name }) => name.toLowerCase().endsWith(".json");

export const sizeOf = (files) => files.reduce((sum, { file }) => sum + file.size, 0);

/** Call it during the drop event: its items are gone afterwards. */
export async function droppedFiles({ items }) {
  const found = [...items]
    .filter((item) => item.kind === "file")
    .map((item) => {
      const entry = item.webkitGetAsEntry();
      const file = item.getAsFile();
      return entry?.isDirectory ? filesUnder(entry) : { file, name: file.name };
    });
  return tidied((await Promise.all(found)).flat());
}

async function filesUnder(entry) {
  if (entry.isFile) return [{ file: await new Promise((...ends) => entry.file(...ends)), name: entry.fullPath.slice(1) }];
  const reader = entry.createReader();
  const entries = [];
  // Entries come a hundred at a time.
  for (let batch; (batch = await new Promise((...ends) => reader.readEntries(...ends))).length; ) entries.push(...batch);
  return (await Promise.all(entries.map(filesUnder))).flat();
}

/** A button that opens the browser's file dialog, and its hidden input. */
export function chooser(text, onFiles, { folder = false, ...attributes } = {}) {
  const input = h("input", { type: "file", hidden: true, multiple: true, webkitdirectory: folder });
  input.addEventListener("change", () => {
    const files = [...input.files].map((file) => ({ file, name: file.webkitRelativePath || file.name }));
    input.value = "";
    onFiles(tidied(files));
  });
  return [button(text, () => input.click(), attributes), input];
}

function described(files) {
  const first = files.find((file) => !isSidecar(file)) ?? files[0];
  const name = files.length > 1 && first.name.includes("/") ? first.name.split("/")[0] : first.name;
  return [
    h("span", { class: "file-name", title: name }, name),
    note(files.length > 1 && `${counted(files.length, "file")}, `, bytes(sizeOf(files))),
  ];
}

/** The row of one part, which takes a drop of its own. */
export class Slot {
  constructor(part, title, help, onChange) {
    Object.assign(this, { title, onChange, files: [] });
    this.chosen = h("div", { class: "chosen" });
    this.remove = button("×", () => this.choose([]), { class: "quiet", "aria-label": `Remove ${title}` });
    const add = chooser("Choose", (files) => this.choose(files), { class: "quiet", "aria-label": `Choose ${title}` });
    this.element = h("div", { class: "slot", title: help, "data-part": part }, h("span", {}, title), add, this.remove, this.chosen);
    this.set([]);
  }

  set(files) {
    this.files = files;
    this.remove.hidden = !files.length;
    show(this.chosen, files.length > 0 && described(files));
  }

  /** Sidecars that come by themselves join the images that are there. */
  choose(files) {
    const images = files.length > 0 && files.every(isSidecar) ? this.files.filter((file) => !isSidecar(file)) : [];
    const replaced = this.files.length > 0 && !images.length;
    this.set([...images, ...files]);
    this.onChange(replaced);
  }
}
