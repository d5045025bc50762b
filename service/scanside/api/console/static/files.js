// The files of a request: dropped or chosen, as files or as a folder.

import { button, h, note, show } from "./dom.js";
import { bytes, counted } from "./numbers.js";

const byName = new Intl.Collator("en", { numeric: true }).compare;
// What operating systems leave in folders.
const LITTER = /(^|\/)(\.|__MACOSX\/)/;

const tidied = (files) => files.filter(({ name }) => !LITTER.test(name)).sort((a, b) => byName(a.name, b.name));

export const isSidecar = ({ name }) => name.toLowerCase().endsWith(".json");

export const sizeOf = (files) => files.reduce((sum, { file }) => sum + file.size, 0);

/**
 * Files by part. `patterns` are the words by which a file names its part, as in `s01_mask.nii.gz`.
 * A folder goes to the service whole.
 */
export function sortedIntoParts(files, mainPart, patterns) {
  const parts = {};
  for (const entry of files) {
    const [, stem] = entry.name.match(/^([^/]*?)(\.seg)?\.(nii|nii\.gz|np[yz]|mat|nrrd|nhdr|mh[ad]|z?raw|txt|[ct]sv)$/i) ?? [];
    const names = ([, words]) => new RegExp(`^(${words})([-_. ]|$)|[-_. ](${words})$`, "i").test(stem);
    const isSegmentation = /^[^/]*\.seg\.nrrd$/i.test(entry.name) && "labels" in patterns;
    const [named = mainPart] = (stem && Object.entries(patterns).find(names)) || [];
    const isTable = /\.(txt|[ct]sv)$/i.test(entry.name);
    const part = isSegmentation ? "labels" : named === "labels" && isTable ? "label_names" : named;
    (parts[part] ??= []).push(entry);
  }
  return parts;
}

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
  constructor(part, title, help, onFiles) {
    this.chosen = h("div", { class: "chosen" });
    this.remove = button("×", () => onFiles([]), { class: "quiet", "aria-label": `Remove ${title}` });
    const add = chooser("Choose", (files) => files.length && onFiles(files), { class: "quiet", "aria-label": `Choose ${title}` });
    this.element = h("div", { class: "slot", title: help, "data-part": part }, h("span", {}, title), add, this.remove, this.chosen);
  }

  show(files) {
    this.remove.hidden = !files.length;
    if (files !== this.files) show(this.chosen, files.length > 0 && described(files));
    this.files = files;
  }
}
