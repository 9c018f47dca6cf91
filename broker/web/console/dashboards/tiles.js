// The tiles of a dashboard: charts, numbers, lamps, switches and buttons.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { reading, relative, visible } from "../core/format.js";
import { csvLink, titleOf } from "../live/cards.js";
import { numberOf } from "../live/fields.js";
import { readings } from "../live/source.js";
import { button, name } from "../parts/basics.js";
import { chart, legend } from "../parts/chart.js";
import { zoom } from "../parts/range.js";
import { explain } from "../parts/toast.js";

/** @import { View } from "../core/dom.js" */
/** @import { Command, Tile, TileSeries } from "../core/types.js" */
/** @import { Source } from "../live/source.js" */
/** @import { Range } from "../parts/range.js" */

/**
 * What a device last reported.
 *
 * @typedef {object} State
 * @property {string} text
 * @property {boolean} isNumber
 * @property {boolean} [isOn]
 * @property {number} [at]
 */

/** How long a device may take to report back, before its tile says that it has not. */
const ANSWER_MS = 5000;
/** How long a tile says what became of a command. */
const OUTCOME_MS = 60_000;

/**
 * The last command from this page to each topic.
 *
 * @type {Map<string, {payload: string, at: number, isOn?: boolean, failure?: string, isAnswered?: boolean}>}
 */
const sent = new Map();

/**
 * @param {Tile} tile @param {string} key @param {Source} source @param {Range} range
 * @param {View} controls The buttons that edit it.
 */
export function tileView(tile, key, source, range, controls) {
  const { kind, series, command } = tile;
  const title = tileTitle(tile);
  const states = series.map((each) => stateOf(each, source, range, command));
  const bodies = {
    chart: () => chartBody(tile, key, states, source, range),
    number: () => [h("div.big", {}, name(states[0].text), unitOf(tile, states[0])), age(states[0])],
    lamp: () => [h("div.big", {}, lamp(states[0]), name(stateText(states[0]))), age(states[0])],
    switch: () => command && switchBody(title, command, states[0]),
    button: () => command && buttonBody(title, command, states[0]),
  };
  const downloads =
    kind === "chart" && series.map(({ topic, field }) => csvLink(range, topic, field));
  return h(
    `article.card.board-tile.${kind}-tile.color-${series[0]?.color ?? 0}`,
    { key, "aria-label": visible(title) },
    h("header", {}, h("h2", {}, name(title)), controls || downloads),
    bodies[kind](),
  );
}

/** @param {Tile} tile */
export function tileTitle({ title, series: [first], command }) {
  return title || titleOf(first?.topic ?? command?.topic ?? "", first?.field ?? "");
}

/**
 * @param {TileSeries} series @param {Source} source @param {Range} range @param {Command} [command]
 * @returns {State}
 */
function stateOf({ topic, field }, source, range, command) {
  const { last } = source.series(topic, field, range);
  const seen = readings.topics.get(topic)?.latest.get(field);
  // The history has no text, and the browser has nothing from before the broker's start.
  const isSeen = seen && !(last && last[0] > seen.at + 1000);
  const [leaf, at] = isSeen ? [seen.leaf, seen.at] : [last?.[1], last?.[0]];
  if (leaf === undefined) return { text: "no reading", isNumber: false };
  const value = numberOf(leaf);
  if (Number.isNaN(value)) return { text: "no value", isNumber: false, at };
  const text = typeof leaf === "number" ? reading(leaf) : String(leaf).slice(0, 80);
  const matched = [command?.off, command?.on]
    .map((it) => it?.toLowerCase())
    .indexOf(text.toLowerCase());
  const isOn = matched >= 0 ? matched === 1 : value === undefined ? undefined : value !== 0;
  return { text, isNumber: typeof leaf === "number", isOn, at };
}

