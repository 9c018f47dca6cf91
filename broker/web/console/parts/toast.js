// A line that tells how an action went.

import { h, redraw } from "../core/dom.js";
import { sentence, visible } from "../core/format.js";
import { refresh } from "../core/poll.js";
import { icon } from "./icons.js";

/** @type {{text: string, failed: boolean} | undefined} */
let shown;
/** @type {number | undefined} */
let timer;

/** @param {string} text */
export function toast(text, failed = false) {
  shown = text ? { text, failed } : undefined;
  clearTimeout(timer);
  timer = setTimeout(
    () => {
      shown = undefined;
      redraw();
    },
    failed ? 10_000 : 5000,
  );
  redraw();
}

/** Runs an action, and shows what it returns or throws. @param {() => Promise<string>} action */
export async function attempt(action) {
  try {
    toast(await action());
  } catch (error) {
    toast(explain(error), true);
  }
  await refresh();
}

/** @param {unknown} error */
export const explain = (error) =>
  sentence(visible(error instanceof Error ? error.message : String(error)));

export function toastView() {
  const line = shown && [icon(shown.failed ? "warning" : "check"), shown.text];
  return h(
    "div.toasts",
    { role: "status" },
    line && h("div.toast", { class: shown?.failed && "failed", key: shown?.text }, line),
  );
}
