// Queues: every group, session and watch.

import { h } from "../core/dom.js";
import { bytes, count, counted, duration } from "../core/format.js";
import { choice, href } from "../core/route.js";
import {
  badge,
  counter,
  heading,
  meter,
  name,
  searchBox,
  searchText,
  segments,
} from "../parts/basics.js";
import { empty, motemq } from "../parts/empty.js";
import { icon } from "../parts/icons.js";
import { Listing, table } from "../parts/table.js";

/** @import { Page, Queue, Status } from "../core/types.js" */

const KINDS = { "": "All", group: "Groups", session: "Sessions", watch: "Watches" };
const ORDERS = { "": "By kind", depth: "Deepest first" };

/** Members that hold messages for this long, and answer none, may have hung. */
const HUNG_MS = 10_000;

/** It outlives the page, so that going back finds it as it was. @type {Listing<Queue>} */
const queues = new Listing();

/** @returns {Page} */
export function queuesPage() {
  const kind = () => choice("kind", KINDS, "");
  const order = () => choice("order", ORDERS, "");
  const load = () =>
    queues.load("queues", {
      kind: kind() || undefined,
      order: order() || undefined,
      search: searchText(),
    });

  /** @param {Status} status */
  function view(status) {
    const { groups, sessions, watches } = status.queues;
    const summary = [
      counted(groups, "group"),
      counted(sessions, "session"),
      counted(watches, "watch", "watches"),
    ];
    const nothing =
      groups + sessions + watches
        ? empty("search", "No queue matches", "Try another kind, or a part of its name.")
        : empty(
            "queues",
            "No queues yet",
            "A group shares messages among workers, and keeps them while none is there. Make one:",
            motemq(status, "sub", "sensors/#", "--group", "workers"),
          );
    return [
      heading(
        "Queues",
        `${summary.join(", ")}.`,
        h(
          "a.button",
          { href: href("queues/scheduled") },
          icon("clock"),
          "Scheduled",
          badge(count(status.scheduled.messages)),
        ),
      ),
      h(
        "div.card.flush",
        {},
        h(
          "div.toolbar",
          {},
          searchBox("Search queues"),
          segments("Kind", "kind", KINDS, kind()),
          segments("Order", "order", ORDERS, order()),
        ),
        queues.isEmpty ? nothing : queuesTable(queues.items),
        queues.pager(),
      ),
    ];
  }

  return { title: "Queues", load, view };
}

/** @param {Queue} queue */
export const queueName = (queue) => (queue.name ? name(queue.name) : `Watch ${queue.id}`);

/** For how long its members seem to have hung, if they do. @param {Queue} queue */
export const hungFor = ({ unanswered_ms = 0 }) =>
  unanswered_ms >= HUNG_MS && duration(unanswered_ms);

/** @param {Queue} queue @param {number} most */
export function queueFilters({ filters, filter_count }, most) {
  const shown = filters.slice(0, most).map((filter, i) => [i > 0 && ", ", name(filter)]);
  return [shown, filter_count > shown.length && ` and ${count(filter_count - shown.length)} more`];
}

/** @param {Queue} queue */
export function oldest({ oldest_age_ms }) {
  return oldest_age_ms === undefined ? h("span.muted", {}, "none") : duration(oldest_age_ms);
}

/** @param {Queue[]} queues */
function queuesTable(queues) {
  /** @param {Queue} queue */
  const title = (queue) => [
    h("a", { href: href(`queues/${queue.id}`, { state: firstState(queue) }) }, queueName(queue)),
    " ",
    badge(queue.kind, queue.kind === "group" ? "info" : "plain"),
    queue.dropped > 0 && [" ", badge(`${count(queue.dropped)} dropped`, "bad")],
    hungFor(queue) && [" ", badge(`no ack for ${hungFor(queue)}`, "bad")],
    h("small.muted.below", {}, queueFilters(queue, 2)),
  ];
  /** @param {Queue} queue */
  const members = ({ members, waiting, kind }) =>
    !members && waiting && kind === "group" ? badge("none", "warn") : counter(members);
  /** @param {Queue} queue */
  const size = (queue) => [
    bytes(queue.bytes),
    meter("Size against its quota", queue.bytes, queue.quota_bytes),
  ];
  return table("Queues", queues, (queue) => queue.id, [
    { title: "Queue", kind: "lead", cell: title },
    { title: "Members", kind: "number", cell: members },
    { title: "Waiting", kind: "number", cell: (queue) => counter(queue.waiting) },
    { title: "In flight", kind: "number", cell: (queue) => counter(queue.in_flight) },
    { title: "Retrying", kind: "number", cell: (queue) => counter(queue.retrying, "warn") },
    { title: "Dead letters", kind: "number", cell: (queue) => counter(queue.dead, "bad") },
    { title: "Oldest", kind: "number", cell: oldest },
    { title: "Size", kind: "number", cell: size },
  ]);
}

/** The tab that a queue opens on: the state that most needs attention. @param {Queue} queue */
function firstState({ dead, retrying, waiting, unanswered_ms = 0 }) {
  if (unanswered_ms >= HUNG_MS) return "in_flight";
  if (dead) return "dead";
  return retrying && !waiting ? "retrying" : undefined;
}
