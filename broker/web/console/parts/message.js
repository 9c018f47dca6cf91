// A message in a queue or a schedule: its columns in a table, and its details.

import { h } from "../core/dom.js";
import { count, visible } from "../core/format.js";
import { exactlyWhen, facts, name, when } from "./basics.js";
import { openDialog } from "./dialog.js";
import { payloadBlock, preview } from "./payload.js";

/** @import { Message } from "../core/types.js" */
/** @import { Column } from "./table.js" */

/**
 * @param {(message: Message) => string} [download] Where its whole payload is.
 * @returns {Column<Message>[]}
 */
export function messageColumns(download) {
  /** @param {Message} message */
  const payload = (message) => {
    const onclick = () => openMessage(message, download?.(message));
    return h(
      "div.value",
      {},
      h("button.link", { title: "Show the message", onclick }, preview(message)),
    );
  };
  return [
    { title: "Topic", kind: "lead", cell: ({ topic }) => name(topic) },
    { title: "Payload", kind: "wide", cell: payload },
    { title: "Received", kind: "number", cell: (message) => when(message.received_at_ms) },
  ];
}

/** @param {Message} message @param {string} [href] */
function openMessage(message, href) {
  const { id, due_at_ms, expires_at_ms, content_type } = message;
  const download = `message-${id}`;
  openDialog(`Message ${id}`, () => [
    h("p", {}, name(message.topic)),
    payloadBlock(message),
    facts({
      Received: when(message.received_at_ms),
      Due: due_at_ms && exactlyWhen(due_at_ms),
      Expires: expires_at_ms && exactlyWhen(expires_at_ms),
      QoS: message.qos,
      "Failed attempts": count(message.failures),
      Retain: message.retain && "yes",
      "Content type": content_type && visible(content_type),
    }),
    href && h("div.actions", {}, h("a.button", { href, download }, "Download the payload")),
  ]);
}
