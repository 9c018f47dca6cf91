// Overview: how the broker is doing, and what it has lost or refused.

import { call, get } from "../core/api.js";
import { local } from "../core/clock.js";
import { h } from "../core/dom.js";
import { bytes, count, counted, rate, sentence, visible } from "../core/format.js";
import { choice, href } from "../core/route.js";
import { badge, button, heading, meter, segments, when } from "../parts/basics.js";
import { chart, legend } from "../parts/chart.js";
import { motemq } from "../parts/empty.js";
import { clusterCard, uplinksCard } from "../parts/federation.js";
import { alertsCard, historyCard } from "../parts/history.js";
import { icon } from "../parts/icons.js";
import { table } from "../parts/table.js";
import { attempt } from "../parts/toast.js";

/** @import { View } from "../core/dom.js" */
/** @import { Alert, Cause, History, Measure, Page, Status } from "../core/types.js" */
/** @import { Tone } from "../parts/basics.js" */
/** @import { Chart } from "../parts/chart.js" */
/** @import { Point } from "../parts/points.js" */
/** @typedef {Cause & {outcome: string, tone: Tone, to?: string}} Loss */

const SPANS = { "5m": "5 min", "1h": "1 h", "24h": "24 h" };
const RED = 5;
const MAX_ALERTS = 20;

const DURABILITY = {
  sync: "Confirms once on disk",
  interval: "Syncs at intervals",
  snapshot: "Saves now and then",
};

/** @returns {Page} */
export function overviewPage() {
  /** @type {History} */
  let history;
  /** @type {Alert[]} */
  let alerts;
  const span = () => choice("span", SPANS, "5m");
  return {
    title: "Overview",
    async load(status) {
      history = await get("history", { span: span() });
      alerts = status.history ? (await get("alerts")).items : [];
    },
    view: (status) => [
      heading("Overview", "How the broker is doing.", segments("Time span", "span", SPANS, span())),
      !status.totals.published && firstStep(status),
      alertsCard(alerts, MAX_ALERTS),
      h(
        "div.tiles",
        {},
        traffic(status, history),
        clients(status, history),
        backlog(status, history),
        memory(status, history),
        disk(status, history),
        writes(status, history),
      ),
      status.history && historyCard(status.history),
      status.cluster && clusterCard(status.cluster),
      status.uplinks.length > 0 && uplinksCard(status.uplinks),
      losses(status, history),
    ],
  };
}

/** @param {Status} status */
function firstStep(status) {
  return h(
    "div.card.first-step",
    {},
    h("p", {}, h("b", {}, "Nothing has been published since the start. "), "Send a message:"),
    motemq(status, "pub", "sensors/attic/temperature", "21.5"),
  );
}

/** @param {Status} status @param {History} history */
function traffic({ rates, totals }, history) {
  /** @type {[Measure, string, number][]} */
  const lines = [
    ["published", "in", 0],
    ["delivered", "out", 1],
  ];
  return tile(
    "Messages a second",
    [
      legend({ label: "in", color: 0 }, rate(rates.published)),
      legend({ label: "out", color: 1 }, rate(rates.delivered)),
    ],
    `${count(totals.published)} published, ${count(totals.delivered)} delivered`,
    trend("messages a second", history, lines, { scale: "rate", format: rate }),
  );
}

/** @param {Status} status @param {History} history */
function clients({ clients }, history) {
  return tile(
    h("a", { href: href("clients") }, "Clients"),
    figure(count(clients.online), "online"),
    `${count(clients.asleep)} asleep`,
    trend("clients", history, [["clients", "online", 1]], { scale: "count" }),
  );
}

/** @param {Status} status @param {History} history */
function backlog({ queues, scheduled }, history) {
  const { waiting, in_flight, retrying } = queues;
  return tile(
    h("a", { href: href("queues") }, "Backlog"),
    figure(count(waiting + in_flight + retrying), "messages"),
    `${count(in_flight)} in flight, ${count(retrying)} retrying; ${count(scheduled.messages)} scheduled`,
    trend("backlog", history, [["backlog", "messages", 2]], { scale: "count" }),
  );
}

/** @param {Status} status @param {History} history */
function memory({ memory: { used_bytes, budget_bytes } }, history) {
  return tile(
    "Memory",
    figure(bytes(used_bytes), `of ${bytes(budget_bytes)}`),
    meter("Memory against its budget", used_bytes, budget_bytes),
    trend("memory", history, [["memory_bytes", "", 3]], { scale: "bytes", format: bytes }),
  );
}

/** @param {Status} status @param {History} history */
function disk({ disk: { used_bytes, quota_bytes } }, history) {
  return tile(
    "Disk",
    figure(bytes(used_bytes), `of ${bytes(quota_bytes)}`),
    meter("Disk against its quota", used_bytes, quota_bytes),
    trend("disk use", history, [["disk_bytes", "", 4]], { scale: "bytes", format: bytes }),
  );
}

