// Live: whatever is published, plotted as it comes.

import { h } from "../core/dom.js";
import { timeOfDay, visible } from "../core/format.js";
import { login } from "../core/login.js";
import { param, params } from "../core/route.js";
import { Cards } from "../live/cards.js";
import { isFilter, picker } from "../live/picker.js";
import { readings } from "../live/source.js";
import { csvUrl } from "../live/stored.js";
import { button, heading, name, wallHeading, wallLink } from "../parts/basics.js";
import { empty, motemq } from "../parts/empty.js";
import { icon } from "../parts/icons.js";
import { preview } from "../parts/payload.js";
import { range, rangeBar, rangeControls } from "../parts/range.js";
import { table } from "../parts/table.js";

/** @import { View } from "../core/dom.js" */
/** @import { Page, Status } from "../core/types.js" */

const SPAN = "5m";

/** @returns {Page} */
export function livePage() {
  const cards = new Cards();
  /** The charts as they were when paused. Readings are still collected. @type {View} */
  let paused;

  /** @param {Status} status */
  function content(status) {
    if (cards.isEmpty) return [cards.source.warnings(), waiting(status)];
    const isWall = param("wall") !== undefined;
    return [cards.view(range(SPAN)), !isWall && readings.recent.length > 0 && recent()];
  }

  /** @param {Status} status */
  function view(status) {
    const [filter, another] = filters();
    const pause = () => (paused = paused ? undefined : content(status));
    const csv = { href: csvUrl(range(SPAN), filter), download: "" };
    const top =
      param("wall") !== undefined
        ? wallHeading(filters().map(visible).join(", ").replace(/^#$/, "All topics"))
        : [
            heading(
              "Live",
              "Numbers plot themselves as they arrive. Drag across a chart to zoom.",
              rangeControls(SPAN),
              Boolean(login.history?.topics.length) &&
                !another &&
                h("a.button", csv, icon("download"), "CSV"),
              button(paused ? [icon("play"), "Resume"] : [icon("pause"), "Pause"], pause),
              wallLink(),
            ),
            picker(),
          ];
    return [top, rangeBar(range(SPAN)), paused ?? content(status)];
  }

  const resume = () => (paused = undefined);
  addEventListener("hashchange", resume);
  return {
    title: "Live",
    load: () => cards.load(filters()),
    view,
    leave() {
      removeEventListener("hashchange", resume);
      cards.source.close();
    },
  };
}

function filters() {
  const picked = params("topic").filter(isFilter);
  return picked.length ? picked : ["#"];
}

function recent() {
  const rows = readings.recent.map((message, index) => ({ ...message, index }));
  return h(
    "section.card.flush",
    {},
    h("h2", {}, "Latest messages"),
    table("Latest messages", rows, ({ index }) => String(index), [
      { title: "Topic", kind: "lead", cell: ({ topic }) => name(topic) },
      { title: "Payload", kind: "wide", cell: ({ content }) => preview(content) },
      { title: "Received", kind: "number", cell: ({ at }) => timeOfDay(at) },
    ]),
  );
}

/** @param {Status} status */
function waiting(status) {
  const [filter] = filters();
  const topic = filter === "#" ? "sensors/attic/temperature" : filter.replace(/[+#]/g, "test");
  return h(
    "div.card",
    {},
    empty(
      "live",
      "Waiting for the first reading",
      "Publish a number, or JSON with numbers in it, and it is plotted here. Try it from a terminal:",
      motemq(status, "pub", topic, "21.5"),
    ),
  );
}
