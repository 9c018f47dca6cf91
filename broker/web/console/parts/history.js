// The cards for the history of readings, and for the alerts that are firing.

import { h } from "../core/dom.js";
import { bytes, count, counted, reading, sentence, visible } from "../core/format.js";
import { href } from "../core/route.js";
import { exactlyWhen, name, notice, when } from "./basics.js";
import { table } from "./table.js";

/** @import { Alert, HistoryStatus } from "../core/types.js" */

/** @param {HistoryStatus} history */
export function historyCard({ series, max_series, used_bytes, quota_bytes, ...rest }) {
  const { topics, trouble, damaged, skipped } = rest;
  const use = `${count(series)} of ${count(max_series)} series, in ${bytes(used_bytes)} of ${bytes(quota_bytes)}.`;
  return h(
    "section.card.history",
    {},
    h("h2", {}, "History"),
    h("p.muted", {}, !topics.length && "Recording is off. ", use),
    trouble && notice("bad", sentence(visible(trouble))),
    damaged > 0 && notice("bad", `Its files have ${counted(damaged, "damaged place")}.`),
    skipped.map((it) => notice("warn", `Skipped ${count(it.count)} (${it.cause}): ${it.reason}.`)),
  );
}

/** @param {Alert[]} alerts @param {number} most */
export function alertsCard(alerts, most) {
  const firing = alerts.reduce((sum, alert) => sum + alert.firing, 0);
  if (!firing) return;
  const rows = alerts.flatMap((it) => it.firing_topics.map((row) => ({ ...row, name: it.name })));
  return h(
    "section.card.flush",
    {},
    h("h2", {}, `${counted(firing, "alert")} firing`),
    table("Firing alerts", rows.slice(0, most), (row) => `${row.topic}#${row.name}`, [
      { title: "Alert", kind: "lead", cell: (row) => h("span.tone.bad", {}, name(row.name)) },
      {
        title: "Topic",
        cell: ({ topic }) => h("a", { href: href("live", { topic }) }, name(topic)),
      },
      {
        title: "Value",
        kind: "number",
        cell: ({ value }) => value !== undefined && reading(value),
      },
      {
        title: "Firing since",
        kind: "number",
        cell: (row) => row.since_ms && exactlyWhen(row.since_ms),
      },
      {
        title: "Last seen",
        kind: "number",
        cell: (row) => (row.last_seen_at_ms ? when(row.last_seen_at_ms) : "never"),
      },
    ]),
    firing > Math.min(rows.length, most) &&
      h("p.pager.muted", {}, `These are the first ${Math.min(rows.length, most)}.`),
  );
}
