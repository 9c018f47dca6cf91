// Follows some topics, at a cost to the broker that stays small whatever is picked.
//
// While the picked filters carry little, it subscribes to them and sees every message. Otherwise it
// subscribes to the slower of the topics on show, and samples the rest from the API's last values.

import { connect, matches } from "../../motemq.js";
import { apiUrl, get } from "../core/api.js";
import { local } from "../core/clock.js";

/** @import { Message, Subscription } from "../../motemq.js" */
/** @import { Paged, Topic } from "../core/types.js" */
/** @import { Readings } from "./readings.js" */

/** The most to subscribe to, in messages a second. Each kilobyte counts as one more message. */
const MAX_LOAD = 200;
/** Above this load the feed unsubscribes at once, since the broker's rates lag behind a burst. */
const BURST_LOAD = 5 * MAX_LOAD;
const BURST_PAUSE_MS = 15_000;
const IN_TRANSIT_MS = 3000;
const JITTER_MS = 5;
/** A longer payload is not searched for numbers. */
const MAX_TEXT = 64 * 1024;

/** The broker does not keep a longer last value whole. */
const MAX_LAST_VALUE = 16 * 1024;
/** How many single topics one request asks for, and how long that may make its URL. */
const BATCH = 100;
const BATCH_LENGTH = 4000;

export class Feed {
  /** The topics that it follows. @type {Set<string>} */
  topics = new Set();
  /** How many topics the filters match, which may be more. */
  matching = 0;
  /** @type {Set<string>} */
  sampled = new Set();
  /** @type {Error | undefined} */
  problem;
  /** How often it has connected. It may have missed messages before each time. */
  connections = 0;
  #readings;
  #maxTopics;
  #client = this.#connect();
  /** @type {Map<string, Promise<Subscription | void>>} */
  #subscriptions = new Map();
  /** @type {string[]} */
  #filters = [];
  #second = 0;
  #load = 0;
  #pausedUntil = 0;
  #closed = false;

  /** @param {Readings} readings @param {number} maxTopics */
  constructor(readings, maxTopics) {
    this.#readings = readings;
    this.#maxTopics = maxTopics;
  }

