// Finds the values in a payload, by the same rules as the broker's history.

const MAX_DEPTH = 32;
const DECIMAL = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;
/** The words that the history takes for true, for false and for a gap. */
const WORD = /^(?:(true|on|online)|(false|off|offline)|null|unavailable|unknown|nan|inf)$/i;

/** @typedef {string | number | boolean | null} Leaf */

/**
 * Each value in a payload, by its path. A payload that is not a JSON object has only the path "".
 *
 * @param {string} text
 * @returns {Map<string, Leaf>}
 */
export function fieldsOf(text) {
  const trimmed = text.trim();
  if (DECIMAL.test(trimmed)) return new Map([["", Number(trimmed)]]);
  try {
    return new Map(leaves(JSON.parse(text), []));
  } catch {
    return new Map([["", trimmed]]);
  }
}

/** A value as a chart shows it. NaN is a gap, and other text has no number. @param {Leaf} leaf */
export function numberOf(leaf) {
  if (typeof leaf === "number") return leaf;
  const word = WORD.exec(String(leaf));
  return word ? (word[1] ? 1 : word[2] ? 0 : NaN) : undefined;
}

/** Reads RFC 3339, or Unix seconds or milliseconds. @param {Leaf | undefined} leaf */
export function timeOf(leaf) {
  if (typeof leaf === "number") return leaf < 1e11 ? leaf * 1000 : leaf;
  return (typeof leaf === "string" && Date.parse(leaf)) || undefined;
}

/** @param {any} value @param {string[]} path @returns {Generator<[string, Leaf]>} */
function* leaves(value, path) {
  if (!(value instanceof Object)) yield [path.join("."), value];
  else if (path.length < MAX_DEPTH) {
    for (const [key, inner] of Object.entries(value)) yield* leaves(inner, [...path, key]);
  }
}
