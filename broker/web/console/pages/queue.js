// One queue: its messages by state, and what an operator can do with them.

import { ApiError, apiUrl, call, get } from "../core/api.js";
import { local } from "../core/clock.js";
import { h } from "../core/dom.js";
import { bytes, count, counted, visible } from "../core/format.js";
import { choice, href, hrefWith } from "../core/route.js";
import {
  backTo,
  badge,
  button,
  counter,
  facts,
  heading,
  meter,
  notice,
  when,
} from "../parts/basics.js";
import { confirm } from "../parts/dialog.js";
import { empty, motemq } from "../parts/empty.js";
import { messageColumns } from "../parts/message.js";
import { WHEN_FULL, openPolicy } from "../parts/policy.js";
import { Listing, table } from "../parts/table.js";
import { attempt } from "../parts/toast.js";
import { hungFor, oldest, queueFilters, queueName } from "./queues.js";

/** @import { Message, MessageState, Page, Queue, Status } from "../core/types.js" */
/** @import { Tone } from "../parts/basics.js" */
/** @import { Column } from "../parts/table.js" */

/** @type {Record<MessageState, {label: string, meaning: string, tone?: Tone}>} */
const STATES = {
  waiting: { label: "Waiting", meaning: "These have not been handed to a member yet." },
  in_flight: { label: "In flight", meaning: "A member has these, and has yet to ack them." },
  retrying: {
    label: "Retrying",
    meaning: "These failed, and wait for another attempt.",
    tone: "warn",
  },
  dead: {
    label: "Dead letters",
    meaning: "These were given up on, and wait for you.",
    tone: "bad",
  },
};

/** @param {string} id @returns {Page} */
export function queuePage(id) {
  /** @type {Queue | undefined} */
  let queue;
  /** @type {Listing<Message>} */
  const messages = new Listing();
  /** The state of the messages shown. It lags the URL during a load. @type {MessageState} */
  let state = "waiting";

  async function load() {
    const wanted = choice("state", STATES, "waiting");
    try {
      queue = await get(`queues/${id}`);
      await messages.load(`queues/${id}/messages`, { state: wanted });
      state = wanted;
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 404)) throw error;
      queue = undefined;
    }
  }

  /** @param {Status} status */
  function view(status) {
    const back = backTo("queues", "Queues");
    if (!queue) {
      const gone = empty(
        "queues",
        "No such queue",
        "It was deleted, or ended with its connection.",
      );
      return [back, heading(`Queue ${id}`, ""), h("div.card", {}, gone)];
    }
    const shown = queue;
    /** A dialog calls this, since it stays open while the queue changes. */
    const latest = () => queue ?? shown;
    const kind = queue.kind.replace(/^./, (c) => c.toUpperCase());
    const source = queue.filter_count ? [" on ", queueFilters(queue, 16)] : " with no filter";
    return [
      back,
      heading(queueName(queue), [kind, source], queue.kind !== "watch" && queueButtons(latest)),
      advice(queue),
      summary(queue),
      h(
        "div.card.flush",
        {},
        tabs(queue, state),
        h(
          "div.toolbar",
          {},
          h("p.muted", {}, STATES[state].meaning),
          queue[state] > 0 && actions(latest, state),
        ),
        messages.isEmpty
          ? nothing(status, queue, state)
          : table(
              "Messages",
              messages.items,
              (message) => message.position,
              columns(latest, state),
            ),
        messages.pager(queue[state]),
      ),
    ];
  }

  return { title: "Queue", load, view };
}

/** Says why messages are not moving, or are being lost. @param {Queue} queue */
function advice(queue) {
  const { kind, members, waiting, in_flight, dropped, bytes, quota_bytes, when_full } = queue;
  const held = `${counted(in_flight, "message is", "messages are")} in flight`;
  const outcome = when_full === "reject" ? "new messages are refused" : "its oldest are dropped";
  const absent = kind === "group" ? "No member is connected" : "Its client is away";
  return [
    hungFor(queue) &&
      notice(
        "bad",
        `${held}, and none has been acked for ${hungFor(queue)}. A member may have hung.`,
      ),
    !members && waiting > 0 && notice("info", `${absent}, so its messages wait.`),
    bytes >= quota_bytes * 0.95 && notice("warn", `It is about full, and then ${outcome}.`),
    dropped > 0 &&
      notice(
        "warn",
        `It has dropped ${counted(dropped, "message")} since the start. `,
        h("a", { href: href("overview") }, "See the causes"),
      ),
  ];
}

/** @param {Queue} queue */
function summary(queue) {
  return h(
    "div.card",
    {},
    facts({
      Members: count(queue.members),
      "Oldest message": oldest(queue),
      Size: [
        `${bytes(queue.bytes)} of ${bytes(queue.quota_bytes)}`,
        meter("Size against its quota", queue.bytes, queue.quota_bytes),
      ],
      "When full": WHEN_FULL[queue.when_full],
      Attempts: queue.max_attempts ? `At most ${count(queue.max_attempts)}` : "No limit",
    }),
  );
}

