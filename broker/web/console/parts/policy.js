// The form that sets a queue's quota and policy.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes } from "../core/format.js";
import { field, openForm, select } from "./dialog.js";

/** @import { Queue } from "../core/types.js" */

export const WHEN_FULL = { reject: "Refuse new messages", "drop-oldest": "Drop the oldest" };

const UNITS = { 1: "bytes", [2 ** 10]: "KiB", [2 ** 20]: "MiB", [2 ** 30]: "GiB" };
const INHERITED = "As in the settings";

/** @param {Queue} queue */
export function openPolicy({ id, policy, quota_bytes }) {
  const unit = Object.keys(UNITS).findLast((size) => quota_bytes % Number(size) === 0);
  const quota = policy.quota_bytes && policy.quota_bytes / Number(unit);
  const number = { type: "number", placeholder: INHERITED };
  const body = () => [
    h("p.muted", {}, "This is stored with the queue, and outranks the settings."),
    h(
      "div.fields",
      {},
      field(
        "Quota",
        h("input", { ...number, name: "quota", min: 0, step: "any", value: quota }),
        `It is ${bytes(quota_bytes)} now.`,
      ),
      field("Unit", select({ name: "unit", value: unit }, UNITS)),
    ),
    field(
      "When full",
      select({ name: "full", value: policy.when_full }, { "": INHERITED, ...WHEN_FULL }),
    ),
    field(
      "Most attempts",
      h("input", { ...number, name: "attempts", min: 0, value: policy.max_attempts }),
      "After this many failures, a message becomes a dead letter. 0 means no limit.",
    ),
  ];
  /** @param {Record<string, string>} values */
  const submit = async ({ quota, unit, full, attempts }) => {
    const wanted = {
      quota_bytes: quota ? Math.round(Number(quota) * Number(unit)) : undefined,
      when_full: full || undefined,
      max_attempts: attempts ? Number(attempts) : undefined,
    };
    await call("PUT", `queues/${id}/policy`, {}, wanted);
    return "Set the policy.";
  };
  openForm({ title: "Policy and quota", body, verb: "Save", submit });
}
