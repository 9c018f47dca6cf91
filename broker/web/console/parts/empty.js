// What a page shows when it has nothing: the next step, and a command to copy.

import { h } from "../core/dom.js";
import { visible } from "../core/format.js";
import { iconButton } from "./basics.js";
import { icon } from "./icons.js";
import { toast } from "./toast.js";

/** @import { View } from "../core/dom.js" */
/** @import { Status } from "../core/types.js" */
/** @import { IconName } from "./icons.js" */

/** @param {IconName} picture @param {string} title @param {View} text @param {...View} more */
export function empty(picture, title, text, ...more) {
  return h(
    "div.empty",
    {},
    h("div.empty-icon", {}, icon(picture)),
    h("h2", {}, title),
    h("p.muted", {}, text),
    more,
  );
}

/** @param {string} line */
export function command(line) {
  // `navigator.clipboard` exists only on HTTPS and localhost, and a gateway is seldom either.
  const copy = () => {
    const oncopy = (/** @type {ClipboardEvent} */ event) => {
      event.clipboardData?.setData("text/plain", line);
      event.preventDefault();
    };
    document.addEventListener("copy", oncopy);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", oncopy);
    toast(copied ? "Copied." : "Select the command, and copy it by hand.", !copied);
  };
  return h("div.command", {}, h("code", {}, line), iconButton("copy", "Copy the command", copy));
}

/**
 * A command of `motemq` that reaches this broker from where the browser is.
 *
 * @param {Status} status @param {"pub" | "sub"} verb @param {...string} words
 */
export function motemq(status, verb, ...words) {
  const bound = status.urls.find((url) => url.startsWith("tcp:")) ?? status.urls[0];
  const url = bound
    ? bound.replace(/\/\/.*:/, `//${location.hostname}:`)
    : location.origin.replace(/^http/, "ws");
  const target = status.accounts ? `${url}?ak=KEY&sk=SECRET` : url;
  // The first word is a topic. Keep it from being read as a flag, or as terminal control codes.
  const rest = [...(words[0].startsWith("-") ? ["--"] : []), ...words.map(visible)];
  return command(["motemq", verb, target, ...rest].map(quote).join(" "));
}

/** Makes one word for a shell, whatever it holds. @param {string} word */
const quote = (word) => (/^[\w./:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
