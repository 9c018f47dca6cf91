// Live: whatever is published, plotted as it comes.

import { h, redraw } from "../core/dom.js";
import { count, reading, relative, timeOfDay, visible } from "../core/format.js";
import { choice, hrefWith, param, params, setParams } from "../core/route.js";
import { Feed, readings } from "../live/feed.js";
import { isFilter, picker } from "../live/picker.js";
import { WORD } from "../live/readings.js";
import { Stored, csvUrl, isRecorded } from "../live/stored.js";
import { badge, button, heading, iconButton, name, notice, segments } from "../parts/basics.js";
import { chart } from "../parts/chart.js";
import { empty, motemq } from "../parts/empty.js";
import { icon } from "../parts/icons.js";
import { preview } from "../parts/payload.js";
import { table } from "../parts/table.js";
import { explain } from "../parts/toast.js";

/** @import { View } from "../core/dom.js" */
/** @import { Page, Status } from "../core/types.js" */
/** @import { Reading } from "../live/readings.js" */
/** @import { Point } from "../parts/chart.js" */
/** @typedef {{key: string, last: Reading, field: string, points?: Point[]}} Card */

const SPANS_MS = {
  "1m": 60e3,
  "5m": 300e3,
  "1h": 3600e3,
  "24h": 86_400e3,
  "7d": 7 * 86_400e3,
  "90d": 90 * 86_400e3,
};
const SPAN_LABELS = { "1m": "1 min", "5m": "5 min", "1h": "1 h", "24h": "24 h" };
const STORED_LABELS = { ...SPAN_LABELS, "7d": "7 d", "90d": "90 d" };
/** A new chart covers less than its span, so that the first readings fill it. */
const MIN_SPAN_MS = 20_000;
const MAX_CARDS = 60;
const REDRAW_MS = 500;
const COLORS = 6;

const collator = new Intl.Collator(undefined, { numeric: true });