  /** Fetches last values, and decides afresh what to subscribe to. @param {string[]} filters */
  async update(filters) {
    if (String(filters) !== String(this.#filters)) {
      [this.#filters, this.#pausedUntil, this.problem] = [filters, 0, undefined];
    }
    const pages = await Promise.all(this.#queries().map((query) => get("topics", query)));
    if (this.#closed) return;
    // The broker closes the socket when its login ends or loses a right. The poll has just
    // succeeded, so there is a valid login to reconnect with.
    if (this.#client.state === "closed") {
      this.#subscriptions.clear();
      this.#client = this.#connect();
    }

    const found = interleave(pages);
    const isPartial = pages.some((page) => page.next !== undefined);
    const totals = pages.map((page) => page.total ?? 0);
    this.matching = Math.max(found.length, ...totals);
    const topics = found.slice(0, this.#maxTopics).sort((a, b) => load(a) - load(b));
    const whole = !isPartial && topics.length === found.length;
    // The broker does not list a topic that has been silent since its start.
    const silent = whole ? [...this.#readings.topics.keys()].filter((it) => this.#wants(it)) : [];
    const all = new Set([...topics.map(({ topic }) => topic), ...silent]);
    this.topics = new Set([...all].slice(0, this.#maxTopics));
    this.#readings.keep(this.topics);

    let budget = Date.now() < this.#pausedUntil ? -1 : MAX_LOAD;
    const affordable = topics.filter((topic) => (budget -= load(topic)) >= 0);
    this.sampled = new Set(topics.slice(affordable.length).map(({ topic }) => topic));
    const sampling = topics.map((last) => this.#sample(last));
    this.#subscribeTo(whole && budget >= 0 ? filters : affordable.map(({ topic }) => topic));
    await Promise.all(sampling);
  }

  close() {
    this.#closed = true;
    this.#client.close();
  }

  #connect() {
    const onState = (/** @type {string} */ state) => state === "connected" && this.connections++;
    return connect(apiUrl("socket"), { onState });
  }

  /** Each wildcard has its own request, so that a wide one does not crowd out the others. */
  #queries() {
    const [wild, single] = [true, false].map((isWild) =>
      this.#filters.filter((filter) => /[+#]/.test(filter) === isWild),
    );
    /** @type {string[][]} */
    const batches = [];
    for (const topic of single) {
      const last = batches.at(-1);
      const length = encodeURIComponent(JSON.stringify([last, topic])).length;
      if (last && last.length < BATCH && length <= BATCH_LENGTH) last.push(topic);
      else batches.push([topic]);
    }
    return [
      ...batches.map((batch) => ({ topics: JSON.stringify(batch) })),
      ...wild.map((filter) => ({ filter, limit: this.#maxTopics })),
    ];
  }

  /** @param {Topic} last */
  async #sample(last) {
    const { topic, truncated, payload, size } = last;
    const known = this.#readings.topics.get(topic)?.last.at ?? -Infinity;
    // The broker works that time out afresh for each request, so it can be a little off.
    if (local(last.received_at_ms) <= known + JITTER_MS) return;
    // A subscription is about to bring the same message, which should not be plotted twice.
    if (Date.now() - local(last.received_at_ms) < IN_TRANSIT_MS && this.#covers(topic)) return;
    const hasMore = truncated && payload !== undefined && size <= MAX_LAST_VALUE;
    /** @type {Topic} */
    const content = hasMore ? await get("topic", { topic }).catch(() => last) : last;
    this.#readings.add(
      { topic, at: local(content.received_at_ms), content },
      false,
      content.taken_at_ms,
    );
  }

  /** @param {string[]} filters */
  #subscribeTo(filters) {
    const report = (/** @type {unknown} */ error) => {
      if (this.#client.state !== "closed" && error instanceof Error) this.problem = error;
    };
    for (const filter of filters) {
      if (this.#subscriptions.has(filter)) continue;
      this.#subscriptions.set(filter, this.#client.subscribe(filter, this.#receive).catch(report));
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
  #receive = (message) => {
    const { topic, text, bytes, receivedAt, takenAt, retained } = message;
    const now = Date.now();
    if (now - this.#second >= 1000) [this.#second, this.#load] = [now, 0];
    this.#load += 1 + bytes.length / 1024;
    if (this.#load > BURST_LOAD && now >= this.#pausedUntil) {
      this.#pausedUntil = now + BURST_PAUSE_MS;
      this.#subscribeTo([]);
    }
    if (this.topics.size < this.#maxTopics && this.#wants(topic)) this.topics.add(topic);
    if (!this.topics.has(topic)) return;

    const start = text === undefined ? bytes.subarray(0, 96) : [];
    const content = {
      size: bytes.length,
      payload: text?.slice(0, MAX_TEXT),
      payload_base64: btoa(String.fromCharCode(...start)),
      truncated: text === undefined ? start.length < bytes.length : text.length > MAX_TEXT,
    };
    const at = receivedAt ? local(receivedAt) : now;
    this.#readings.add({ topic, at, content }, !retained, takenAt);
  };

  /** @param {string} topic */
  #wants(topic) {
    return this.#filters.some((filter) => matches(filter, topic));
  }

  /** @param {string} topic */
  #covers(topic) {
    return (
      this.#client.state === "connected" &&
      [...this.#subscriptions.keys()].some((f) => matches(f, topic))
    );
  }
}

/** Takes a topic from each page in turn, and each topic once. @param {Paged<Topic>[]} pages */
function interleave(pages) {
  const ranked = pages.flatMap(({ items }) => items.map((item, rank) => ({ item, rank })));
  ranked.sort((a, b) => a.rank - b.rank);
  return [...new Map(ranked.map(({ item }) => [item.topic, item])).values()];
}

/** @param {Topic} topic */
const load = ({ rate, size }) => rate * (1 + size / 1024);
