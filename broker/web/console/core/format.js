// Formats numbers, times and untrusted text for display.

const whole = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });
const rough = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const exact = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 15 });
const compact = new Intl.NumberFormat(undefined, {
  notation: "compact",
  maximumSignificantDigits: 4,
});
const seconds = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const days = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const dated = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const minutes = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});

/** @param {number} n */
export const count = (n) => whole.format(n);

/** @param {number} n @param {string} one @param {string} [many] */
export const counted = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

/** @param {number} n */
export const rate = (n) => (n >= 100 ? count(n) : rough.format(Math.round(n * 100) / 100));

/** A measured value, of any magnitude. @param {number} n */
export function reading(n) {
  const size = Math.abs(n);
  const isExtreme = size >= 1e15 || (size && size < 1e-6);
  return isExtreme ? Number(n.toPrecision(15)).toExponential() : exact.format(n);
}

/** Labels for a chart's axis, which are short if that leaves them exact. @param {number[]} values */
export function axisLabels(values) {
  const tidy = values.map((n) => Number(n.toPrecision(13)));
  const isRound = tidy.every((n) => Number(n.toPrecision(4)) === n && Math.abs(n) < 1e15);
  return tidy.map(isRound && tidy.some((n) => Math.abs(n) >= 1e5) ? compact.format : reading);
}

/** @param {number} n */
export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  return `${power ? rough.format(n / 1024 ** power) : count(n)} ${units[power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  const s = Math.floor(Math.max(ms, 0) / 1000);
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min`;
  if (s < 172_800) return `${Math.floor(s / 3600)} h ${Math.floor(s / 60) % 60} min`;
  const hours = s < 7 * 86_400 && Math.floor(s / 3600) % 24;
  return `${count(Math.floor(s / 86_400))} days${hours ? ` ${hours} h` : ""}`;
}

/** How far a time is from now. @param {number} ms */
export function relative(ms) {
  const age = Date.now() - ms;
  if (Math.abs(age) < 2000) return "now";
  return age > 0 ? `${duration(age)} ago` : `in ${duration(-age)}`;
}

/** @param {number} ms */
export const timeOfDay = (ms) => seconds.format(ms);

/** @param {number} ms */
export const day = (ms) => days.format(ms);

/** @param {number} ms */
export const dayAndMinute = (ms) => minutes.format(ms);

/** A publisher may schedule for a time beyond any `Date`. @param {number} ms */
export const dateAndTime = (ms) => (Math.abs(ms) <= 8.64e15 ? dated.format(ms) : "never");

/** Turns one of the broker's lowercase reasons into a sentence. @param {string} text */
export const sentence = (text) => text.replace(/^\w/, (c) => c.toUpperCase()).replace(/\.?$/, ".");

/**
 * Shows the characters that would be invisible, or would reorder the text around them.
 *
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu, (character) => {
    const code = character.charCodeAt(0);
    if (code < 0x20) return String.fromCharCode(0x2400 + code);
    return `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

/** @param {Iterable<number>} data */
export const hex = (data) => Array.from(data, (b) => b.toString(16).padStart(2, "0")).join(" ");
