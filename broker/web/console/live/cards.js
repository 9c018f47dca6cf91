// A card with a chart for each number in some topics.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, reading, relative, visible } from "../core/format.js";
import { login } from "../core/login.js";
import { params, setParams } from "../core/route.js";
import { badge, button, iconButton, name, notice } from "../parts/basics.js";
import { chart } from "../parts/chart.js";
import { icon } from "../parts/icons.js";
import { preview } from "../parts/payload.js";
import { zoom } from "../parts/range.js";
import { MAX_FIELDS, seriesKey } from "./readings.js";
import { Source, readings } from "./source.js";
import { csvUrl, isRecorded } from "./stored.js";

/** @import { Paged, Series } from "../core/types.js" */
/** @import { Range } from "../parts/range.js" */
/** @typedef {{key: string, topic: string, field?: string}} Card One without a field shows text. */

const MAX_TOPICS = 48;
const MAX_CARDS = 60;
/** A new chart covers less than its span, so that the first readings fill it. */
const MIN_SPAN_MS = 20_000;
const RELIST_MS = 60_000;
/** The numbers there only repeat those of other topics. */
const ALERT_STATES = "motemq/alerts/";
export const COLORS = ["Green", "Blue", "Orange", "Purple", "Cyan", "Red"];

const collator = new Intl.Collator(undefined, { numeric: true });

export class Cards {
  source = new Source(MAX_TOPICS);
  /** The fields that the history has of each topic. @type {Map<string, string[]>} */
  #recorded = new Map();
  #hasMore = false;
  #listed = { filters: "", at: 0 };

  /** @param {string[]} filters */
  load(filters) {
    return Promise.all([this.source.feed.update(filters), this.#list(filters)]);
  }

  get isEmpty() {
    return !this.#all().length;
  }

  /** @param {Range} range */
  view(range) {
    const { feed } = this.source;
    const hidden = params("hide");
    const cards = this.#all().filter(({ key }) => !hidden.includes(key));
    const shown = cards.slice(0, MAX_CARDS).map((card) => {
      const { topic, field } = card;
      return {
        ...card,
        series: field === undefined ? undefined : this.source.series(topic, field, range),
      };
    });
    const topics = new Set(shown.map(({ topic }) => topic)).size;
    const isPartial = this.#hasMore || feed.matching > MAX_TOPICS || cards.length > shown.length;
    const among = feed.matching > topics ? ` of ${count(feed.matching)}` : "";
    const limits = `A view shows at most ${MAX_TOPICS} topics and ${MAX_CARDS} charts`;
    const starts = shown.map(({ series }) => series?.points[0]?.[0] ?? Infinity);
    const first = range.isLive ? Math.min(...starts, range.to - MIN_SPAN_MS) : range.from;
    const unhide = () => setParams({ hide: undefined });
    return [
      this.source.warnings(),
      isPartial &&
        notice(
          "info",
          `${limits}, so these are ${topics}${among} topics. Pick topics or a filter to see others.`,
        ),
      h(
        "div.readings",
        {},
        shown.map((card) =>
          cardView(card, range, Math.max(first, range.from), feed.sampled.has(card.topic)),
        ),
      ),
      hidden.length > 0 && h("div.unhide", {}, button(`Show ${hidden.length} hidden`, unhide)),
    ];
  }

  /** @param {string[]} filters */
  async #list(filters) {
    const isFresh =
      this.#listed.filters === String(filters) && Date.now() < this.#listed.at + RELIST_MS;
    if (isFresh || !login.history) return;
    /** @type {Paged<Series>[]} */
    const pages = await Promise.all(
      filters.map((topic) => get("series", { topic, limit: MAX_TOPICS })),
    );
    const all = pages.flatMap((page) => page.items).filter(({ topic }) => isRecorded(topic));
    this.#recorded = new Map(all.map(({ topic, fields }) => [topic, fields]));
    this.#hasMore = this.#recorded.size > MAX_TOPICS || pages.some((page) => page.next);
    this.#listed = { filters: String(filters), at: Date.now() };
  }

  /** A card for each number, and then one for each topic that has none. */
  #all() {
    const live = [...this.source.feed.topics].filter((topic) => readings.topics.has(topic));
    // A topic that the feed has no room for would stand still, so it gets no card.
    const silent = this.source.feed.matching > MAX_TOPICS ? [] : this.#recorded.keys();
    const topics = [...new Set([...live, ...silent])].slice(0, MAX_TOPICS).sort(collator.compare);
    /** @type {Card[]} */
    const cards = topics.flatMap((topic) => {
      const seen = readings.topics.get(topic)?.fields.keys() ?? [];
      const fields = [...new Set([...(this.#recorded.get(topic) ?? []), ...seen])];
      if (!fields.length || topic.startsWith(ALERT_STATES))
        return { key: seriesKey(topic, ""), topic };
      return fields
        .slice(0, MAX_FIELDS)
        .map((field) => ({ key: seriesKey(topic, field), topic, field }));
    });
    return cards.sort((a, b) => Number(a.field === undefined) - Number(b.field === undefined));
  }
}

/** What a series is called. @param {string} topic @param {string} field */
export const titleOf = (topic, field) => field || topic.slice(topic.lastIndexOf("/") + 1) || topic;

/** @param {Range} range @param {string} topic @param {string} field */
export function csvLink(range, topic, field) {
  const title = `Download ${visible(`${topic} ${field}`.trim())} as CSV`;
  const props = { href: csvUrl(range, topic, field), download: "", title };
  return isRecorded(topic) && h("a.icon-button", props, icon("download"));
}

/**
 * @param {Card & {series?: ReturnType<Source["series"]>}} card
 * @param {Range} range @param {number} from @param {boolean} sampled
 */
function cardView({ key, topic, field = "", series }, range, from, sampled) {
  const label = visible(`${topic} ${field}`.trim());
  const watched = readings.topics.get(topic);
  const latest = watched?.latest.get(field);
  const [at, value] = series?.last ?? [watched?.last.at];
  // A word, or text in place of a number, is shown as it came.
  const isText = typeof latest?.leaf === "string" && !field && latest.at >= (at ?? 0);
  const hide = () => setParams({ hide: [...params("hide"), key] });
  const title = titleOf(topic, field);
  const lines = [{ label: "", color: colorOf(title), points: series?.points ?? [] }];
  const why = "Too much is published to send every message here, so this shows samples.";
  const number = value === undefined ? "…" : Number.isNaN(value) ? "no value" : reading(value);
  return h(
    "article.card.reading",
    { key, class: !series && "plain", "aria-label": label },
    h(
      "header",
      {},
      h("div", {}, h("h2", {}, name(title)), h("div.muted", { title: label }, name(topic))),
      series && csvLink(range, topic, field),
      iconButton("close", `Hide ${label}`, hide),
    ),
    h(
      "div.latest",
      {},
      h("strong", {}, watched && (!series || isText) ? preview(watched.last.content) : number),
      sampled && badge("sampled", "plain", why),
      at !== undefined && h("span.muted.nowrap", {}, relative(isText ? latest.at : at)),
    ),
    series && chart({ label, lines, from, to: range.to, hold: range.isLive, zoom }),
  );
}

/** Readings of one name have one color, on every device and after a reload. @param {string} title */
function colorOf(title) {
  const hash = [...title].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 65_521, 0);
  // Red is left for those who choose it, since it looks like a fault.
  return hash % (COLORS.length - 1);
}
