// Alerts: which are firing and since when, and the rules behind them.

import { call, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted, reading, visible } from "../core/format.js";
import { VERBATIM, badge, button, heading, name } from "../parts/basics.js";
import { checkbox, confirm, field, openForm, select } from "../parts/dialog.js";
import { empty } from "../parts/empty.js";
import { alertsCard } from "../parts/history.js";
import { icon } from "../parts/icons.js";
import { table } from "../parts/table.js";

/** @import { Alert, Page } from "../core/types.js" */

const MAX_FIRING = 200;
const KINDS = { limit: "A value passes a limit", silence: "A topic falls silent" };
const UNITS_MS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };

/** @returns {Page} */
export function alertsPage() {
  /** @type {Alert[]} */
  let alerts = [];
  const load = async () => (alerts = (await get("alerts")).items);
  const hint = "An alert fires when a value is too high or too low, or when a device falls silent.";
  const view = () => [
    heading(
      "Alerts",
      "Each change is also published under motemq/alerts/, and sent to the alert's webhook.",
      button([icon("add"), "Add an alert"], () => openAlert(alerts), "primary"),
    ),
    alertsCard(alerts, MAX_FIRING),
    h(
      "div.card.flush",
      {},
      alerts.length
        ? table(
            "Alerts",
            alerts.toSorted((a, b) => a.name.localeCompare(b.name)),
            (alert) => alert.name,
            [
              { title: "Alert", kind: "lead", cell: (alert) => name(alert.name) },
              { title: "State", cell: state },
              { title: "Fires when", kind: "wide", cell: condition },
              { title: "Actions", kind: "buttons", cell: (alert) => actions(alerts, alert) },
            ],
          )
        : empty("alerts", "No alerts yet", hint),
    ),
  ];
  return { title: "Alerts", load, view };
}

/** @param {Alert} alert */
function state({ firing, topics }) {
  if (firing) return badge(`firing for ${firing} of ${counted(topics, "topic")}`, "bad");
  return topics
    ? badge(`ok for ${counted(topics, "topic")}`, "good")
    : badge("no reading yet", "warn");
}

/** @param {Alert} alert */
function condition({ filter, field, above, below, silent_for_ms, hold_ms, webhook }) {
  const limits = Object.entries({ above, below }).flatMap(([side, limit]) =>
    limit === undefined ? [] : `${side} ${reading(limit)}`,
  );
  return [
    field && [name(field), " in "],
    name(filter),
    silent_for_ms ? ` is silent for ${timeText(silent_for_ms)}` : ` is ${limits.join(" or ")}`,
    hold_ms > 0 && ` for ${timeText(hold_ms)}`,
    webhook && h("small.muted.below", {}, `Posts to ${visible(webhook)}`),
  ];
}

/** @param {Alert[]} all @param {Alert} alert */
function actions(all, alert) {
  if (alert.configured) return badge("in the config file", "plain", "Change it there.");
  const remove = () =>
    confirm(
      "Delete this alert?",
      [name(alert.name), " stops watching, and its states are cleared."],
      "Delete",
      async () => {
        await call("DELETE", `alerts/${encodeURIComponent(alert.name)}`);
        return "Deleted the alert.";
      },
    );
  return h(
    "div.actions",
    {},
    button("Change", () => openAlert(all, alert), "small"),
    button("Delete", remove, "danger small"),
  );
}

/** @param {Alert[]} all @param {Alert} [alert] */
function openAlert(all, alert) {
  let kind = alert?.silent_for_ms ? "silence" : "limit";
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => (kind = target.value);
  /** @param {string} name @param {unknown} value @param {object} [more] */
  const input = (name, value, more) => h("input", { ...VERBATIM, name, value, ...more });
  const [number, required] = [{ type: "number", step: "any" }, true];
  const body = () => [
    !alert && field("Name", input("name", "", { required, autofocus: true })),
    h(
      "div.fields",
      {},
      field(
        "Topic or filter",
        input("filter", alert?.filter, { required, placeholder: "freezer/+" }),
      ),
      field("Field", input("field", alert?.field, { placeholder: "The whole message" })),
    ),
    field("Fires when", select({ value: kind, onchange }, KINDS)),
    kind === "silence" &&
      field(
        "Silent for",
        input("silent_for", timeText(alert?.silent_for_ms), { required }),
        "A time like 30m or 2h.",
      ),
    kind === "limit" &&
      h(
        "div.fields",
        {},
        field("Above", input("above", alert?.above, number)),
        field("Below", input("below", alert?.below, number)),
        field("For at least", input("hold", timeText(alert?.hold_ms)), "A time like 10m."),
        field(
          "Hysteresis",
          input("hysteresis", alert?.hysteresis || "", number),
          "How far back it must come.",
        ),
      ),
    field(
      "Webhook",
      input("webhook", "", { type: "url", placeholder: alert?.webhook ?? "https://" }),
    ),
    alert?.webhook && checkbox("keep", "Keep its webhook, unless another is given", true),
  ];
  /** @param {Record<string, string>} values */
  const submit = async ({ name = alert?.name ?? "", keep, ...keys }) => {
    if (!alert && all.some((other) => other.name === name)) {
      throw new Error("an alert has this name already; choose another");
    }
    const given = Object.entries(keys).map(([key, text]) => [key, text.trim() || undefined]);
    await call(
      "PUT",
      `alerts/${encodeURIComponent(name)}`,
      { keep_webhook: Boolean(keep) },
      Object.fromEntries(given),
    );
    return "Saved the alert.";
  };
  openForm({
    title: alert ? `Change ${visible(alert.name)}` : "Add an alert",
    body,
    verb: "Save",
    submit,
  });
}

/** A length of time as the settings write it. @param {number} [ms] */
function timeText(ms) {
  const [unit, size] = Object.entries(UNITS_MS).find(([, size]) => ms && ms % size === 0) ?? [];
  return ms && size ? `${ms / size}${unit}` : "";
}