/** @param {Status} status @param {History} history */
function writes({ disk, durability }, history) {
  const save = () =>
    attempt(async () => {
      await call("POST", "snapshot");
      return "Saved a snapshot.";
    });
  const last = disk.snapshot_at_ms
    ? ["Last snapshot ", when(disk.snapshot_at_ms)]
    : "No snapshot yet";
  const format = (/** @type {number} */ n) => `${bytes(n)}/s`;
  return tile(
    [
      h(
        "span",
        { title: `${DURABILITY[durability]}. Counted in whole pages, as the card sees it.` },
        "Written to disk",
      ),
      button("Save now", save, "small"),
    ],
    figure(bytes(disk.wear_bytes_per_day), "a day"),
    last,
    trend("writes", history, [["wear_bytes", "", 4]], { scale: "bytes", format }),
  );
}

/** @param {Status} status @param {History} history */
function losses(status, history) {
  const { totals, queues } = status;
  /** @param {Cause[]} causes @param {string} outcome @param {Tone} tone @param {string} to */
  const as = (causes, outcome, tone, to) =>
    causes.map((cause) => ({ ...cause, outcome, tone, to }));
  const dead = `its attempts ran out, or it is too large for every member. ${counted(queues.dead, "is kept", "are kept")} for you to replay`;
  const evicted =
    "offline sessions were ended to make room; raise memory.budget or limit.queues_per_account";
  const unmatched = "no subscription or group matched its topic when it was published";
  /** @type {Loss[]} */
  const rows = [
    ...status.dropped.flatMap(byQueue),
    ...as(status.refused, "Refused", "warn", href("clients")),
    ...as(status.turned_away, "Turned away", "warn", href("clients", { state: "refused" })),
    ...as(
      [{ cause: "dead-letter", count: Math.max(totals.dead_lettered, queues.dead), reason: dead }],
      "Set aside",
      "bad",
      href("queues"),
    ),
    ...as(
      [{ cause: "overload", count: totals.evicted, reason: evicted }],
      "Sessions ended",
      "bad",
      href("clients"),
    ),
    ...as(
      [{ cause: "no-subscriber", count: totals.unmatched, reason: unmatched }],
      "Not routed",
      "plain",
      href("topics"),
    ),
  ].filter((row) => row.count);

  /** @type {[Measure, string, number][]} */
  const lines = [
    ["dropped", "dropped", RED],
    ["refused", "refused", 2],
    ["unmatched", "not routed", 1],
  ];
  const recently = lines.map(([measure, label, color]) =>
    legend({ label, color }, count(history.totals[measure] ?? 0)),
  );
  const details = [
    h(
      "div.inset",
      {},
      h("div.figures.small", {}, recently),
      trend("losses a second", history, lines, { scale: "rate", format: (n) => `${rate(n)}/s` }),
    ),
    table("Causes", rows, (row) => row.outcome + row.cause + row.to, [
      { title: "Cause", kind: "lead", cell: (row) => h("a.nowrap", { href: row.to }, row.cause) },
      { title: "Outcome", cell: (row) => badge(row.outcome, row.tone) },
      { title: "Why", kind: "wide", cell: (row) => sentence(visible(row.reason)) },
      { title: "Since the start", kind: "number", cell: (row) => count(row.count) },
    ]),
  ];
  const fine = h(
    "p.inset.no-losses",
    {},
    icon("check"),
    "Nothing was dropped or refused since the start.",
  );
  return h(
    "section.card.flush",
    {},
    h("h2", {}, "Where messages went missing"),
    rows.length ? details : fine,
  );
}

/** A row for each queue that the broker names, and one for the rest. @param {Cause} dropped @returns {Loss[]} */
function byQueue({ cause, count, reason, queues = [] }) {
  const why = reason.slice(reason.lastIndexOf(": ") + 2);
  const rest = queues.reduce((left, queue) => left - queue.count, count);
  const rows = queues.map(({ id, description, count }) => ({
    count,
    reason: `from ${description}: ${why}`,
    to: href(`queues/${id}`),
  }));
  rows.push({
    count: rest,
    reason: rows.length ? `from elsewhere: ${why}` : reason,
    to: href("queues"),
  });
  return rows.map((row) => ({ ...row, cause, outcome: "Dropped", tone: "bad" }));
}

/** @param {View} title @param {View} figures @param {View} detail @param {View} picture */
function tile(title, figures, detail, picture) {
  return h(
    "section.card.tile",
    {},
    h("h2", {}, title),
    h("div.figures", {}, figures),
    h("div.detail.muted", {}, detail),
    picture,
  );
}

/** @param {string} value @param {string} unit */
const figure = (value, unit) => h("span", {}, h("b", {}, value), ` ${unit}`);

/**
 * @param {string} label @param {History} history
 * @param {[measure: Measure, label: string, color: number][]} measures
 * @param {Pick<Chart, "scale" | "format">} options
 */
function trend(label, history, measures, options) {
  const end = local(history.end_ms);
  // A step of a second is hardly begun, and a longer one holds the latest events.
  const isLong = history.step_ms > 1000;
  const to = isLong ? Math.max(Date.now(), end) : end;
  const lines = measures.map(([measure, label, color]) => {
    const values = history[measure];
    /** @type {Point[]} */
    const points = values.map((value, i) => [
      end - (values.length - 1 - i) * history.step_ms,
      value,
    ]);
    if (isLong) points.push([to, history.current[measure]]);
    return { label, color, points };
  });
  const steps = Math.max(history.published.length - 1, 10);
  return chart({ label, lines, from: to - steps * history.step_ms, to, ...options });
}
