// The form that publishes a message, now or later.

import { call } from "../core/api.js";
import { remote } from "../core/clock.js";
import { h } from "../core/dom.js";
import { VERBATIM } from "./basics.js";
import { Caution, checkbox, field, openForm, select } from "./dialog.js";

const TIMINGS = { now: "Now", delay: "After a delay", at: "At a time" };
const UNITS_MS = { 1000: "seconds", 60000: "minutes", 3600000: "hours", 86400000: "days" };

/** @param {string} [topic] @param {keyof typeof TIMINGS} [timing] */
export function openPublish(topic, timing = "now") {
  const onchange = (/** @type {{target: {value: typeof timing}}} */ { target }) => {
    timing = target.value;
  };
  const required = true;
  const body = () => [
    field(
      "Topic",
      h("input", { ...VERBATIM, name: "topic", value: topic, required, autofocus: !topic }),
    ),
    field(
      "Payload",
      h("textarea", { ...VERBATIM, name: "payload", rows: 4, autofocus: Boolean(topic) }),
    ),
    h(
      "div.fields",
      {},
      field(
        "QoS",
        select({ name: "qos", value: "1" }, { 0: "0: at most once", 1: "1: at least once" }),
      ),
      field("When", select({ name: "timing", value: timing, onchange }, TIMINGS)),
    ),
    timing === "delay" &&
      h(
        "div.fields",
        {},
        field(
          "Delay",
          h("input", { name: "delay", type: "number", min: 0, step: "any", value: 30, required }),
        ),
        field("Unit", select({ name: "unit" }, UNITS_MS)),
      ),
    timing === "at" &&
      field("Time", h("input", { name: "at", type: "datetime-local", step: 1, required })),
    checkbox("retain", "Retain as the topic's last value"),
  ];
  openForm({ title: "Publish a message", body, verb: "Publish", submit });
}

/** @param {Record<string, string>} values @param {boolean} isSure */
async function submit({ topic, payload, qos, timing, delay, unit, at, retain }, isSure) {
  const isPast = new Date(at).getTime() <= Date.now();
  if (isPast && !isSure) {
    throw new Caution("That time has passed, so the message would go out at once", "Publish now");
  }
  const query = {
    topic,
    qos,
    retain: Boolean(retain),
    delay_ms: delay && Math.round(Number(delay) * Number(unit)),
    at_ms: at && remote(new Date(at).getTime()),
  };
  const { id, matched } = await call("POST", "publish", query, new Blob([payload]));
  const which = id ? ` message ${id}` : "";
  if (timing !== "now" && !isPast) return `Scheduled${which}.`;
  return matched === false
    ? `Published${which}, but nobody subscribes to it.`
    : `Published${which}.`;
}
