// What a page shows when it has nothing: the next step, and a command to copy.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { visible } from "../core/format.js";
import { button, iconButton } from "./basics.js";
import { icon } from "./icons.js";
import { attempt, toast } from "./toast.js";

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

/** @param {string} line @param {string} [label] */
export function command(line, label = "Copy the command") {
  // `navigator.clipboard` exists only on HTTPS and localhost, and a gateway is seldom either.
  const copy = () => {
    const oncopy = (/** @type {ClipboardEvent} */ event) => {
      event.clipboardData?.setData("text/plain", line);
      event.preventDefault();
    };
    document.addEventListener("copy", oncopy);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", oncopy);
    toast(copied ? "Copied." : "Select the text, and copy it by hand.", !copied);
  };
  return h("div.command", {}, h("code", {}, line), iconButton("copy", label, copy));
}

/** The login that was made for each command, as the query of a URL. @type {Map<string, string>} */
const logins = new Map();

/**
 * A command of `motemq` that reaches this broker from where the browser is. If the broker has
 * accounts, it first offers to make one that may do only this.
 *
 * @param {Status} status @param {"pub" | "sub"} verb @param {string} topic @param {...string} words
 */
export function motemq(status, verb, topic, ...words) {
  const purpose = `${verb} ${topic}`;
  const login = status.accounts ? logins.get(purpose) : "";
  const makeAccount = async () => {
    const key = `trial-${Math.random().toString(36).slice(2, 8)}`;
    const rules = { [verb === "pub" ? "publish" : "subscribe"]: [topic] };
    const { secret } = await call("POST", "accounts", {}, { key, ...rules });
    logins.set(purpose, `?ak=${key}&sk=${secret}`);
    return `Added the account ${key}. Remove it under Accounts when you are done.`;
  };
  if (login === undefined) {
    return h(
      "div.command-offer",
      {},
      button("Make an account, and show the command", () => attempt(makeAccount)),
    );
  }
  // Keep the topic from being read as a flag, or as terminal control codes.
  const rest = [...(topic.startsWith("-") ? ["--"] : []), visible(topic), ...words];
  return command(["motemq", verb, brokerUrl(status) + login, ...rest].map(quote).join(" "));
}

/**
 * The page's own address is sure to reach the broker, but TLS or a proxy there would need more
 * than a URL. So in that case a plain port is better, if it is open to the browser's machine.
 *
 * @param {Status} status
 */
function brokerUrl({ urls }) {
  const own = new URL(".", location.href).href.replace(/^http/, "ws").replace(/\/$/, "");
  if (location.protocol === "http:" && location.pathname === "/") return own;
  const isLoopback = (/** @type {string} */ text) => /\b(127\.|localhost)|\[::1]/.test(text);
  const plain = urls.find((url) => url.startsWith("tcp:") && (!isLoopback(url) || isLoopback(own)));
  return plain?.replace(/\/\/.*:/, `//${location.hostname}:`) ?? own;
}

/** Makes one word for a shell, whatever it holds. @param {string} word */
const quote = (word) => (/^[\w./:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