/** @param {Tile} tile @param {string} key @param {State[]} states @param {Source} source @param {Range} range */
function chartBody(tile, key, states, source, range) {
  const { series, unit } = tile;
  const titles = series.map(({ topic, field }) => titleOf(topic, field));
  const isDistinct = new Set(titles).size === titles.length;
  const lines = series.map(({ topic, field, color }, i) => {
    const label =
      series.length === 1 ? "" : visible(isDistinct ? titles[i] : `${topic} ${field}`.trim());
    return { label, color, points: source.series(topic, field, range).points };
  });
  const figures = lines.map((line, i) => {
    const { text, isNumber } = states[i];
    return legend(line, visible(isNumber && unit ? `${text} ${unit}` : text));
  });
  const { from, to, isLive: hold } = range;
  const oldest = states.reduce((a, b) => ((b.at ?? Infinity) < (a.at ?? Infinity) ? b : a));
  return [
    h("div.figures", {}, figures, age(oldest)),
    chart({
      label: visible(tileTitle(tile)),
      key,
      lines,
      from,
      to,
      unit: visible(unit),
      hold,
      zoom,
    }),
  ];
}

/**
 * The switch shows only what the device reports, and never what was asked for.
 *
 * @param {string} title @param {Command} command @param {State} [state]
 */
function switchBody(title, command, state) {
  /** @param {boolean} isOn */
  const turn = (isOn) => () => send(command, isOn ? command.on : command.off, isOn);
  const isOn = state?.isOn;
  const props = {
    role: "switch",
    "aria-checked": isOn,
    "aria-label": visible(title),
    onclick: (/** @type {MouseEvent} */ event) => event.detail < 2 && turn(!isOn)(),
  };
  return [
    state && isOn !== undefined
      ? h("div.big", {}, h("button.switch", props), name(stateText(state)))
      : h(
          "div.actions",
          {},
          button("Turn on", turn(true)),
          button("Turn off", turn(false)),
          state && name(state.text),
        ),
    outcome(command, state),
  ];
}

/** @param {string} title @param {Command} command @param {State} [state] */
function buttonBody(title, command, state) {
  return [
    button(name(title), () => send(command, command.on), "primary"),
    state && h("div.reported", {}, lamp(state), name(state.text)),
    outcome(command, state),
  ];
}

/** @param {Command} command @param {string} payload @param {boolean} [isOn] */
async function send({ topic, retain }, payload, isOn) {
  const entry = { payload, at: Date.now(), isOn, failure: "" };
  sent.set(topic, entry);
  try {
    const { matched } = await call("POST", "publish", { topic, retain }, new Blob([payload]));
    if (!matched && !retain) entry.failure = "Sent, but no device subscribes to it.";
  } catch (error) {
    entry.failure = explain(error);
  }
}

/** What became of the last command, or else the age of the state. @param {Command} command @param {State} [state] */
function outcome(command, state) {
  const last = sent.get(command.topic);
  const isOwn = last && [command.on, command.off].includes(last.payload);
  const waited = isOwn ? Date.now() - last.at : Infinity;
  /** @param {string} text @param {string} tone */
  const line = (text, tone) => h("div.age", { role: "status", class: tone }, text);
  if (!last || waited > OUTCOME_MS) return state && age(state);
  if (last.failure) return line(last.failure, "tone bad");
  if (!state) return line(`Sent ${relative(last.at)}`, "muted");
  // The two clocks agree only roughly.
  last.isAnswered ||=
    last.isOn === undefined ? (state.at ?? 0) > last.at - 2000 : state.isOn === last.isOn;
  if (last.isAnswered) return age(state);
  return waited < ANSWER_MS
    ? line("Waiting for the device…", "muted")
    : line("The device has not reported back.", "tone warn");
}

/** @param {State} state */
const stateText = ({ text, isOn }) =>
  /^(0|1|true|false)$/.test(text) ? (isOn ? "On" : "Off") : text;

/** @param {State} state */
const lamp = ({ isOn }) =>
  h("span.lamp", { class: isOn === undefined ? "unknown" : isOn && "lit" });

/** @param {Tile} tile @param {State} state */
const unitOf = ({ unit }, { isNumber }) => isNumber && unit && h("small", {}, name(unit));

/** @param {State} state */
const age = ({ at }) => at !== undefined && h("div.age.muted", {}, relative(at));
