// Fills the Live page's readings, at a cost to the broker that stays small whatever is picked.
//
// While the picked filters carry little, it subscribes to them and sees every message. Otherwise it
// subscribes to the slower of the topics on show, and samples the rest from the API's last values.

import { connect, matches } from "../../motemq.js";
import { apiUrl, get } from "../core/api.js";
import { local } from "../core/clock.js";
import { MAX_TOPICS, Readings } from "./readings.js";

/** @import { Message, Subscription } from "../../motemq.js" */
/** @import { Paged, Topic } from "../core/types.js" */

/** The most to subscribe to, in messages a second. Each kilobyte counts as one more message. */
const MAX_LOAD = 200;
/** Above this load the feed unsubscribes at once, since the broker's rates lag behind a burst. */
const BURST_LOAD = 5 * MAX_LOAD;
const BURST_PAUSE_MS = 15_000;
const IN_TRANSIT_MS = 3000;
/** A longer payload is not searched for numbers. */
const MAX_TEXT = 64 * 1024;

/** The readings outlive the page, so that visiting another page loses no history. */
export const readings = new Readings();

export class Feed {
  /** How many topics the filters match. */
  matching = 0;
  /** @type {Set<string>} */
  sampled = new Set();
  /** @type {Error | undefined} */
  problem;
  #client = this.#connect();
  /** @type {Map<string, Promise<Subscription | void>>} */
  #subscriptions = new Map();
  /** @type {string[]} */
  #filters = [];
  #lastId = "";
  #second = 0;
  #load = 0;
  #pausedUntil = 0;
  #closed = false;

  get isConnected() {
    return this.#client.state === "connected";
  }

  /** Fetches last values, and decides afresh what to subscribe to. @param {string[]} filters */
  async update(filters) {
    if (String(filters) !== String(this.#filters)) {
      [this.#filters, this.#pausedUntil, this.problem] = [filters, 0, undefined];
      readings.keep((topic) => this.#wants(topic));
    }
    const limit = Math.max(Math.floor(MAX_TOPICS / filters.length), 1);
    /** @type {Paged<Topic>[]} */
    const pages = await Promise.all(filters.map((filter) => get("topics", { filter, limit })));
    if (this.#closed) return;
    // The broker closes the socket when its login ends. The calls above succeeded, so there is a
    // valid login to reconnect with.
    if (this.#client.state === "closed") {
      this.#subscriptions.clear();
      this.#client = this.#connect();
    }

    const topics = pages.flatMap((page) => page.items).sort((a, b) => load(a) - load(b));
    const whole = pages.every((page) => page.next === undefined);
    this.matching = pages.reduce((sum, page) => sum + (page.total ?? 0), 0);
    let budget = Date.now() < this.#pausedUntil ? -1 : MAX_LOAD;
    const affordable = topics.filter((topic) => (budget -= load(topic)) >= 0);
    this.sampled = new Set(topics.slice(affordable.length).map(({ topic }) => topic));

    for (const last of topics) {
      const at = local(last.received_at_ms);
      // A subscription is about to bring the same message, which should not be plotted twice.
      if (Date.now() - at < IN_TRANSIT_MS && this.#covers(last.topic)) continue;
      readings.add({ topic: last.topic, at, content: last }, false);
    }
    this.#subscribeTo(whole && budget >= 0 ? filters : affordable.map(({ topic }) => topic));
  }

  close() {
    this.#closed = true;
    this.#client.close();
  }

  #connect() {
    return connect(apiUrl("socket"));
  }

  /** @param {string[]} filters */
  #subscribeTo(filters) {
    const report = (/** @type {unknown} */ error) => {
      if (this.#client.state !== "closed" && error instanceof Error) this.problem = error;
    };
    for (const filter of filters) {
      if (this.#subscriptions.has(filter)) continue;
      const handler = (/** @type {Message} */ message) => this.#receive(message);
      this.#subscriptions.set(filter, this.#client.subscribe(filter, handler).catch(report));
    }
    for (const [filter, subscribing] of this.#subscriptions) {
      if (filters.includes(filter)) continue;
      subscribing
        .then((subscription) => {
          if (this.#subscriptions.get(filter) !== subscribing) return;
          this.#subscriptions.delete(filter);
          return subscription?.unsubscribe();
        })
        .catch(report);
    }
  }

  /** @param {Message} message */
  #receive(message) {
    const { topic, text, id, receivedAt, takenAt, retained } = message;
    // Overlapping filters each hand over the same message, one after the other.
    if (id === this.#lastId || !this.#wants(topic)) return;
    this.#lastId = id;

    const { bytes } = message;
    const now = Date.now();
    if (now - this.#second >= 1000) [this.#second, this.#load] = [now, 0];
    this.#load += 1 + bytes.length / 1024;
    if (this.#load > BURST_LOAD && now >= this.#pausedUntil) {
      this.#pausedUntil = now + BURST_PAUSE_MS;
      this.#subscribeTo([]);
    }

    const start = text === undefined ? bytes.subarray(0, 96) : [];
    const content = {
      size: bytes.length,
      payload: text?.slice(0, MAX_TEXT),
      payload_base64: btoa(String.fromCharCode(...start)),
      truncated: text === undefined ? start.length < bytes.length : text.length > MAX_TEXT,
    };
    const at = receivedAt ? local(receivedAt) : now;
    // As in the history, a time before 2001 or over a day ahead is from a clock that is wrong.
    const isTimed = takenAt && takenAt >= 1e12 && local(takenAt) <= now + 86_400_000;
    readings.add({ topic, at, content }, !retained, isTimed ? local(takenAt) : undefined);
  }

  /** @param {string} topic */
  #wants(topic) {
    return this.#filters.some((filter) => matches(filter, topic));
  }

  /** @param {string} topic */
  #covers(topic) {
    return this.isConnected && [...this.#subscriptions.keys()].some((f) => matches(f, topic));
  }
}

/** @param {Topic} topic */
const load = ({ rate, size }) => rate * (1 + size / 1024);