/** @returns {Page} */
export function livePage() {
  const feed = new Feed();
  const stored = new Stored(readings);
  const timer = setInterval(redraw, REDRAW_MS);
  /** The charts as they were when paused. Readings are still collected. @type {View} */
  let paused;

  /** @param {Status} status */
  function view(status) {
    const keeps = Boolean(status.history?.topics.length);
    const [filter, another] = filters();
    const pause = () => (paused = paused ? undefined : content(status, feed));
    const wall = param("wall") !== undefined;
    const subtitle = "Numbers, and the numbers in JSON, plot themselves as they arrive.";
    const top = wall
      ? h(
          "header.wall-title",
          {},
          h("h1", {}, filters().map(visible).join(", ").replace(/^#$/, "All topics")),
          h("span.muted", {}, timeOfDay(Date.now())),
          iconButton("close", "Leave the wall screen", () => setParams({ wall: undefined })),
        )
      : [
          heading(
            "Live",
            subtitle,
            segments("Time span", "span", keeps ? STORED_LABELS : SPAN_LABELS, span()),
            keeps &&
              !another &&
              h(
                "a.button",
                { href: csvUrl(span(), filter), download: "" },
                icon("download"),
                "CSV",
              ),
            button(paused ? [icon("play"), "Resume"] : [icon("pause"), "Pause"], pause),
            h("a.button.wide-only", { href: hrefWith({ wall: "1" }) }, icon("wall"), "Wall screen"),
          ),
          picker(),
        ];
    return [
      top,
      feed.problem && notice("warn", explain(feed.problem)),
      paused ?? content(status, feed),
    ];
  }

  const resume = () => (paused = undefined);
  addEventListener("hashchange", resume);
  return {
    title: "Live",
    load(status) {
      stored.update(status, filters(), params("hide"), SPANS_MS[span()]);
      return feed.update(filters());
    },
    view,
    leave() {
      removeEventListener("hashchange", resume);
      clearInterval(timer);
      feed.close();
      stored.close();
    },
  };
}

const span = () => choice("span", SPANS_MS, "5m");

function filters() {
  const picked = params("topic").filter(isFilter);
  return picked.length ? picked : ["#"];
}

/** @param {Status} status @param {Feed} feed */
function content(status, feed) {
  if (!readings.topics.size) return waiting(status);
  const hidden = params("hide");
  const cards = allCards().filter(({ key }) => !hidden.includes(key));
  const shown = cards.slice(0, MAX_CARDS);
  const topics = new Set(shown.map(({ last }) => last.topic)).size;
  const partial =
    readings.overflowed || feed.matching > readings.topics.size || cards.length > shown.length;
  const among = feed.matching > topics ? ` of ${count(feed.matching)}` : "";

  const to = Date.now();
  const first = Math.min(...shown.map(({ points }) => points?.[0][0] ?? to), to - MIN_SPAN_MS);
  const from = Math.max(first, to - SPANS_MS[span()]);
  const unhide = () => setParams({ hide: undefined });
  return [
    partial &&
      notice("info", `These are ${topics}${among} topics. Pick topics or a filter to see others.`),
    h(
      "div.readings",
      {},
      shown.map((card) => cardView(card, status, from, to, feed.sampled.has(card.last.topic))),
    ),
    param("wall") === undefined && [
      hidden.length > 0 && h("div", {}, button(`Show ${hidden.length} hidden`, unhide)),
      readings.recent.length > 0 && recent(),
    ],
  ];
}

/** A card for each number, and then one for each topic that has none. */
function allCards() {
  const topics = [...readings.topics.values()];
  topics.sort((a, b) => collator.compare(a.last.topic, b.last.topic));
  /** @type {Card[]} */
  const plotted = topics.flatMap(({ last, fields }) =>
    // No topic holds a `#`, so it can join the two.
    [...fields].map(([field, points]) => ({ key: `${last.topic}#${field}`, last, field, points })),
  );
  const plain = topics.filter(({ fields }) => !fields.size);
  return plotted.concat(plain.map(({ last }) => ({ key: `${last.topic}#`, last, field: "" })));
}

/**
 * @param {Card} card @param {Status} status
 * @param {number} from @param {number} to @param {boolean} sampled
 */
function cardView({ key, last, field, points }, status, from, to, sampled) {
  const label = visible(`${last.topic} ${field}`.trim());
  const [at, value] = points?.at(-1) ?? [last.at];
  const hide = () => setParams({ hide: [...params("hide"), key] });
  const title = field || last.topic.slice(last.topic.lastIndexOf("/") + 1) || last.topic;
  const lines = [{ label: "", color: colorOf(title), points: points ?? [] }];
  const why = "Too much is published to send every message here, so this shows samples.";
  const isText = value === undefined || (!field && WORD.test(last.content.payload ?? ""));
  const csv = {
    href: csvUrl(span(), last.topic, field),
    download: "",
    title: `Download ${label} as CSV`,
  };
  return h(
    "article.card.reading",
    { key, class: !points && "plain", "aria-label": label },
    h(
      "header",
      {},
      h("div", {}, h("h2", {}, name(title)), h("div.muted", { title: label }, name(last.topic))),
      points && isRecorded(status, last.topic) && h("a.icon-button", csv, icon("download")),
      iconButton("close", `Hide ${label}`, hide),
    ),
    h(
      "div.latest",
      {},
      h(
        "strong",
        {},
        isText ? preview(last.content) : Number.isNaN(value) ? "no value" : reading(value),
      ),
      sampled && badge("sampled", "plain", why),
      h("span.muted.nowrap", {}, relative(at)),
    ),
    points && chart({ label, lines, from, to, hold: true }),
  );
}

/** Readings of one name share a color, whichever device they come from. @type {Map<string, number>} */
const colors = new Map();

/** @param {string} title */
function colorOf(title) {
  if (!colors.has(title) && colors.size < 1000) colors.set(title, colors.size % COLORS);
  return colors.get(title) ?? 0;
}

function recent() {
  const rows = readings.recent.map((message, index) => ({ ...message, index }));
  return h(
    "section.card.flush",
    {},
    h("h2", {}, "Latest messages"),
    table("Latest messages", rows, ({ index }) => String(index), [
      { title: "Topic", kind: "lead", cell: ({ topic }) => name(topic) },
      { title: "Payload", kind: "wide", cell: ({ content }) => preview(content) },
      { title: "Received", kind: "number", cell: ({ at }) => timeOfDay(at) },
    ]),
  );
}

/** @param {Status} status */
function waiting(status) {
  const [filter] = filters();
  const topic = filter === "#" ? "sensors/attic/temperature" : filter.replace(/[+#]/g, "test");
  return h(
    "div.card",
    {},
    empty(
      "live",
      "Waiting for the first reading",
      "Publish a number, or JSON with numbers in it, and it is plotted here. Try it from a terminal:",
      motemq(status, "pub", topic, "21.5"),
    ),
  );
}
