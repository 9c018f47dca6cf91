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
/** The history keeps one reading of an interval, so a live one this close to it is no news. */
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
    const end = stored.last;
    /** A crash costs the history its newest readings, which a retained message may still have. */
    const isNews = (/** @type {Point} */ point) =>
      !end ||
      (readings.arrivalOf(point) > stored.at && point[0] !== end[0]) ||
      (point[0] > end[0] && (point[0] > end[0] + SAME_READING_MS || !Object.is(point[1], end[1])));
    const live = readings.topics.get(topic)?.fields.get(field)?.filter(isNews) ?? [];
    const all = [...stored.points, ...live].sort((a, b) => a[0] - b[0]);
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
