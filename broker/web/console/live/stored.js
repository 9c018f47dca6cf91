// Fills the Live page's charts from the broker's history.

import { matches } from "../../motemq.js";
import { apiUrl, get } from "../core/api.js";
import { local } from "../core/clock.js";
import { MAX_FIELDS, MAX_TOPICS } from "./readings.js";

/** @import { Paged, Series, Status } from "../core/types.js" */
/** @import { Point } from "../parts/chart.js" */
/** @import { Readings } from "./readings.js" */

const MAX_SERIES = 60;
/** The broker sums a span up in this many steps, however many readings it has. */
const STEPS = 300;
const RETRY_MS = 15_000;

export class Stored {
  #wanted = "";
  #dueAt = Infinity;
  #round = 0;

  /** @param {Readings} readings */
  constructor(readings) {
    this.readings = readings;
  }

  /**
   * Starts to fetch if the view has changed. The poll does not wait for that.
   *
   * @param {Status} status @param {string[]} filters @param {string[]} hidden @param {number} span
   */
  update(status, filters, hidden, span) {
    const wanted = JSON.stringify([filters, hidden, span]);
    if (!status.history || (wanted === this.#wanted && Date.now() < this.#dueAt)) return;
    [this.#wanted, this.#dueAt] = [wanted, Infinity];
    const round = ++this.#round;
    this.#fill(round, status, filters, hidden, span).catch(() => {
      if (round === this.#round) this.#dueAt = Date.now() + RETRY_MS;
    });
  }

  close() {
    this.#round++;
  }

  /**
   * @param {number} round @param {Status} status
   * @param {string[]} filters @param {string[]} hidden @param {number} span
   */
  async #fill(round, status, filters, hidden, span) {
    const { readings } = this;
    const now = status.time_ms;
    const limit = Math.floor(MAX_TOPICS / filters.length);
    /** @type {Paged<Series>[]} */
    const pages = await Promise.all(filters.map((topic) => get("series", { topic, limit })));
    const all = pages
      .flatMap((page) => page.items)
      .filter(({ topic }) => isRecorded(status, topic))
      .flatMap((it) => it.fields.slice(0, MAX_FIELDS).map((field) => ({ ...it, field })))
      .filter(({ topic, field }) => !hidden.includes(`${topic}#${field}`));
    if (round !== this.#round) return;
    readings.overflowed ||= all.length > MAX_SERIES || pages.some((page) => page.next);

    for (const { topic, field, last_at_ms } of all.slice(0, MAX_SERIES)) {
      // The last reading comes as it is, however old, since the card shows its value and age.
      const [from, last] = [now - span, Math.min(last_at_ms, now)];
      const answers = await Promise.all([
        from < last
          ? get("readings", { topic, field, from, to: last - 1, step: span / STEPS })
          : [],
        get("readings", { topic, field, from: last, to: now }),
      ]);
      if (round !== this.#round) return;
      /** @type {Point[]} */
      const points = [];
      for (const row of answers.flat().filter((row) => row.field === field)) {
        const { value = null, min = value, max = value } = row;
        // The end that is nearer to the line comes first, so that a slope has no teeth.
        const ends = (points.at(-1)?.[1] ?? min) > row.mean ? [max, min] : [min, max];
        for (const end of new Set(ends)) points.push([local(row.time), Number(end ?? NaN)]);
      }
      readings.restore(topic, field, points, local(now - status.uptime_ms), local(now));
    }
  }
}

/** @param {Status} status @param {string} topic */
export const isRecorded = ({ history }, topic) => history?.topics.some((f) => matches(f, topic));

/** @param {string} span @param {string} topic @param {string} [field] */
export const csvUrl = (span, topic, field) =>
  apiUrl("readings", { topic, field, from: `-${span}`, format: "csv" });
