// Clients: those that are connected, and why the others were disconnected or refused.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, sentence, visible } from "../core/format.js";
import { choice, href, param } from "../core/route.js";
import { badge, button, heading, name, searchBox, segments, when } from "../parts/basics.js";
import { confirm } from "../parts/dialog.js";
import { empty, motemq } from "../parts/empty.js";
import { Listing, table } from "../parts/table.js";

/** @import { Client, Page, Status } from "../core/types.js" */
/** @import { Tone } from "../parts/basics.js" */

const STATES = { "": "All", online: "Online", asleep: "Asleep", gone: "Gone", refused: "Refused" };
/** @type {Record<Client["state"], Tone>} */
const TONES = { online: "good", asleep: "info", gone: "plain", refused: "bad" };
/** @type {Record<string, string>} */
const PROTOCOLS = { native: "Native", json: "JSON", mqtt: "MQTT", folkmq: "FolkMQ" };

/** @returns {Page} */
export function clientsPage() {
  /** @type {Listing<Client>} */
  const clients = new Listing();
  const state = () => choice("state", STATES, "");
  const load = () => clients.load("clients", { state: state() || undefined, search: param("q") });

  /** @param {Status} status */
  function view(status) {
    const nothing =
      state() || param("q")
        ? empty("search", "No client matches", "Try another state, or a part of its name.")
        : empty(
            "clients",
            "Nobody has connected yet",
            "Clients of every protocol show here, and so does why each one left. Connect one:",
            motemq(status, "sub", "#"),
          );
    return [
      heading(
        "Clients",
        `${count(status.clients.online)} online, ${count(status.clients.asleep)} asleep.`,
      ),
      h(
        "div.card.flush",
        {},
        h(
          "div.toolbar",
          {},
          searchBox("Search clients"),
          segments("State", "state", STATES, state()),
        ),
        clients.isEmpty
          ? nothing
          : table("Clients", clients.items, ({ id }) => id, [
              { title: "Client", kind: "lead", cell: identity },
              { title: "State", cell: (client) => badge(client.state, TONES[client.state]) },
              { title: "Protocol", cell: protocol },
              { title: "What happened", kind: "wide", cell: activity },
              { title: "Queue", kind: "number", cell: queue },
              { title: "Actions", kind: "buttons", cell: disconnectButton },
            ]),
        clients.pager(),
      ),
    ];
  }

  return { title: "Clients", load, view };
}

/** @param {Client} client */
function identity({ name: given, account, address }) {
  return [
    given ? name(given) : h("i.muted", {}, "no name"),
    h("small.muted.below", {}, account && [name(account), address && " at "], address),
  ];
}

/** @param {Client} client */
function protocol({ protocol, transport }) {
  const transportName = transport?.toUpperCase().replace(/^WS$/, "WebSocket");
  const parts = [protocol && (PROTOCOLS[protocol] ?? protocol), transportName].filter(Boolean);
  return parts.length > 0 && h("span.nowrap", {}, parts.join(" over "));
}

/** @param {Client} client */
function activity(client) {
  const { state, connected_at_ms, heard_at_ms, left_at_ms, reason, code, times, forbidden } =
    client;
  if (state === "online") {
    return [
      connected_at_ms && ["Connected ", when(connected_at_ms)],
      heard_at_ms && h("small.muted.below", {}, "Last heard ", when(heard_at_ms)),
      !!forbidden && h("small.muted.below", {}, `Requests outside its rights: ${count(forbidden)}`),
    ];
  }
  const detail = [
    left_at_ms && when(left_at_ms),
    code && ` · ${code}`,
    times !== undefined && times > 1 && ` · ${count(times)} times in a row`,
  ];
  return [reason && sentence(visible(reason)), h("small.muted.below", {}, detail)];
}

/** @param {Client} client */
function queue({ queue, waiting = 0, in_flight = 0 }) {
  const label = waiting + in_flight ? `${count(waiting + in_flight)} queued` : "empty";
  return queue && h("a", { href: href(`queues/${queue}`) }, label);
}

/** @param {Client} client */
function disconnectButton({ id, state, name: given, address }) {
  const who = name(given ?? address ?? "It");
  const ask = () =>
    confirm(
      "Disconnect this client?",
      [who, " loses its connection. It may come back."],
      "Disconnect",
      async () => {
        await call("DELETE", `clients/${id}`);
        return "Disconnected the client.";
      },
    );
  return state === "online" && button("Disconnect", ask, "danger small");
}
