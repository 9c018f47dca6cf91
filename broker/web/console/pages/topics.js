// Topics: a tree that is fetched one open branch at a time, or a flat list of what a search finds.

import { call, get } from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { count, counted, rate, visible } from "../core/format.js";
import { refresh } from "../core/poll.js";
import { href } from "../core/route.js";
import { isFilter } from "../live/picker.js";
import {
  badge,
  button,
  facts,
  heading,
  name,
  notice,
  searchBox,
  searchText,
  when,
} from "../parts/basics.js";
import { confirm, openDialog } from "../parts/dialog.js";
import { empty, motemq } from "../parts/empty.js";
import { icon } from "../parts/icons.js";
import { payloadBlock, preview } from "../parts/payload.js";
import { openPublish } from "../parts/publish.js";
import { Listing, releaseRows, table } from "../parts/table.js";

/** @import { View } from "../core/dom.js" */
/** @import { Branch, Page, Status, Topic } from "../core/types.js" */
/** @typedef {{key: string, lead: View, path?: string, rate?: number, topic?: Topic, branch?: boolean}} Row */

/** A tree of so few topics starts out open, down to this depth. */
const SMALL_TREE = 24;
const OPEN_DEPTH = 3;

/** The branches that the user has opened or closed, by path. @type {Map<string, boolean>} */
const toggled = new Map();

