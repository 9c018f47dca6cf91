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
/** @typedef {{last: Reading, fields: Map<string, Point[]>}} Watched A bare number's field is "". */

/** With these limits, a screen that is left on for months takes a few megabytes. */
export const MAX_TOPICS = 48;
const MAX_FIELDS = 16;
const MAX_DEPTH = 4;
const MAX_POINTS = 3000;
const MAX_AGE_MS = 24 * 3600_000;
const MAX_RECENT = 12;
/** Anything larger could overflow a chart's arithmetic. */
const MAX_VALUE = 1e100;

const DECIMAL = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;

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
   */
  add(reading, isFresh) {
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
    const fields = known?.fields ?? new Map();
    this.topics.set(reading.topic, { last: { ...reading, at }, fields });
    this.recent = [reading, ...this.recent].sort((a, b) => b.at - a.at).slice(0, MAX_RECENT);
    if (reading.content.truncated) return;

    for (const [field, value] of numbers(reading.content.payload ?? "")) {
      const points = fields.get(field) ?? (fields.size < MAX_FIELDS ? [] : undefined);
      if (!points || Math.abs(value) > MAX_VALUE) continue;
      points.push([at, value]);
      fields.set(field, points.length > MAX_POINTS ? compact(points, at) : points);
    }
  }

  /** @param {(topic: string) => boolean} wanted */
  keep(wanted) {
    for (const topic of this.topics.keys()) if (!wanted(topic)) this.topics.delete(topic);
    this.recent = this.recent.filter(({ topic }) => wanted(topic));
    this.overflowed = false;
  }
}

/**
 * The payload if it is a number, or else the numbers in its JSON, by their paths.
 *
 * @param {string} text
 * @returns {Iterable<[string, number]>}
 */
function numbers(text) {
  if (DECIMAL.test(text.trim())) return [["", Number(text)]];
  try {
    return numbersIn(JSON.parse(text), []);
  } catch {
    return [];
  }
}

/** @param {unknown} value @param {string[]} path @returns {Generator<[string, number]>} */
function* numbersIn(value, path) {
  if (typeof value === "number") yield [path.join("."), value];
  if (typeof value !== "object" || !value || path.length === MAX_DEPTH) return;
  for (const [key, inner] of Object.entries(value)) yield* numbersIn(inner, [...path, key]);
}

/** Leaves under 2,500 points: the older they are, the fewer. @param {Point[]} points @param {number} now */
function compact(points, now) {
  const recent = points.filter(([time]) => now - time <= MAX_AGE_MS);
  return downsample(recent, (time) => time + Math.max((now - time) / 120, 100));
}