/** @param {Queue} queue @param {MessageState} current */
function tabs(queue, current) {
  const states = /** @type {MessageState[]} */ (Object.keys(STATES));
  const links = states.map((state) =>
    h(
      "a",
      { href: hrefWith({ state }), "aria-current": state === current },
      STATES[state].label,
      h("b", {}, counter(queue[state], STATES[state].tone)),
    ),
  );
  return h("nav.tabs", { "aria-label": "Messages by state" }, links);
}

/** @param {() => Queue} latest @param {MessageState} state @returns {Column<Message>[]} */
function columns(latest, state) {
  const queue = latest();
  /** @type {Column<Message>[]} */
  const all = messageColumns(({ position }) => apiUrl(`queues/${queue.id}/messages/${position}`));
  if (state !== "waiting") {
    all.push({ title: "Failures", kind: "number", cell: ({ failures }) => counter(failures) });
  }
  if (state === "retrying") {
    all.push({ title: "Next try", kind: "number", cell: (m) => m.due_at_ms && when(m.due_at_ms) });
  }
  if (state === "retrying" || state === "dead") {
    all.push({ title: "Actions", kind: "buttons", cell: (m) => actions(latest, state, m) });
  }
  return all;
}

/** For one message, or for all. @param {() => Queue} latest @param {MessageState} state @param {Message} [message] */
function actions(latest, state, message) {
  const { position, expires_at_ms = Infinity } = message ?? {};
  let most = 0;
  /** @param {string} method @param {string} path @param {string} done */
  const apply = (method, path, done) => async () => {
    const query = { position, most: method === "DELETE" ? most : undefined };
    const { count, expired } = await call(method, `queues/${latest().id}/${path}`, query);
    const left = `${counted(expired, "message has", "messages have")} expired, and cannot be replayed.`;
    if (expired && !count) throw new Error(left);
    return `${done} ${counted(count, "message")}.${expired ? ` ${left}` : ""}`;
  };
  const [all, size] = position ? ["", "small"] : [" all", ""];
  const consequence = () => {
    most = position ? 1 : latest().dead;
    return [
      queueName(latest()),
      ` loses ${counted(most, "dead letter")}. What is deleted cannot be replayed.`,
    ];
  };
  const title = position ? "Delete this dead letter?" : "Delete the dead letters?";
  const remove = () =>
    confirm(title, consequence, "Delete", apply("DELETE", "dead-letters", "Deleted"));
  return h(
    "div.actions",
    {},
    state === "retrying" &&
      button(`Retry${all} now`, () => attempt(apply("POST", "retry", "Retrying")), size),
    state === "dead" && [
      local(expires_at_ms) <= Date.now()
        ? badge("expired", "warn", "It has expired, and cannot be replayed.")
        : button(`Replay${all}`, () => attempt(apply("POST", "replay", "Replayed")), size),
      button(`Delete${all}`, remove, `danger ${size}`),
    ],
  );
}

/** @param {() => Queue} latest */
function queueButtons(latest) {
  const queue = latest();
  const path = `queues/${queue.id}`;
  const idle = () => latest().waiting + latest().retrying + latest().dead;
  /** What the dialog last showed. @type {{most?: number, through?: string}} */
  let shown = {};
  const consequence = () => {
    const { through } = latest();
    const present = counted(idle(), "message");
    shown = through ? { most: idle(), through } : {};
    const loss = through
      ? `${present}: those that are waiting, retrying or dead. What is in flight stays, and so does what arrives later`
      : `all that it holds on every node when you confirm: ${present} at present`;
    return [queueName(queue), ` loses ${loss}.`];
  };
  const purge = () =>
    confirm(`Purge ${visible(queue.name)}?`, consequence, "Purge", async () => {
      const { count } = await call("DELETE", `${path}/messages`, shown);
      return `Purged ${counted(count, "message")}.`;
    });
  const whoever = queue.kind === "group" ? "Its members are told." : "Its client is disconnected.";
  const remove = () =>
    confirm(
      `Delete this ${queue.kind}?`,
      () => [
        queueName(queue),
        ` stops collecting, and loses all its messages: ${count(idle() + latest().in_flight)} at present. ${whoever}`,
      ],
      "Delete",
      async () => {
        await call("DELETE", path);
        location.replace(href("queues"));
        return `Deleted the ${queue.kind}.`;
      },
    );
  return [
    button("Set policy", () => openPolicy(queue)),
    button("Purge", purge, "danger"),
    button(`Delete ${queue.kind}`, remove, "danger"),
  ];
}

/** @param {Status} status @param {Queue} queue @param {MessageState} state */
function nothing(status, { filters: [filter], max_attempts }, state) {
  if (state === "dead") {
    const never =
      "Retries go on for ever here. Set a policy with a limit on attempts to change that.";
    return empty(
      "check",
      "No dead letters",
      max_attempts ? "Nothing has run out of attempts." : never,
    );
  }
  if (state === "retrying")
    return empty("check", "No retries", "Nothing waits after a failed attempt.");
  if (state === "in_flight") return empty("check", "Nothing in flight", "No member owes an ack.");
  if (!filter)
    return empty("check", "Nothing is waiting", "Its client has not subscribed to anything.");
  const sample = motemq(status, "pub", filter.replace(/[+#]/g, "test"), "hello");
  return empty("check", "Nothing is waiting", "To send it a message:", sample);
}
