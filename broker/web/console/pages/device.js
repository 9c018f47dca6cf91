// One device: when it was last seen, what it has published, and what has gone wrong for it.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, sentence, visible } from "../core/format.js";
import { href } from "../core/route.js";
import { Cards } from "../live/cards.js";
import { backTo, exactlyWhen, facts, heading, name, notice, when } from "../parts/basics.js";
import { empty } from "../parts/empty.js";
import { range, rangeBar, rangeControls } from "../parts/range.js";
import { Listing, table } from "../parts/table.js";
import { disconnectButton, faultText, protocol, queue, stateBadges } from "./clients.js";
import { topicsTable } from "./topics.js";

/** @import { View } from "../core/dom.js" */
/** @import { Client, Page, Topic } from "../core/types.js" */

const SPAN = "1h";
/** The charts are for this many of the topics on show, since each takes a request. */
const MAX_CHARTED = 12;

/** @type {Record<string, string>} */
const ENDINGS = {
  goodbye: "It said goodbye.",
  vanished: "Its connection ended without a goodbye.",
  "taken-over": "Another connection took over its name.",
  "timed-out": "It fell silent.",
};

/** @param {string} device @returns {Page} */
export function devicePage(device) {
  /** @type {Client | undefined} */
  let client;
  /** @type {Listing<Topic>} */
  const topics = new Listing();
  const cards = new Cards();

  async function load() {
    [client] = (await get("clients", { device })).items;
    await topics.load("topics", { device });
    await cards.load(topics.items.slice(0, MAX_CHARTED).map(({ topic }) => topic));
  }

  function view() {
    const back = backTo("clients", "Clients");
    if (!client) {
      const why = "It has not connected since the broker started, or it left long ago.";
      return [
        back,
        heading("Device", ""),
        h("div.card", {}, empty("clients", "No such device", why)),
      ];
    }
    const rows = topics.items.map((topic) => {
      const { topic: path, rate } = topic;
      return { key: path, lead: name(path), path, rate, topic };
    });
    const none = "It is not the last to have published to any topic since the broker started.";
    return [
      back,
      heading(
        client.name ? name(client.name) : "Nameless client",
        stateBadges(client),
        !cards.isEmpty && rangeControls(SPAN),
        disconnectButton(client),
      ),
      client.fault && notice("bad", faultText(client)),
      summary(client),
      refusals(client),
      !cards.isEmpty && [rangeBar(range(SPAN)), cards.view(range(SPAN))],
      section(
        "Topics",
        rows.length ? [topicsTable(rows), topics.pager()] : h("p.inset.muted", {}, none),
      ),
      disconnects(client),
    ];
  }

  return { title: "Device", load, view, leave: () => cards.source.close() };
}

/** @param {Client} client */
function summary(client) {
  const { state, account, address, heard_at_ms, left_at_ms, connected_at_ms, reason } = client;
  const seenAt = heard_at_ms ?? left_at_ms;
  return h(
    "div.card",
    {},
    facts({
      "Last seen": seenAt && when(seenAt),
      Connected: state === "online" && connected_at_ms && when(connected_at_ms),
      "Left because": state !== "online" && reason && sentence(visible(reason)),
      Account: account && h("a", { href: href("accounts", { q: account }) }, name(account)),
      Address: address,
      Protocol: protocol(client),
      Queue: queue(client),
      Disconnects: count(client.disconnects ?? 0),
    }),
  );
}

/** @param {Client} client */
function refusals({ refusals }) {
  return section(
    "Refusals",
    refusals.length
      ? table("Refusals", refusals, (row) => row.cause, [
          { title: "Cause", kind: "lead", cell: (row) => h("span.nowrap", {}, row.cause) },
          { title: "Why", kind: "wide", cell: (row) => sentence(visible(row.reason)) },
          { title: "Times", kind: "number", cell: (row) => count(row.count) },
          { title: "Last", kind: "number", cell: (row) => when(row.at_ms) },
        ])
      : h("p.inset.muted", {}, "None is on record."),
  );
}

/** @param {Client} client */
function disconnects({ latest_disconnects, disconnects = 0 }) {
  const rows = latest_disconnects.map((row, index) => ({ ...row, nth: disconnects - index }));
  return (
    rows.length > 0 &&
    section(
      "Latest disconnects",
      table("Latest disconnects", rows, ({ nth }) => String(nth), [
        { title: "When", kind: "lead", cell: (row) => exactlyWhen(row.at_ms) },
        { title: "How", cell: ({ code }) => ENDINGS[code] ?? `The broker closed it: ${code}.` },
      ]),
    )
  );
}

/** @param {string} title @param {View} content */
const section = (title, content) => h("section.card.flush", {}, h("h2", {}, title), content);
