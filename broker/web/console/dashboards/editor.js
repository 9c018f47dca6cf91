// The form that makes or changes a tile. It offers the topics and fields that the broker has seen.

import { get } from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { visible } from "../core/format.js";
import { login } from "../core/login.js";
import { COLORS } from "../live/cards.js";
import { fieldsOf, numberOf } from "../live/fields.js";
import { VERBATIM, button, iconButton } from "../parts/basics.js";
import { checkbox, field, openForm, select } from "../parts/dialog.js";

/** @import { Paged, Series, Tile, TileSeries, Topic } from "../core/types.js" */

const KINDS = {
  chart: "Chart",
  number: "Large number",
  lamp: "State lamp",
  switch: "Switch",
  button: "Button",
};
const MAX_SERIES = 6;
const MAX_OFFERED = 500;

/** @param {Tile | undefined} original @param {(tile: Tile) => Promise<string>} save */
export function openTileEditor(original, save) {
  let kind = original?.kind ?? "chart";
  const blank = (color = 0) => ({ topic: "", field: "", color });
  /** @type {TileSeries[]} */
  const rows = structuredClone(original?.series.length ? original.series : [blank()]);
  /** Each topic's fields, and whether they are numbers. @type {Map<string, Map<string, boolean>>} */
  const known = new Map();
  const hasCommand = () => kind === "switch" || kind === "button";
  const shownRows = () => (kind === "chart" ? rows : rows.slice(0, 1));

  /** @param {TileSeries} row */
  const fieldsFor = (row) => {
    const all = [...(known.get(row.topic) ?? [])];
    return all.filter(([, isNumber]) => isNumber || kind !== "chart").map(([field]) => field);
  };

  /** @param {TileSeries} row @param {number} index */
  function seriesRow(row, index) {
    const ontopic = async (/** @type {{target: HTMLInputElement}} */ { target }) => {
      const topic = (row.topic = target.value);
      await learn(known, { topic }, { topics: JSON.stringify([topic]) });
      const fields = fieldsFor(row);
      if (topic === row.topic && !fields.includes(row.field)) row.field = fields[0] ?? "";
    };
    const onfield = (/** @type {{target: HTMLInputElement}} */ { target }) =>
      (row.field = target.value);
    const oncolor = (/** @type {{target: HTMLInputElement}} */ { target }) =>
      (row.color = Number(target.value));
    const fields = fieldsFor(row);
    const choices = [...new Set([...fields, row.field])].map((it) => [
      it,
      visible(it) || "The whole message",
    ]);
    const nth = index ? ` ${index + 1}` : "";
    const topicProps = {
      ...VERBATIM,
      list: "known-topics",
      required: !hasCommand(),
      oninput: ontopic,
    };
    return h(
      "div.series-row",
      { key: index },
      field(
        (hasCommand() ? "Topic that the device reports on" : "Topic") + nth,
        h("input", { ...topicProps, value: row.topic }),
        hasCommand() && "Leave it empty if the device reports nothing.",
      ),
      field(
        `Value${nth}`,
        // A device that has yet to publish has no fields to offer.
        fields.length
          ? select(
              { key: row.topic, value: row.field, onchange: onfield },
              Object.fromEntries(choices),
            )
          : h("input", {
              ...VERBATIM,
              value: row.field,
              placeholder: "The whole message",
              oninput: onfield,
            }),
      ),
      field(
        `Color${nth}`,
        select({ value: row.color, onchange: oncolor }, Object.fromEntries(COLORS.entries())),
      ),
      shownRows().length > 1 &&
        iconButton("close", `Remove line ${index + 1}`, () => rows.splice(index, 1)),
    );
  }

  const onkind = (/** @type {{target: {value: Tile["kind"]}}} */ { target }) =>
    (kind = target.value);
  const addRow = () =>
    rows.push(blank([...COLORS.keys()].find((n) => rows.every((it) => it.color !== n))));
  const body = () => [
    h(
      "div.fields",
      {},
      field("Kind", select({ value: kind, onchange: onkind }, KINDS)),
      field("Title", h("input", { name: "title", value: original?.title, maxlength: 80 })),
    ),
    hasCommand() && commandFields(kind, original),
    shownRows().map(seriesRow),
    kind === "chart" &&
      rows.length < MAX_SERIES &&
      h("div", {}, button("Add a line", addRow, "small")),
    (kind === "chart" || kind === "number") &&
      field(
        "Unit",
        h("input", { name: "unit", value: original?.unit, maxlength: 16, placeholder: "°C" }),
      ),
    h(
      "datalist",
      { id: "known-topics" },
      [...known.keys()].sort().map((value) => h("option", { key: value, value })),
    ),
  ];

  /** @param {Record<string, string>} values */
  const submit = ({ title, unit = "", topic, on, off = "", retain }) => {
    const command = hasCommand() ? { topic, on, off, retain: Boolean(retain) } : undefined;
    return save({ kind, title, unit, series: shownRows().filter((row) => row.topic), command });
  };
  openForm({ title: original ? "Change the tile" : "Add a tile", body, verb: "Save", submit });
  learn(known, { limit: MAX_OFFERED }, { limit: MAX_OFFERED }).then(redraw);
}

/** @param {Tile["kind"]} kind @param {Tile} [original] */
function commandFields(kind, original) {
  const { topic, on = "ON", off = "OFF", retain } = original?.command ?? {};
  /** @param {string} name @param {string} [value] */
  const input = (name, value) => h("input", { ...VERBATIM, name, value });
  const target = { ...VERBATIM, name: "topic", value: topic, required: true, list: "known-topics" };
  return [
    field("Topic for commands", h("input", target)),
    h(
      "div.fields",
      {},
      field(kind === "switch" ? "Message to turn on" : "Message", input("on", on)),
      kind === "switch" && field("Message to turn off", input("off", off)),
    ),
    checkbox("retain", "Retain it, for a device that connects later", retain),
  ];
}

/**
 * Adds the fields of some topics, from the history and from their last messages. The form works
 * without them, so a failure is no matter.
 *
 * @param {Map<string, Map<string, boolean>>} known
 * @param {import("../core/api.js").Query} seriesQuery @param {import("../core/api.js").Query} topicsQuery
 */
async function learn(known, seriesQuery, topicsQuery) {
  const none = { items: [] };
  /** @type {[Paged<Series>, Paged<Topic>]} */
  const [stored, seen] = await Promise.all([
    login.history ? get("series", seriesQuery).catch(() => none) : none,
    get("topics", topicsQuery).catch(() => none),
  ]);
  /** @param {string} topic */
  const fieldsAt = (topic) => known.get(topic) ?? known.set(topic, new Map()).get(topic);
  for (const { topic, fields } of stored.items)
    fields.forEach((it) => fieldsAt(topic)?.set(it, true));
  for (const { topic, payload, truncated } of seen.items) {
    const fields = fieldsAt(topic);
    for (const [path, leaf] of truncated || !payload ? [] : fieldsOf(payload)) {
      fields?.set(path, fields.get(path) || numberOf(leaf) !== undefined);
    }
  }
}
