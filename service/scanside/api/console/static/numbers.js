// How numbers are printed, whatever the browser's language: a comma is never a decimal mark.

export const count = (value) => value.toLocaleString("en-US");

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Four significant digits; a dash for no value. */
export function number(value) {
  if (!Number.isFinite(value)) return value === Infinity ? "∞" : "–";
  const size = Math.abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-4)) return value.toExponential(3);
  return size >= 1e4 ? count(Math.round(value)) : String(Number(value.toPrecision(4)));
}

export const numbers = (values) => (values ? values.map(number).join(", ") : "–");

export const ratio = (value) => value.toFixed(3);

export const bytes = (size) => (size < 1e6 ? `${Math.ceil(size / 1e3)} kB` : `${(size / 1e6).toFixed(1)} MB`);

/** The value rounded up to one or two digits, for the end of a scale. */
export function roundedUp(value) {
  const step = 10 ** Math.floor(Math.log10(value / 2));
  return Number((step * Math.ceil(value / step)).toPrecision(3));
}
