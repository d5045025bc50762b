// A request as multipart/form-data. FormData would open and read every file anew for each request.

import { sizeOf } from "./files.js";

const BOUNDARY = `scanside-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
// Of more than this, a browser may put its copy on disk.
const MOST_HELD_BYTES = 500e6;

/** By a part's list of files, `{sections, firstBytes}`: its share of the body in memory, and a byte of each file. */
const held = new WeakMap();

const section = (disposition, content) => [
  `--${BOUNDARY}\r\nContent-Disposition: form-data; ${disposition}\r\n\r\n`,
  content,
  "\r\n",
];

// Named as a folder's, so that the service knows that their order is only that of their names.
const fileSections = (part, files, contents = files.map(({ file }) => file)) =>
  files.flatMap(({ name }, index) =>
    section(`name="${part}"; filename="files/${name.replace(/["\\\r\n]/g, encodeURIComponent)}"`, contents[index]),
  );

/** Reads the files while the user checks the settings. If that fails, each request reads them itself. */
export function readAhead(part, files) {
  if (sizeOf(files) > MOST_HELD_BYTES || held.has(files)) return;
  const sections = Promise.all(files.map(({ file }) => file.arrayBuffer()))
    .then((contents) => new Blob(fileSections(part, files, contents)))
    .catch(() => null);
  held.set(files, { sections, firstBytes: new Blob(files.map(({ file }) => file.slice(0, 1))) });
}

/** Whether what was read ahead is still what the files hold. A browser refuses to read a file that has changed. */
export async function isCurrent({ parts }) {
  const reads = await Promise.allSettled(Object.values(parts).map((files) => held.get(files)?.firstBytes.arrayBuffer()));
  return reads.every(({ status }) => status === "fulfilled");
}

export async function multipart({ parts, fields }) {
  const sections = Object.entries(fields).map(([name, value]) => section(`name="${name}"`, value));
  for (const [part, files] of Object.entries(parts)) {
    sections.push((await held.get(files)?.sections) ?? fileSections(part, files));
  }
  return new Blob([...sections.flat(), `--${BOUNDARY}--\r\n`], { type: `multipart/form-data; boundary=${BOUNDARY}` });
}
