// What surrounds every page: the navigation, the broker's health and the theme.

import { h } from "./core/dom.js";
import { duration } from "./core/format.js";
import { isAdmin, login } from "./core/login.js";
import * as route from "./core/route.js";
import { iconButton, name as nameOf } from "./parts/basics.js";
import { icon } from "./parts/icons.js";
import { toastView } from "./parts/toast.js";

/** @import { View } from "./core/dom.js" */
/** @import { Status } from "./core/types.js" */
/** @import { IconName } from "./parts/icons.js" */

/** @type {[IconName, string][]} */
const SECTIONS = [
  ["live", "Live"],
  ["dashboards", "Dashboards"],
  ["overview", "Overview"],
  ["topics", "Topics"],
  ["queues", "Queues"],
  ["clients", "Clients"],
  ["alerts", "Alerts"],
  ["accounts", "Accounts"],
];

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";

/** The Live page as it was left, so that its link brings back what was picked. */
let liveHref = route.href("live");

/**
 * @param {{status?: Status, offline: boolean, logOut: () => unknown}} state
 * @param {...View} content
 */
export function shell({ status, offline, logOut }, ...content) {
  /** @param {IconName} name */
  const isOffered = (name) =>
    isAdmin() ? name !== "alerts" || login.history : name === "dashboards";
  const offered = SECTIONS.filter(([name]) => isOffered(name));
  const [section] = offered.find(([name]) => route.path().startsWith(name)) ?? offered[0];
  const wall = ["live", "dashboards"].includes(section) && route.param("wall") !== undefined;
  if (section === "live") liveHref = route.hrefWith({ wall: undefined });

  const links = offered.map(([name, label]) => {
    const href = name === "live" ? liveHref : route.href(name);
    const dead = name === "queues" && Boolean(status?.queues.dead);
    return h(
      "a",
      { href, "aria-current": name === section && "page" },
      icon(name),
      h("span.label", {}, label),
      dead && h("span.dot.bad", { role: "img", "aria-label": "with dead letters" }),
    );
  });
  const health = h(
    "div.health",
    {},
    h("span.dot", { class: offline || status?.trouble ? "bad" : "good" }),
    h(
      "div",
      {},
      h("div", {}, offline ? "Offline" : `Up ${duration(login.uptime_ms)}`),
      h("small.muted", {}, status ? `Version ${status.version}` : nameOf(login.account ?? "")),
    ),
  );
  const skip = () => document.querySelector("main")?.focus();
  const sidebar = h(
    "header.sidebar",
    {},
    h("button.button.skip", { onclick: skip }, "Skip to the page"),
    h("div.brand", {}, h("img", { src: "console/logo.svg", alt: "" }), "MoteMQ"),
    h("nav", { "aria-label": "Pages" }, links),
    h(
      "div.sidebar-end",
      {},
      health,
      iconButton("theme", "Switch between light and dark", switchTheme),
      iconButton("leave", "Log out", logOut),
    ),
  );
  return h(
    "div.shell",
    { class: wall && "wall" },
    !wall && sidebar,
    h("main", { tabindex: -1 }, content, toastView()),
  );
}

/** Switching back to the system's theme follows the system again. */
function switchTheme() {
  const [system, other] = matchMedia("(prefers-color-scheme: dark)").matches
    ? ["dark", "light"]
    : ["light", "dark"];
  root.dataset.theme = (root.dataset.theme || system) === system ? other : "";
  localStorage.setItem("theme", root.dataset.theme);
}
