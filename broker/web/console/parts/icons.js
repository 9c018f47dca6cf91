// Line icons, on a grid of 24.

import { h } from "../core/dom.js";

const PATHS = {
  live: "M3 13h3.5l2.5-8 5 14 2.5-6H21",
  overview: "M4 4h7v9H4zM15 4h5v5h-5zM4 17h7v3H4zM15 13h5v7h-5z",
  topics: "M10 4 8 20M16 4l-2 16M4.5 9h16M3.5 15h16",
  queues: "M4 5h16v4H4zM4 13h16M4 17.5h10",
  clients: "M7 7h10v10H7zM10 3v4M14 3v4M10 17v4M14 17v4M3 10h4M3 14h4M17 10h4M17 14h4",
  dashboards: "M4 18a9 9 0 1 1 16 0zM12 15l4-6",
  alerts: "M6 16v-5a6 6 0 0 1 12 0v5l1.5 2h-15zM10.5 21h3",
  accounts: "M16 8a4 4 0 1 1-8 0 4 4 0 0 1 8 0M4.5 20.5a7.5 6 0 0 1 15 0",
  add: "M12 5v14M5 12h14",
  edit: "M4 20l1-4.5L16.5 4 20 7.5 8.5 19zM14 6.5l3.5 3.5",
  search: "M17 10.5a6.5 6.5 0 1 1-13 0 6.5 6.5 0 0 1 13 0M15.5 15.5 20 20",
  close: "M6 6l12 12M18 6 6 18",
  next: "m9 6 6 6-6 6",
  previous: "m15 6-6 6 6 6",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  send: "M20 4 4 11l6 3 3 6zM10 14 20 4",
  download: "M12 4v11M7.5 10.5 12 15l4.5-4.5M5 20h14",
  pause: "M9 5v14M15 5v14",
  play: "M7 5v14l12-7z",
  wall: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  theme: "M12 3.5a8.5 8.5 0 1 0 0 17 8.5 8.5 0 0 0 0-17v17M12 9l5-3M12 14l8-4.5M12 19l8-4.5",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
  warning: "M12 4 2.5 20h19zM12 10v4.5M12 17.2v.1",
  check: "m5 12.5 4.5 4.5L19 7.5",
  clock: "M20.5 12a8.5 8.5 0 1 1-17 0 8.5 8.5 0 0 1 17 0M12 7.5V12l3 2",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return h(
    "svg.icon",
    { viewBox: "0 0 24 24", "aria-hidden": true },
    h("path", { d: PATHS[name] }),
  );
}
