// The form that sets a queue's quota and policy.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, counted } from "../core/format.js";
import { Caution, field, openForm, select } from "./dialog.js";

/** @import { Queue } from "../core/types.js" */

export const WHEN_FULL = { reject: "Refuse new messages", "drop-oldest": "Drop the oldest" };

const UNITS = { 1: "bytes", [2 ** 10]: "KiB", [2 ** 20]: "MiB", [2 ** 30]: "GiB" };
const INHERITED = "As in the settings";

/** Where the browser keeps the unit in which a quota was last given. */
const LAST_UNIT = "quota unit";

/** @param {Queue} queue */
export function openPolicy({ id, policy, policy_tag, quota_bytes }) {
  /** @param {string} size */
  const inUnit = (size) => Number((quota_bytes / Number(size)).toFixed(3));
  /** @param {string} size */
  const isExact = (size) => Math.round(inUnit(size) * Number(size)) === quota_bytes;
  const exact = Object.keys(UNITS).filter(isExact);
  const unit =
    exact.find((size) => policy.quota_bytes && size === localStorage.getItem(LAST_UNIT)) ??
    exact.findLast((size) => inUnit(size) >= 1) ??
    "1";
  const quota = policy.quota_bytes && inUnit(unit);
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
  /** @param {Record<string, string>} values @param {boolean} isSure */
  const submit = async ({ quota, unit, full, attempts }, isSure) => {
    const wanted = {
      quota_bytes: quota ? Math.round(Number(quota) * Number(unit)) : undefined,
      when_full: full || undefined,
      max_attempts: attempts ? Number(attempts) : undefined,
    };
    /** @param {boolean} dry_run */
    const put = (dry_run) =>
      call("PUT", `queues/${id}/policy`, { expected: policy_tag, dry_run }, wanted);
    const { would_drop } = isSure ? { would_drop: 0 } : await put(true);
    if (would_drop) {
      const lost = `about ${counted(would_drop, "message")}`;
      throw new Caution(
        `The queue holds more than that. It would drop its oldest: ${lost}`,
        "Drop and save",
      );
    }
    localStorage.setItem(LAST_UNIT, unit);
    await put(false);
    return "Set the policy.";
  };
  openForm({ title: "Policy and quota", body, verb: "Save", submit });
}
