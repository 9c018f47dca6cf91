// Clients: those that are connected, and why the others were disconnected or refused.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, counted, rate, sentence, visible } from "../core/format.js";
import { choice, href } from "../core/route.js";
import {
  badge,
  button,
  heading,
  name,
  searchBox,
  searchText,
  segments,
  when,
} from "../parts/basics.js";
import { confirm } from "../parts/dialog.js";
import { empty, motemq } from "../parts/empty.js";
import { Listing, table } from "../parts/table.js";

/** @import { Client, Page, Status } from "../core/types.js" */
/** @import { Tone } from "../parts/basics.js" */

const STATES = {
  "": "All",
  online: "Online",
  asleep: "Asleep",
  revoked: "Revoked",
  gone: "Gone",
  refused: "Refused",
};
/** @type {Record<Client["state"], Tone>} */
const TONES = { online: "good", asleep: "info", revoked: "warn", gone: "plain", refused: "bad" };
/** @type {Record<string, string>} */
const PROTOCOLS = {
  native: "Native",
  json: "JSON",
  mqtt: "MQTT",
  mqttsn: "MQTT-SN",
  folkmq: "FolkMQ",
};

const FAULTS = { "shared-id": "shared id", "reconnect-loop": "reconnect loop" };

/** It outlives the page, so that going back finds it as it was. @type {Listing<Client>} */
const clients = new Listing();

/** @returns {Page} */
export function clientsPage() {
  const state = () => choice("state", STATES, "");
  const load = () => clients.load("clients", { state: state() || undefined, search: searchText() });

  /** @param {Status} status */
  function view(status) {
    const nothing =
      state() || searchText()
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
          : table("Clients", clients.items, rowKey, [
              { title: "Client", kind: "lead", cell: identity },
              { title: "State", cell: stateBadges },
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

/** A row's id changes with each connection, and its place should not. @param {Client} client */
function rowKey({ device, name, account, address, reason }) {
  return device ?? JSON.stringify([name, account, address?.replace(/:\d+$/, ""), reason]);
}

/** @param {Client} client */
export function stateBadges({ state, fault }) {
  return [badge(state, TONES[state]), fault && [" ", badge(FAULTS[fault], "bad")]];
}

/** Says what is wrong with a client's reconnects. @param {Client} client */
export function faultText({ fault, reconnects_per_minute = 0, address, previous_address }) {
  const often = `${rate(reconnects_per_minute)} times a minute`;
  const hosts = new Set([address, previous_address].map((it) => it?.replace(/:\d+$/, "")));
  const where = hosts.size > 1 && previous_address ? `, from ${[...hosts].join(" and ")}` : "";
  if (fault === "reconnect-loop") return `It reconnects ${often}.`;
  return (
    fault && `Two devices seem to share this id${where}. They take over from each other ${often}.`
  );
}

/** @param {Client} client */
function identity({ name: given, account, address, device }) {
  const label = given ? name(given) : h("i", { class: !device && "muted" }, "no name");
  return [
    device ? h("a", { href: href(`clients/${device}`) }, label) : label,
    h("small.muted.below", {}, account && [name(account), address && " at "], address),
  ];
}

/** @param {Client} client */
export function protocol({ protocol, transport }) {
  const transportName = transport?.toUpperCase().replace(/^WS$/, "WebSocket");
  const parts = [protocol && (PROTOCOLS[protocol] ?? protocol), transportName].filter(Boolean);
  return parts.length > 0 && h("span.nowrap", {}, parts.join(" over "));
}

/** @param {Client} client */
function activity(client) {
  const { state, connected_at_ms, heard_at_ms, left_at_ms, reason, code, times } = client;
  const refusals = client.refusals.map(
    ({ cause, count }) => `${counted(count, "time")} for ${cause}`,
  );
  const trouble = [
    client.fault && h("small.tone.bad.below", {}, faultText(client)),
    refusals.length > 0 && h("small.tone.warn.below", {}, `Refused ${refusals.join(", ")}.`),
  ];
  if (state === "online") {
    return [
      connected_at_ms && ["Connected ", when(connected_at_ms)],
      heard_at_ms && h("small.muted.below", {}, "Last heard ", when(heard_at_ms)),
      trouble,
    ];
  }
  const detail = [
    left_at_ms && when(left_at_ms),
    code && ` · ${code}`,
    times !== undefined && times > 1 && ` · ${count(times)} times in a row`,
  ];
  const why = state === "revoked" ? "its account was removed, so it cannot come back" : reason;
  return [why && sentence(visible(why)), h("small.muted.below", {}, detail), trouble];
}

/** @param {Client} client */
export function queue({ queue, waiting = 0, in_flight = 0 }) {
  const label = waiting + in_flight ? `${count(waiting + in_flight)} queued` : "empty";
  return queue && h("a", { href: href(`queues/${queue}`) }, label);
}

/** @param {Client} client */
export function disconnectButton({ id, state, name: given, address }) {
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
