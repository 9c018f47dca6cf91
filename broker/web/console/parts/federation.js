// The cards for this broker's uplinks, and for the nodes of its cluster.

import { h } from "../core/dom.js";
import { bytes, count, counted, sentence, visible } from "../core/format.js";
import { href } from "../core/route.js";
import { badge, counter, name, notice, when } from "./basics.js";
import { table } from "./table.js";

/** @import { Cluster, Uplink } from "../core/types.js" */

/** @param {Uplink[]} uplinks */
export function uplinksCard(uplinks) {
  return h(
    "section.card.flush",
    {},
    h("h2", {}, "Uplinks"),
    table("Uplinks", uplinks, (row) => row.name, [
      {
        title: "Uplink",
        kind: "lead",
        cell: (row) => h("a", { href: href(`queues/${row.queue}`), title: row.url }, row.name),
      },
      {
        title: "State",
        cell: (row) => (row.connected ? badge("connected", "good") : badge("down", "bad")),
      },
      { title: "Backlog", kind: "number", cell: (row) => counter(row.backlog) },
      { title: "Dead", kind: "number", cell: (row) => counter(row.dead, "bad") },
      { title: "Dropped", kind: "number", cell: (row) => counter(row.dropped, "bad") },
      { title: "Sent", kind: "number", cell: (row) => count(row.forwarded) },
      { title: "Received", kind: "number", cell: (row) => count(row.received) },
      { title: "Sent today", kind: "number", cell: (row) => bytes(row.sent_bytes_today) },
      {
        title: "Last error",
        kind: "wide",
        cell: ({ last_error, last_error_at_ms = 0 }) =>
          last_error && [sentence(visible(last_error)), " ", when(last_error_at_ms)],
      },
    ]),
  );
}

/** @param {Cluster} cluster */
export function clusterCard({ nodes, trouble, replicas, used_bytes, quota_bytes }) {
  const copies = counted(replicas, "copy", "copies");
  const summary = `JetStream keeps ${copies} of ${bytes(used_bytes)}, out of ${bytes(quota_bytes)}. Groups and their depths are those of all nodes.`;
  const rows = nodes.map((node, index) => ({ ...node, index }));
  return h(
    "section.card.flush",
    {},
    h("h2", {}, "Cluster"),
    h(
      "div.inset",
      {},
      trouble ? notice("bad", sentence(visible(trouble))) : h("p.muted", {}, summary),
    ),
    table("Nodes", rows, (row) => String(row.index), [
      { title: "Node", kind: "lead", cell: (row) => [name(row.name), row.this && " (this one)"] },
      { title: "State", cell: (row) => (row.up ? badge("up", "good") : badge("down", "bad")) },
      { title: "Clients", kind: "number", cell: (row) => count(row.clients) },
      { title: "Not yet in JetStream", kind: "number", cell: (row) => counter(row.unsent, "warn") },
    ]),
  );
}
