// The stretch of time that a page's charts show. It is kept in the URL: `span` ends now, and `from`
// and `to` stand still.

import { h } from "../core/dom.js";
import { dateAndTime } from "../core/format.js";
import { login } from "../core/login.js";
import { hrefWith, param } from "../core/route.js";
import { button, iconButton } from "./basics.js";
import { field, openForm } from "./dialog.js";
import { icon } from "./icons.js";

/** @typedef {{from: number, to: number, isLive: boolean}} Range By the browser's clock. */

const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;
/** @type {Record<string, number>} */
const UNITS_MS = { m: MINUTE, h: 60 * MINUTE, d: DAY };
const SPANS = ["1m", "5m", "1h", "24h", "7d", "30d"];
/** A chart can cover this much even if nothing is stored. */
const MIN_REACH_MS = DAY;

/** @param {string} fallback The span if the URL gives none. @returns {Range} */
export function range(fallback) {
  const [from, to] = [Number(param("from")), Number(param("to"))];
  if (from > 0 && to > from && to < 8e15) return { from, to, isLive: false };
  const now = Date.now();
  return { from: now - lengthOf(span(fallback)), to: now, isLive: true };
}

/** Shows another stretch. The browser's Back button undoes that. @param {number} from @param {number} to */
export function zoom(from, to) {
  const length = Math.min(Math.max(to - from, MINUTE), reach());
  const end = Math.round(Math.min((from + to + length) / 2, Date.now()));
  location.assign(hrefWith({ from: String(end - Math.round(length)), to: String(end) }));
}

/** @param {string} fallback */
export function rangeControls(fallback) {
  const { from, to, isLive } = range(fallback);
  const whole = `${Math.ceil(reach() / DAY)}d`;
  const spans = SPANS.filter((span) => lengthOf(span) <= reach());
  if (reach() > lengthOf(spans[spans.length - 1])) spans.push(whole);
  const links = spans.map((each) => {
    const href = hrefWith({ span: each, from: undefined, to: undefined });
    const label = each.replace(/\D/, (unit) => ` ${unit.replace("m", "min")}`);
    return h("a", { href, "aria-current": isLive && each === span(fallback) }, label);
  });
  return [
    h("div.segments", { role: "group", "aria-label": "Time span" }, links),
    iconButton("clock", "Choose the dates", () => openDates(from, to)),
  ];
}

/** Says that the charts stand still, and lets the user move them. @param {Range} range */
export function rangeBar({ from, to, isLive }) {
  if (isLive) return;
  const length = to - from;
  return h(
    "div.card.range-bar",
    {},
    iconButton("previous", "Earlier", () => zoom(from - length / 2, to - length / 2)),
    h("span", {}, `${dateAndTime(from)} to ${dateAndTime(to)}`),
    iconButton("next", "Later", () => zoom(from + length / 2, to + length / 2)),
    button("Zoom out", () => zoom(from - length, to + length), "small"),
    h(
      "a.button.small",
      { href: hrefWith({ from: undefined, to: undefined }) },
      icon("play"),
      "Back to now",
    ),
  );
}

/** @param {number} from @param {number} to */
function openDates(from, to) {
  /** @param {string} name @param {number} ms */
  const input = (name, ms) => {
    const value = new Date(ms - new Date(ms).getTimezoneOffset() * MINUTE)
      .toISOString()
      .slice(0, 16);
    return h("input", { name, type: "datetime-local", required: true, value });
  };
  openForm({
    title: "Choose the dates",
    body: () => [field("From", input("from", from)), field("To", input("to", to))],
    verb: "Show",
    async submit(values) {
      const [from, to] = [values.from, values.to].map((text) => new Date(text).getTime());
      if (to <= from) throw new Error("the end must be after the start");
      if (from >= Date.now()) throw new Error("the start must be in the past");
      zoom(from, Math.min(to, Date.now()));
      return "";
    },
  });
}

/** @param {string} fallback */
const span = (fallback) => param("span")?.match(/^[1-9]\d{0,4}[mhd]$/)?.[0] ?? fallback;

/** @param {string} span */
const lengthOf = (span) => Math.min(parseInt(span) * UNITS_MS[span.slice(-1)], 3650 * DAY);

function reach() {
  const retention = login.history?.topics.length ? login.history.retention_ms : 0;
  return Math.min(Math.max(retention, MIN_REACH_MS), 3650 * DAY);
}
