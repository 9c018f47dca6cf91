// Messages that wait for their time.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, counted } from "../core/format.js";
import { choice } from "../core/route.js";
import {
  backTo,
  button,
  exactlyWhen,
  heading,
  name,
  searchBox,
  searchText,
  segments,
} from "../parts/basics.js";
import { confirm } from "../parts/dialog.js";
import { empty, motemq } from "../parts/empty.js";
import { icon } from "../parts/icons.js";
import { messageColumns } from "../parts/message.js";
import { openPublish } from "../parts/publish.js";
import { Listing, table } from "../parts/table.js";

/** @import { Message, Page, Status } from "../core/types.js" */

const ORDERS = { "": "Soonest first", published: "As published" };

/** @returns {Page} */
export function scheduledPage() {
  /** @type {Listing<Message>} */
  const messages = new Listing();
  const order = () => choice("order", ORDERS, "");
  const load = () => messages.load("schedules", { order: order() || "due", search: searchText() });

  /** @param {Status} status */
  const view = (status) => [
    backTo("queues", "Queues"),
    heading(
      "Scheduled",
      `${counted(status.scheduled.messages, "message")}, ${bytes(status.scheduled.bytes)}. Each is routed when it is due.`,
      button([icon("clock"), "Schedule"], () => openPublish(undefined, "delay"), "primary"),
    ),
    h(
      "div.card.flush",
      {},
      h(
        "div.toolbar",
        {},
        searchBox("Search topics and payloads"),
        segments("Order", "order", ORDERS, order()),
      ),
      messages.isEmpty && searchText()
        ? empty("search", "No message matches", "Try a part of its topic or its payload.")
        : messages.isEmpty
          ? empty(
              "clock",
              "Nothing is scheduled",
              "A message can wait for a delay or a time, also across a restart:",
              motemq(status, "pub", "lamps/hall", "off", "--delay", "10m"),
            )
          : table("Scheduled messages", messages.items, ({ id }) => id, [
              ...messageColumns(),
              {
                title: "Due",
                kind: "number",
                cell: ({ due_at_ms }) => due_at_ms && exactlyWhen(due_at_ms),
              },
              {
                title: "Actions",
                kind: "buttons",
                cell: (m) => button("Cancel", () => cancel(m), "danger small"),
              },
            ]),
      messages.pager(),
    ),
  ];
  return { title: "Scheduled", load, view };
}

/** @param {Message} message */
function cancel({ id, topic }) {
  const consequence = ["It will never be published to ", name(topic), "."];
  confirm("Cancel this message?", consequence, "Cancel message", async () => {
    await call("DELETE", `schedules/${id}`);
    return `Cancelled message ${id}.`;
  });
}
