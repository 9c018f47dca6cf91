// The small pieces that every page is built from.

import { local } from "../core/clock.js";
import { h } from "../core/dom.js";
import { bytes, count, dateAndTime, relative, timeOfDay, visible } from "../core/format.js";
import { hrefBack, hrefWith, param, setParams } from "../core/route.js";
import { icon } from "./icons.js";

/** @import { View } from "../core/dom.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** The heading of a page that fills a wall screen. @param {View} title */
export function wallHeading(title) {
  return h(
    "header.wall-title",
    {},
    h("h1", {}, title),
    h("span.muted", {}, timeOfDay(Date.now())),
    iconButton("close", "Leave the wall screen", () => setParams({ wall: undefined })),
  );
}

export const wallLink = () =>
  h("a.button.wide-only", { href: hrefWith({ wall: "1" }) }, icon("wall"), "Wall screen");

/** @param {View} title @param {View} subtitle @param {...View} actions */
export function heading(title, subtitle, ...actions) {
  return h(
    "header.heading",
    {},
    h("div", {}, h("h1", {}, title), h("p.muted", {}, subtitle)),
    h("div.actions", {}, actions),
  );
}

/** A topic, filter or name, which is untrusted text. @param {string} text */
export const name = (text) => h("bdi.name", {}, visible(text));

/** @param {View} label @param {Tone} [tone] @param {string} [title] */
export const badge = (label, tone = "plain", title) => h(`span.badge.${tone}`, { title }, label);

/** @param {Tone} tone @param {...View} content */
export function notice(tone, ...content) {
  const role = tone === "bad" ? "alert" : undefined;
  return h(`div.notice.${tone}`, { role }, tone !== "info" && icon("warning"), h("p", {}, content));
}

/**
 * A double click counts once.
 *
 * @param {View} label @param {() => unknown} action @param {string} [style]
 */
export function button(label, action, style) {
  const onclick = (/** @type {MouseEvent} */ event) => event.detail < 2 && action();
  return h("button.button", { type: "button", class: style, onclick }, label);
}

/** A link to a list, as that was left. @param {string} page @param {string} label */
export const backTo = (page, label) =>
  h("a.back", { href: hrefBack(page) }, icon("previous"), label);

/** @param {IconName} picture @param {string} label @param {() => unknown} onclick */
export function iconButton(picture, label, onclick) {
  const props = { type: "button", title: label, "aria-label": label, onclick };
  return h("button.icon-button", props, icon(picture));
}

/** A count that fades at zero. @param {number} n @param {Tone} [tone] Applies above zero. */
export const counter = (n, tone) =>
  h("span", { class: n ? tone && `tone ${tone}` : "muted" }, count(n));

/** How long ago, or how soon. @param {number} brokerMs */
export function when(brokerMs) {
  return h("span.nowrap", { title: dateAndTime(local(brokerMs)) }, relative(local(brokerMs)));
}

/** The local date and time, and below it how soon that is. @param {number} brokerMs */
export function exactlyWhen(brokerMs) {
  const ms = local(brokerMs);
  return [h("span.nowrap", {}, dateAndTime(ms)), h("small.muted.below", {}, relative(ms))];
}

/** @param {string} label @param {number} used @param {number} limit In bytes. */
export function meter(label, used, limit) {
  const share = Math.min(used / limit, 1);
  const props = {
    role: "meter",
    class: share >= 0.95 ? "bad" : share >= 0.75 && "warn",
    "aria-label": label,
    "aria-valuenow": Math.round(share * 100),
    "aria-valuetext": `${bytes(used)} of ${bytes(limit)}`,
  };
  return h("div.meter", props, h("div", { style: { width: `${share * 100}%` } }));
}

/** Pairs of a label and its value. @param {Record<string, View>} pairs */
export function facts(pairs) {
  const rows = Object.entries(pairs).filter(([, value]) => value !== undefined && value !== false);
  return h(
    "dl.facts",
    {},
    rows.map(([key, value]) => h("div", { key }, h("dt", {}, key), h("dd", {}, value))),
  );
}

/**
 * Links that set one of the URL's parameters. The key `""` leaves it out.
 *
 * @param {string} label @param {string} parameter @param {Record<string, View>} choices
 * @param {string} current
 */
export function segments(label, parameter, choices, current) {
  const links = Object.entries(choices).map(([key, text]) => {
    const href = hrefWith({ [parameter]: key || undefined });
    return h("a", { href, "aria-current": key === current }, text);
  });
  return h("div.segments", { role: "group", "aria-label": label }, links);
}

/** @type {number | undefined} */
let typing;

/** What the search box holds, without the spaces at its ends. */
export const searchText = () => param("q")?.trim() || undefined;

/** Keeps its text in the parameter `q`, once the typing pauses. @param {string} label */
export function searchBox(label) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    clearTimeout(typing);
    typing = setTimeout(
      () => target.isConnected && setParams({ q: target.value || undefined }),
      200,
    );
  };
  const props = { type: "search", placeholder: label, "aria-label": label, value: param("q") };
  return h("div.search", {}, icon("search"), h("input", { ...props, ...VERBATIM, oninput }));
}

/** For an input that takes names, which a phone must not autocorrect. */
export const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
