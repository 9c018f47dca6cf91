// Fetches series from the broker's history, as the charts on show ask for them.

import { matches } from "../../motemq.js";
import { apiUrl, get } from "../core/api.js";
import { local, remote } from "../core/clock.js";
import { redraw } from "../core/dom.js";
import { login } from "../core/login.js";
import { MAX_VALUE, seriesKey } from "./readings.js";

/** @import { Paged, Series } from "../core/types.js" */
/** @import { Point } from "../parts/points.js" */
/** @import { Range } from "../parts/range.js" */

/**
 * @typedef {object} Fetched
 * @property {string} version What it was fetched for.
 * @property {number} dueAt When it should be fetched again.
 * @property {Point[]} points They end with the series' last reading, whatever the range.
 * @property {number} step The length of time that a point with a band stands for.
 */

/**
 * @typedef {{time: number, field: string, value?: number | boolean | null, min: number, mean: number | null, max: number}} Row
 * @typedef {(from: number, to: number, step?: number) => Promise<Row[]>} Read
 */

/** The broker sums a range up in this many steps, however many readings it has. */
const STEPS = 300;
/** The readings of so short a time are few enough to fetch as they are. */
const MAX_UNSUMMED_MS = 60_000;
const RETRY_MS = 15_000;
/** A range that ends now is fetched again after this long, or a thirtieth of itself. */
const MIN_REFRESH_MS = 60_000;

export class Stored {
  /** @type {Error | undefined} */
  problem;
  /** @type {Map<string, Fetched>} */
  #series = new Map();
  /** One series is fetched at a time, which leaves the browser's connections free for the poll. */
  #queue = Promise.resolve();
  #closed = false;

  /**
   * What is at hand of a series. It is fetched if it is missing or old.
   *
   * @param {string} topic @param {string} field @param {Range} range
   * @param {number} connections The live readings may have a hole whenever this changes.
   */
  get(topic, field, range, connections) {
    const { from, to, isLive } = range;
    const version = String(isLive ? [to - from, connections] : [from, to, "fixed"]);
    const key = seriesKey(topic, field);
    const entry = this.#series.get(key) ?? { version: "", dueAt: 0, points: [], step: 0 };
    this.#series.set(key, entry);
    if (isRecorded(topic) && (entry.version !== version || entry.dueAt <= Date.now())) {
      Object.assign(entry, { version, dueAt: Infinity });
      this.#queue = this.#queue.then(() => this.#refresh(entry, version, topic, field, range));
    }
    return entry;
  }

  close() {
    this.#closed = true;
  }

  /**
   * @param {Fetched} entry @param {string} version
   * @param {string} topic @param {string} field @param {Range} range
   */
  async #refresh(entry, version, topic, field, range) {
    if (this.#closed || entry.version !== version) return;
    const pause = range.isLive ? Math.max((range.to - range.from) / 30, MIN_REFRESH_MS) : Infinity;
    try {
      const fetched = await fetchSeries(topic, field, range);
      if (entry.version === version) Object.assign(entry, fetched, { dueAt: Date.now() + pause });
      this.problem = undefined;
    } catch (error) {
      entry.dueAt = Date.now() + RETRY_MS;
      this.problem = /** @type {Error} */ (error);
    }
    redraw();
  }
}

/** @param {string} topic */
export const isRecorded = (topic) => login.history?.topics.some((filter) => matches(filter, topic));

/** @param {Range} range @param {string} topic @param {string} [field] */
export function csvUrl({ from, to, isLive }, topic, field) {
  const times = isLive ? { from: `-${to - from}ms` } : { from: remote(from), to: remote(to) };
  return apiUrl("readings", { topic, field, ...times, format: "csv" });
}

/** @param {string} topic @param {string} field @param {Range} range */
async function fetchSeries(topic, field, range) {
  /** @type {Read} */
  const read = async (from, to, step) => {
    /** @type {Row[]} */
    const rows = from <= to ? await get("readings", { topic, field, from, to, step }) : [];
    return rows.filter((row) => row.field === field);
  };
  /** @type {Paged<Series>} */
  const { items } = await get("series", { topic });
  // The last reading comes as it is, however old, since a tile shows its value and age.
  const last = items[0]?.fields.includes(field) && (await findLast(read, items[0].last_at_ms));
  if (!last) return { points: [] };
  const from = Math.max(remote(range.from), 0);
  const to = Math.min(range.isLive ? Infinity : remote(range.to), last.time - 1);
  const step = Math.ceil((range.to - range.from) / STEPS);
  /** @type {Point[]} */
  const points = (await read(from, to, step)).map(({ time, min, mean, max }) => {
    const middle = local(Math.min(Math.max(time + step / 2, from), to));
    return mean === null ? [middle, NaN] : [middle, mean, min, max];
  });
  points.push([local(last.time), Number(last.value ?? NaN)]);
  /** @param {Point} point */
  const fits = ([, value, min = value, max = value]) => !(Math.max(-min, max) > MAX_VALUE);
  return { points: points.filter(fits), step };
}

/**
 * The topic's last message usually has the field. If not, this narrows down where it last was.
 *
 * @param {Read} read @param {number} topicLastAt
 */
async function findLast(read, topicLastAt) {
  const now = remote(Date.now());
  let [from, to] = [0, Math.min(topicLastAt, now)];
  const usual = (await read(to, now)).at(-1);
  while (!usual && to - from > MAX_UNSUMMED_MS) {
    const step = Math.ceil((to - from) / STEPS);
    const latest = (await read(from, to, step)).at(-1);
    if (!latest) return;
    [from, to] = [Math.max(latest.time, from), Math.min(latest.time + step, to)];
  }
  return usual ?? (await read(from, to)).at(-1);
}
