// Modal dialogs. The browser's own element traps the focus, and closes on Escape.

import { h, mount } from "../core/dom.js";
import { refresh } from "../core/poll.js";
import { button, iconButton, notice } from "./basics.js";
import { explain, toast } from "./toast.js";

/** @import { Props, View } from "../core/dom.js" */

/** @param {string} title @param {(close: () => void) => View} body */
export function openDialog(title, body) {
  closeDialogs();
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const close = () => dialog.close();
  dialog.setAttribute("aria-label", title);
  const unmount = mount(dialog, () => [
    h("div.dialog-title", {}, h("h2", {}, title), iconButton("close", "Close", close)),
    body(close),
  ]);
  dialog.onclose = () => {
    unmount();
    dialog.remove();
  };
  dialog.showModal();
}

export function closeDialogs() {
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
}

/** A form's action throws this to ask once more. `verb` then names the button that goes ahead. */
export class Caution extends Error {
  /** @param {string} consequence @param {string} verb */
  constructor(consequence, verb) {
    super(consequence);
    this.verb = verb;
  }
}

/** @typedef {Record<string, string>} Values */

/**
 * A dialog that stays open, with the reason, if its action fails.
 *
 * @param {object} form
 * @param {string} form.title
 * @param {() => View} form.body
 * @param {string} form.verb
 * @param {boolean} [form.destructive]
 * @param {(values: Values, isSure: boolean) => Promise<string>} form.submit Returns what to report.
 *   `isSure` says that it has thrown a `Caution` for these values.
 */
export function openForm({ title, body, verb, destructive = false, submit }) {
  /** @type {unknown} */
  let problem;
  let busy = false;
  openDialog(title, (close) => {
    const caution = problem instanceof Caution ? problem : undefined;
    const onsubmit = async (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
      event.preventDefault();
      if (busy) return;
      const isSure = problem instanceof Caution;
      [busy, problem] = [true, undefined];
      try {
        const values = /** @type {Values} */ (Object.fromEntries(new FormData(event.target)));
        toast(await submit(values, isSure));
        close();
      } catch (error) {
        problem = error;
      }
      busy = false;
      refresh();
    };
    const oninput = () => problem instanceof Caution && (problem = undefined);
    // Once the action is under way, it is too late to keep anything.
    const cancel = button(destructive ? "Keep" : "Cancel", close);
    Object.assign(cancel.props, { autofocus: destructive, disabled: busy });
    const go = {
      class: destructive || caution ? "danger filled" : "primary",
      "aria-busy": busy,
      // A double click, whether here or on what opened this, must not answer the question.
      onclick: (/** @type {MouseEvent} */ event) => event.detail > 1 && event.preventDefault(),
    };
    return h(
      "form",
      { onsubmit, oninput },
      body(),
      Boolean(problem) && notice(caution ? "warn" : "bad", explain(problem)),
      h("div.actions", {}, cancel, h("button.button", go, caution?.verb ?? verb)),
    );
  });
}

/**
 * Asks before something that cannot be undone.
 *
 * @param {string} title @param {View | (() => View)} consequence A function is kept up to date.
 * @param {string} verb @param {() => Promise<string>} submit
 */
export function confirm(title, consequence, verb, submit) {
  const body = () => h("p", {}, typeof consequence === "function" ? consequence() : consequence);
  openForm({ title, body, verb, destructive: true, submit });
}

/** @param {string} name @param {string} label @param {boolean} [checked] */
export const checkbox = (name, label, checked) =>
  h("label.check", {}, h("input", { name, type: "checkbox", checked }), label);

/** @param {string} label @param {View} control @param {View} [hint] */
export function field(label, control, hint) {
  return h(
    "div.field",
    {},
    h("label", {}, h("span", {}, label), control),
    hint && h("small.muted", {}, hint),
  );
}

/** @param {Props} props @param {Record<string, string>} options Each value, with its label. */
export function select(props, options) {
  const entries = Object.entries(options);
  return h(
    "select",
    props,
    entries.map(([value, label]) => h("option", { value }, label)),
  );
}
