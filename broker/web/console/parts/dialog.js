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

/**
 * A dialog that stays open, with the reason, if its action fails.
 *
 * @param {object} form
 * @param {string} form.title
 * @param {() => View} form.body
 * @param {string} form.verb
 * @param {boolean} [form.destructive]
 * @param {(values: Record<string, string>) => Promise<string>} form.submit Returns what to report.
 */
export function openForm({ title, body, verb, destructive = false, submit }) {
  let problem = "";
  let busy = false;
  openDialog(title, (close) => {
    const onsubmit = async (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
      event.preventDefault();
      if (busy) return;
      [busy, problem] = [true, ""];
      try {
        const values = Object.fromEntries(new FormData(event.target));
        toast(await submit(/** @type {Record<string, string>} */ (values)));
        close();
      } catch (error) {
        problem = explain(error);
      }
      busy = false;
      refresh();
    };
    const cancel = button(destructive ? "Keep" : "Cancel", close);
    cancel.props.autofocus = destructive;
    const style = destructive ? "danger filled" : "primary";
    return h(
      "form",
      { onsubmit },
      body(),
      problem && notice("bad", problem),
      h("div.actions", {}, cancel, h("button.button", { class: style, "aria-busy": busy }, verb)),
    );
  });
}

/**
 * Asks before something that cannot be undone.
 *
 * @param {string} title @param {View} consequence @param {string} verb
 * @param {() => Promise<string>} submit
 */
export function confirm(title, consequence, verb, submit) {
  openForm({ title, body: () => h("p", {}, consequence), verb, destructive: true, submit });
}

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
