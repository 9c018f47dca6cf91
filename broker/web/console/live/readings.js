// What the Live page has seen: each topic's last message, and the numbers in its messages.

import { downsample } from "../parts/chart.js";

/** @import { Payload } from "../core/types.js" */
/** @import { Point } from "../parts/chart.js" */

/**
 * @typedef {object} Reading
 * @property {string} topic
 * @property {number} at By the browser's clock.
 * @property {Payload} content
 */
/**
 * @typedef {object} Watched
 * @property {Reading} last
 * @property {Map<string, Point[]>} fields A bare number's field is "".
 * @property {number} [storedAt] What arrived until then has come from the history.
 */

/** With these limits, a screen that is left on for months takes a few megabytes. */
export const MAX_TOPICS = 48;
export const MAX_FIELDS = 16;
const MAX_DEPTH = 32;
const MAX_POINTS = 3000;
const MAX_AGE_MS = 90 * 24 * 3600_000;
const MAX_RECENT = 12;
/** Anything larger could overflow a chart's arithmetic. */
const MAX_VALUE = 1e100;

const DECIMAL = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;
/** The words that the history takes for true, for false and for a gap. */
export const WORD = /^(?:(true|on|online)|(false|off|offline)|null|unavailable|unknown|nan)$/i;

export class Readings {
  /** @type {Map<string, Watched>} */
  topics = new Map();
  /** The latest first. @type {Reading[]} */
  recent = [];
  /** Whether a topic was left out for lack of room. */
  overflowed = false;

  /**
   * @param {Reading} reading
   * @param {boolean} isFresh False for a topic's last value, which may have been seen before.
   * @param {number} [takenAt]
   */
  add(reading, isFresh, takenAt) {
    const known = this.topics.get(reading.topic);
    if (known && !isFresh && reading.at <= known.last.at) {
      // The API gives only a payload's start, and a retained message then gives all of it.
      const completes = known.last.content.truncated && !reading.content.truncated;
      if (!completes) return;
    }
    if (!known && this.topics.size >= MAX_TOPICS) {
      this.overflowed = true;
      return;
    }
    const at = Math.max(reading.at, known?.last.at ?? -Infinity);
    /** @type {Watched["fields"]} */
    const fields = known?.fields ?? new Map();
    this.topics.set(reading.topic, { ...known, last: { ...reading, at }, fields });
    this.recent = [reading, ...this.recent].sort((a, b) => b.at - a.at).slice(0, MAX_RECENT);
    if (reading.content.truncated || (!isFresh && at <= (known?.storedAt ?? 0))) return;

    for (const [path, value] of numbers(reading.content.payload ?? "")) {
      // A gap in an object is a gap in its members.
      const within = (/** @type {string} */ field) => !path || `${field}.`.startsWith(`${path}.`);
      for (const field of Number.isNaN(value) ? [...fields.keys()].filter(within) : [path]) {
        const points = fields.get(field) ?? (fields.size < MAX_FIELDS ? [] : undefined);
        if (!points || Math.abs(value) > MAX_VALUE) continue;
        const before = points.findLastIndex(([time]) => time <= (takenAt ?? at));
        const isResent = Number(takenAt !== undefined && points[before]?.[0] === takenAt);
        points.splice(before + 1 - isResent, isResent, [takenAt ?? at, value]);
        fields.set(field, points.length > MAX_POINTS ? compact(points, at) : points);
      }
    }
  }

  /**
   * Replaces a chart's points, up to the time `storedAt`, with those of the history.
   *
   * @param {string} topic @param {string} field @param {Point[]} stored
   * @param {number} startedAt When the broker started. @param {number} storedAt
   */
  restore(topic, field, stored, startedAt, storedAt) {
    const points = stored.filter(([, value]) => !(Math.abs(value) > MAX_VALUE));
    const end = points.at(-1);
    if (!end) return;
    if (!this.topics.has(topic) && this.topics.size >= MAX_TOPICS) {
      this.overflowed = true;
      return;
    }
    const none = { topic, at: 0, content: { size: 0, truncated: false } };
    const { last = none, fields = new Map() } = this.topics.get(topic) ?? {};
    if (!fields.has(field) && fields.size >= MAX_FIELDS) return;
    for (const [time, value] of fields.get(field) ?? []) {
      // A crash costs the history its newest readings, which a retained message may still have.
      const wasLost = time > end[0] && time < startedAt && !Object.is(value, end[1]);
      if (time > storedAt || wasLost) points.push([time, value]);
    }
    this.topics.set(topic, { last, fields: fields.set(field, points), storedAt });
  }

  /** @param {(topic: string) => boolean} wanted */
  keep(wanted) {
    for (const topic of this.topics.keys()) if (!wanted(topic)) this.topics.delete(topic);
    this.recent = this.recent.filter(({ topic }) => wanted(topic));
    this.overflowed = false;
  }
}

/**
 * The payload if it is a number or a word, or else those in its JSON, by their paths.
 *
 * @param {string} text
 * @returns {Iterable<[string, number]>}
 */
function numbers(text) {
  if (DECIMAL.test(text.trim())) return [["", Number(text)]];
  if (WORD.test(text.trim())) return numbersIn(text.trim(), []);
  try {
    return numbersIn(JSON.parse(text), []);
  } catch {
    return [];
  }
}

/** @param {unknown} value @param {string[]} path @returns {Generator<[string, number]>} */
function* numbersIn(value, path) {
  if (typeof value === "number") yield [path.join("."), value];
  const word = !(value instanceof Object) && WORD.exec(String(value));
  if (word) yield [path.join("."), word[1] ? 1 : word[2] ? 0 : NaN];
  if (typeof value !== "object" || !value || path.length === MAX_DEPTH) return;
  for (const [key, inner] of Object.entries(value)) yield* numbersIn(inner, [...path, key]);
}

/** Leaves under 2,800 points: the older they are, the fewer. @param {Point[]} points @param {number} now */
function compact(points, now) {
  const recent = points.filter(([time]) => now - time <= MAX_AGE_MS);
  return downsample(recent, (time) => time + Math.max((now - time) / 60, 100));
}
