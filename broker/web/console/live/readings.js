// What this tab has seen: each topic's last message, and the numbers in its messages.

import { local } from "../core/clock.js";
import { login } from "../core/login.js";
import { downsample } from "../parts/points.js";
import { fieldsOf, numberOf, timeOf } from "./fields.js";

/** @import { Payload } from "../core/types.js" */
/** @import { Point } from "../parts/points.js" */
/** @import { Leaf } from "./fields.js" */

/**
 * @typedef {object} Reading
 * @property {string} topic
 * @property {number} at When it arrived, by the browser's clock.
 * @property {Payload} content
 */
/**
 * @typedef {object} Watched
 * @property {Reading} last
 * @property {Map<string, {leaf: Leaf, at: number}>} latest Each field's last value, also if it is text.
 * @property {Map<string, Point[]>} fields A bare number's field is "".
 */

/** With these limits, a screen that is left on for months takes some megabytes. */
export const MAX_FIELDS = 16;
const MAX_POINTS = 3000;
const MAX_AGE_MS = 90 * 24 * 3600_000;
/** Beyond this many topics, those that are no longer on show are forgotten. */
const MAX_KEPT = 96;
const MAX_RECENT = 12;
/** Anything larger could overflow a chart's arithmetic. */
export const MAX_VALUE = 1e100;

export class Readings {
  /** @type {Map<string, Watched>} */
  topics = new Map();
  /** The latest first. @type {Reading[]} */
  recent = [];
  /** The series that are followed however many fields their topic has. @type {Set<string>} */
  pinned = new Set();

  /**
   * @param {Reading} reading
   * @param {boolean} isFresh False for a topic's last value, which may have been seen before.
   * @param {number} [takenAt] By the broker's clock.
   */
  add(reading, isFresh, takenAt) {
    const { topic, content } = reading;
    const known = this.topics.get(topic);
    if (known && !isFresh && reading.at <= known.last.at) {
      // A list gives only a payload's start, and all of it may follow.
      if (!known.last.content.truncated || content.truncated) return;
    }
    const at = Math.max(reading.at, known?.last.at ?? -Infinity);
    const watched = known ?? { last: reading, latest: new Map(), fields: new Map() };
    watched.last = { ...reading, at };
    this.topics.set(topic, watched);
    this.recent = [reading, ...this.recent].sort((a, b) => b.at - a.at).slice(0, MAX_RECENT);
    if (content.truncated || !content.payload) return;

    const leaves = fieldsOf(content.payload);
    const timeField = login.history?.time_field;
    const claimed = takenAt ?? (timeField ? timeOf(leaves.get(timeField)) : undefined);
    if (timeField) leaves.delete(timeField);
    // As in the history, a time before 2001 or over a day ahead is from a clock that is wrong.
    const isTimed = claimed && claimed >= 1e12 && local(claimed) <= Date.now() + 86_400_000;
    for (const [path, leaf] of leaves) {
      // A gap in an object is a gap in its members.
      const within = (/** @type {string} */ field) => !path || `${field}.`.startsWith(`${path}.`);
      const members = Number.isNaN(numberOf(leaf)) ? [...watched.latest.keys()].filter(within) : [];
      for (const field of new Set([path, ...members])) {
        this.#note(watched, field, leaf, isTimed ? local(claimed) : undefined);
      }
    }
  }

  /** Makes room. Other topics stay while there is room, so that their charts do. @param {Set<string>} shown */
  keep(shown) {
    for (const topic of this.topics.keys()) {
      if (this.topics.size > MAX_KEPT && !shown.has(topic)) this.topics.delete(topic);
    }
    this.recent = this.recent.filter(({ topic }) => shown.has(topic));
  }

  /** @param {Watched} watched @param {string} field @param {Leaf} leaf @param {number} [takenAt] */
  #note({ last, latest, fields }, field, leaf, takenAt) {
    const [time, value] = [takenAt ?? last.at, numberOf(leaf)];
    const isPinned = this.pinned.has(seriesKey(last.topic, field));
    const previous = latest.get(field);
    if (previous ? previous.at <= time : isPinned || latest.size < 4 * MAX_FIELDS) {
      latest.set(field, { leaf, at: time });
    }
    const isNew = !fields.has(field);
    if (value === undefined || Math.abs(value) > MAX_VALUE) return;
    if (isNew && (Number.isNaN(value) || !(isPinned || fields.size < MAX_FIELDS))) return;
    const points = fields.get(field) ?? [];
    const before = points.findLastIndex(([other]) => other <= time);
    const isResent = Number(takenAt !== undefined && points[before]?.[0] === takenAt);
    points.splice(before + 1 - isResent, isResent, [time, value]);
    fields.set(field, points.length > MAX_POINTS ? compact(points, last.at) : points);
  }
}

/** No topic holds a `#`, so it can join the two. @param {string} topic @param {string} field */
export const seriesKey = (topic, field) => `${topic}#${field}`;

/** Leaves under 2,800 points: the older they are, the fewer. @param {Point[]} points @param {number} now */
function compact(points, now) {
  const recent = points.filter(([time]) => now - time <= MAX_AGE_MS);
  return downsample(recent, (time) => time + Math.max((now - time) / 60, 100));
}
