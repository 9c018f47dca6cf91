// Gives a page its readings: the stored ones, and then those that arrive while it is open.

import { redraw } from "../core/dom.js";
import { notice } from "../parts/basics.js";
import { withGaps } from "../parts/points.js";
import { explain } from "../parts/toast.js";
import { Feed } from "./feed.js";
import { Readings } from "./readings.js";
import { Stored } from "./stored.js";

/** @import { Point } from "../parts/points.js" */
/** @import { Range } from "../parts/range.js" */

const REDRAW_MS = 500;
/** The two times of one reading, from the history and as it arrived, can differ by this much. */
const SAME_READING_MS = 1000;

/** The readings outlive the pages, so that visiting another loses none. */
export const readings = new Readings();

export class Source {
  #stored = new Stored();
  #timer = setInterval(redraw, REDRAW_MS);

  /** @param {number} maxTopics */
  constructor(maxTopics) {
    this.feed = new Feed(readings, maxTopics);
  }

  /**
   * A series' points up to the end of a range, and its last reading whatever the range.
   *
   * @param {string} topic @param {string} field @param {Range} range
   * @returns {{points: Point[], last?: Point}}
   */
  series(topic, field, range) {
    const stored = this.#stored.get(topic, field, range, this.feed.connections);
    const seen = readings.topics.get(topic)?.fields.get(field) ?? [];
    // A line from before the range would pass over stored readings that were not fetched.
    const start = Math.min(range.from, stored.points.at(-1)?.[0] ?? -Infinity);
    const live = seen.filter(([time]) => time >= start);
    const all = [...unseen(stored.points, stored.step, live), ...live].sort((a, b) => a[0] - b[0]);
    const points = range.isLive ? all : all.filter(([time]) => time <= range.to);
    return { points: withGaps(points), last: all.at(-1) };
  }

  /** Says why the charts may lack something. */
  warnings() {
    const { problem } = this.#stored;
    return [
      this.feed.problem && notice("warn", explain(this.feed.problem)),
      problem && notice("warn", "The charts lack their stored readings. ", explain(problem)),
    ];
  }

  close() {
    clearInterval(this.#timer);
    this.feed.close();
    this.#stored.close();
  }
}

/**
 * The stored points that add something to the live ones, which are finer.
 *
 * @param {Point[]} stored @param {number} step @param {Point[]} live
 */
function unseen(stored, step, live) {
  let start = 0;
  return stored.filter((point) => {
    const [time, value, min = value, max = value] = point;
    const reach = SAME_READING_MS + (point.length > 2 || Number.isNaN(value) ? step / 2 : 0);
    while (live[start]?.[0] < time - SAME_READING_MS - step / 2) start++;
    const near = [];
    for (let i = start; live[i]?.[0] <= time + reach; i++) {
      if (live[i][0] >= time - reach) near.push(live[i][1]);
    }
    if (Number.isNaN(value)) return !near.includes(NaN);
    return !(near.some((seen) => seen <= min) && near.some((seen) => seen >= max));
  });
}