/** @returns {Page} */
export function topicsPage() {
  /** What is under each open branch. @type {Map<string | undefined, Listing<Branch>>} */
  let levels = new Map();
  /** @type {Listing<Topic>} */
  const found = new Listing();
  let searching = false;

  /** @param {Status} status */
  async function load({ topics }) {
    const text = searchText();
    if (text) {
      await found.load(
        "topics",
        /[+#]/.test(text) && isFilter(text) ? { filter: text } : { search: text },
      );
    } else {
      const small = Math.max(topics.tracked, topics.retained) <= SMALL_TREE;
      const loaded = new Map();
      /** @param {string | undefined} under @param {number} depth @returns {Promise<unknown>} */
      const loadLevel = async (under, depth) => {
        const level = levels.get(under) ?? new Listing();
        loaded.set(under, level);
        await level.load("tree", { under });
        /** @type {Branch[]} */
        const open = level.items.filter(
          (b) => b.has_children && (toggled.get(b.path) ?? (small && depth < OPEN_DEPTH)),
        );
        return Promise.all(open.map(({ path }) => loadLevel(path, depth + 1)));
      };
      await loadLevel(undefined, 0);
      levels = loaded;
    }
    searching = Boolean(text);
  }

  /** @param {string | undefined} under @param {number} depth @returns {Row[]} */
  function rowsUnder(under, depth) {
    const level = levels.get(under);
    /** @param {...View} content */
    const indent = (...content) =>
      h("div.branch", { style: { "--depth": Math.min(depth, 12) } }, content);
    const rows = (level?.items ?? []).flatMap((branch) => {
      const { path, topic, has_children } = branch;
      const open = levels.has(path);
      const label = branch.name ? name(branch.name) : h("i.muted", {}, "(empty)");
      const onclick = () => {
        toggled.set(path, !open);
        refresh().then(releaseRows);
      };
      const lead = has_children
        ? indent(
            h("button.expander", { "aria-expanded": open, onclick }, icon("next"), label),
            h("span.muted", { title: "Topics here and below" }, count(branch.topics)),
          )
        : indent(h("span.leaf", {}, label));
      const row = {
        key: `topic ${path}`,
        lead,
        path,
        rate: branch.rate,
        topic,
        branch: has_children,
      };
      return [row, ...rowsUnder(path, depth + 1)];
    });
    return level?.hasPages
      ? [...rows, { key: `pager ${under}`, lead: indent(level.pager()) }]
      : rows;
  }

  /** @param {Status} status */
  function view(status) {
    const { tracked, retained, untracked_messages } = status.topics;
    const rows = searching
      ? found.items.map((topic) => {
          const { topic: path, rate } = topic;
          return { key: path, lead: name(path), path, rate, topic };
        })
      : rowsUnder(undefined, 0);
    const nothing = searching
      ? empty(
          "search",
          "No topic matches",
          "Try a part of its name, or a filter like sensors/+/battery.",
        )
      : empty(
          "topics",
          "No topics yet",
          "A topic appears when something is first published to it. Use Publish, or a terminal:",
          motemq(status, "pub", "sensors/attic/temperature", "21.5", "--retain"),
        );
    return [
      heading(
        "Topics",
        `${counted(tracked, "topic")} since the start, ${count(retained)} with a retained value.`,
        button([icon("send"), "Publish"], () => openPublish(), "primary"),
      ),
      untracked_messages > 0 &&
        notice(
          "info",
          `The room for topic statistics is full. ${counted(untracked_messages, "message")} went to topics that are not listed here, and they were routed as usual.`,
        ),
      h(
        "div.card.flush",
        {},
        h("div.toolbar", {}, searchBox("Search topics, or give a filter")),
        rows.length ? topicsTable(rows) : nothing,
        searching && found.pager(),
      ),
    ];
  }

  return { title: "Topics", load, view };
}

/** @param {Row[]} rows */
export function topicsTable(rows) {
  /** @param {Topic} topic */
  const value = (topic) => {
    const props = { title: "Show the whole value", onclick: () => openTopic(topic) };
    return h("div.value", {}, h("button.link", props, preview(topic)), marks(topic));
  };
  /** @param {Row} row */
  const plot = ({ path, branch }) => {
    if (path === undefined) return;
    const topic = branch ? `${path}/#` : path;
    const label = `Plot ${visible(topic)}`;
    const props = { href: href("live", { topic }), title: label, "aria-label": label };
    return h("a.icon-button", props, icon("live"));
  };
  return h(
    "div.tree",
    {},
    table("Topics", rows, (row) => row.key, [
      { title: "Topic", kind: "lead", cell: (row) => row.lead },
      { title: "Last value", kind: "wide", cell: ({ topic }) => topic && value(topic) },
      {
        title: "Rate",
        kind: "number",
        cell: (row) => row.rate !== undefined && perSecond(row.rate),
      },
      { title: "Seen", kind: "number", cell: ({ topic }) => topic && when(topic.received_at_ms) },
      { title: "Plot", kind: "buttons", cell: plot },
    ]),
  );
}

/** @param {number} n */
const perSecond = (n) => (n < 0.005 ? h("span.muted", {}, "idle") : `${rate(n)}/s`);

/** @param {Topic} topic */
function marks({ retained, earlier_retained, queues }) {
  const nobody = "No subscription or group matches this topic, so nobody gets its messages.";
  return [
    retained && !earlier_retained && badge("retained", "info"),
    !queues && badge("no subscriber", "plain", nobody),
  ];
}

/** @param {Topic} last */
function openTopic(last) {
  const { topic } = last;
  const showWhole = (/** @type {Topic} */ whole) => ((last = whole), redraw());
  // If this fails, the dialog goes on saying that it has only the start.
  if (last.truncated || last.earlier_retained?.truncated)
    get("topic", { topic }).then(showWhole, () => {});
  const clear = () =>
    confirm(
      "Clear the retained value?",
      ["New subscribers to ", name(topic), " will get nothing until its next message."],
      "Clear",
      async () => {
        await call("DELETE", "retained", { topic });
        return "Cleared the retained value.";
      },
    );
  openDialog("Last value", () => [
    h("p", {}, name(topic), " ", marks(last)),
    payloadBlock(last),
    facts({
      Received: when(last.received_at_ms),
      Rate: perSecond(last.rate),
      Messages: count(last.messages),
      Reaches: counted(last.queues, "queue"),
    }),
    last.earlier_retained && [
      h(
        "p",
        {},
        badge("retained", "info"),
        " New subscribers get this earlier value, from ",
        when(last.earlier_retained.received_at_ms),
        ".",
      ),
      payloadBlock(last.earlier_retained),
    ],
    h(
      "div.actions",
      {},
      last.retained && button("Clear retained value", clear, "danger"),
      button("Publish here", () => openPublish(topic)),
      h("a.button", { href: href("live", { topic }) }, "Plot"),
    ),
  ]);
}
