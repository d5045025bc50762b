// Builds elements. Strings become text nodes and are never parsed, so nobody's text can turn into markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return show(element, children);
}

/** Replaces the element's children. Lists are flattened, and null and false are left out. */
export function show(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const button = (text, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, text);

export const note = (...text) => h("p", { class: "note" }, text);

export const labelled = (text, control) => h("label", {}, control.type === "checkbox" ? [control, text] : [text, control]);

/** `choices` are `[value, text]`. */
export const select = (choices, attributes = {}) =>
  h("select", attributes, choices.map(([value, text]) => h("option", { value }, text)));

export const card = (title, ...content) => h("section", { class: "card", "aria-label": title }, h("h2", {}, title), content);

/** The first cell of each row is its heading. */
export const table = (header, rows) =>
  h(
    "table",
    {},
    header && h("thead", {}, h("tr", {}, header.map((cell) => h("th", { scope: "col" }, cell)))),
    h(
      "tbody",
      {},
      rows.map(([first, ...rest]) =>
        h("tr", {}, h("th", { scope: "row" }, first), rest.map((cell) => h("td", {}, cell))),
      ),
    ),
  );
