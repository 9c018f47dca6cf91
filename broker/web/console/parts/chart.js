// Line charts. The lines are SVG that stretches with its box, and the labels are HTML that doesn't.

import { h } from "../core/dom.js";
import { axisLabels, day, dayAndMinute, reading, timeOfDay } from "../core/format.js";
import { bounds, downsample, isBinary, isValue, nearest, runs, since } from "./points.js";

/** @import { Point } from "./points.js" */
/** @typedef {{label: string, color: number, points: Point[]}} Line Points rise in time. */

/**
 * @typedef {object} Chart
 * @property {string} label
 * @property {string} [key] Tells it from the page's other charts, if its label does not.
 * @property {Line[]} lines
 * @property {number} from
 * @property {number} to
 * @property {(value: number) => string} [format]
 * @property {string} [unit]
 * @property {"count" | "bytes" | "rate"} [scale] Any of these starts at zero.
 * @property {boolean} [hold] Whether to carry the last value on to the right edge, dashed.
 * @property {(from: number, to: number) => void} [zoom] Called for a drag, and for + and -.
 */

const WIDTH = 600;
const HEIGHT = 100;
const HOUR_MS = 3_600_000;
/** A shorter drag is a click. */
const MIN_DRAG = 0.02;

/**
 * Where the cursor is, and where a drag began, as shares of the width.
 *
 * @type {{key: string, at: number, start?: number} | undefined}
 */
let cursor;

/** @param {Chart} spec */
export function chart(spec) {
  const { label, key = label, from, to, format, scale, hold } = spec;
  const lines = spec.lines.map((line) => ({ ...line, points: since(line.points, from) }));
  const values = lines.flatMap(({ points }) => extremes(points.filter(isValue)));
  const isSwitch = !scale && lines.every(({ points }) => isBinary(points));
  const [low, high] = isSwitch ? [0, 1] : bounds(values, scale);
  const x = (/** @type {number} */ time) => Math.min((time - from) / (to - from), 1);
  const y = (/** @type {number} */ value) => (high - value) / (high - low);

  const own = cursor?.key === key ? cursor : undefined;
  const marks = lines.flatMap((line) => {
    const point = own ? nearest(line.points, timeAt(spec, own.at)) : hold && line.points.at(-1);
    return point && point[0] >= from ? [{ ...line, point }] : [];
  });
  const dots = marks.map(({ color, point }) => {
    const style = { left: percent(x(point[0])), top: percent(y(point[1])) };
    return isValue(point) && h(`span.mark.color-${color}`, { style });
  });
  const { start = own?.at ?? 0, at = 0 } = own ?? {};
  const selected = { left: percent(Math.min(start, at)), width: percent(Math.abs(at - start)) };
  const readout = own &&
    marks.length > 0 && [
      h("div.rule", { style: { left: percent(x(marks[0].point[0])) } }),
      h("div.selection", { style: selected }),
      h(
        "div.tip",
        { class: at > 0.5 ? "left" : "right" },
        h("div.muted", {}, `${day(marks[0].point[0])}, ${timeOfDay(marks[0].point[0])}`),
        marks.map((mark) => h("div", {}, legend(mark, describe(mark.point, spec)))),
      ),
    ];

  const ticks = isSwitch ? [high, low] : [high, (low + high) / 2, low];
  const ends = [Math.min(...values), Math.max(...values)].map(format ?? reading);
  const extent = values.length ? `from ${ends[0]} to ${ends[1]}` : "empty";
  const onblur = () => (cursor = undefined);
  const onkeydown = (/** @type {KeyboardEvent} */ event) => handleKey(event, key, spec, lines);
  return h(
    "div.chart",
    { role: "img", "aria-label": `Chart of ${label}, ${extent}`, tabindex: 0, onkeydown, onblur },
    h(
      "div.y-axis",
      {},
      (format ? ticks.map(format) : axisLabels(ticks)).map((text) => h("span", {}, text)),
    ),
    h(
      "div.plot",
      pointerHandlers(key, spec),
      h(
        "svg",
        { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
        lines.map((line) => shapes(line, spec, x, y)),
      ),
      dots,
      readout,
    ),
    h(
      "div.x-axis",
      {},
      [from, (from + to) / 2, to].map((time) => h("span", {}, timeLabel(time, spec))),
    ),
  );
}

/** @param {{label: string, color: number}} line @param {string} value */
export function legend({ label, color }, value) {
  return h(`span.legend.color-${color}`, {}, h("b", {}, value), label && ` ${label}`);
}

/**
 * @param {Line} line @param {Chart} spec
 * @param {(time: number) => number} x @param {(value: number) => number} y
 */
function shapes({ color, points }, { from, to, hold, scale, lines }, x, y) {
  const last = points.at(-1);
  if (!last) return;
  const left = (/** @type {number} */ time) => (x(time) * WIDTH).toFixed(1);
  /** @param {number} time @param {number} value */
  const place = (time, value) => `${left(time)},${(y(value) * HEIGHT).toFixed(1)}`;
  // Something that is on or off keeps its state until the next reading.
  const isStepped = !scale && isBinary(points);
  /** @param {Point} point @param {number} i */
  const segment = ([time, value], i) =>
    `${i && isStepped ? `H${left(time)}` : ""}${i ? "L" : "M"}${place(time, value)}`;
  const thinned = runs(downsample(points, (time) => time + (to - from) / (WIDTH / 2)));
  // `h0` makes a dot of a lone point.
  const paths = thinned.map((run) => `${run.map(segment).join("")}h0`);
  const areas = thinned.map((run, i) => `${paths[i]}V${HEIGHT}H${left(run[0][0])}z`);
  const bands = runs(points).map((run) => {
    const summed = run.filter((point) => point.length > 2);
    const top = summed.map(([time, mean, , max = mean]) => place(time, max));
    const bottom = summed.map(([time, mean, min = mean]) => place(time, min));
    return summed.length ? `M${[...top, ...bottom.reverse()].join("L")}z` : "";
  });
  return h(
    `g.color-${color}`,
    {},
    lines.length === 1 && h("path.area", { d: areas.join("") }),
    h("path.band", { d: bands.join("") }),
    h("path.line", { d: paths.join("") }),
    hold && isValue(last) && h("path.held", { d: `M${place(last[0], last[1])}H${WIDTH}` }),
  );
}

/** @param {string} key @param {Chart} spec */
function pointerHandlers(key, spec) {
  /** @typedef {PointerEvent & {currentTarget: Element}} Pointer */
  /** @param {Pointer} event */
  const onpointermove = (event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    const at = Math.min(Math.max((event.clientX - left) / width, 0), 1);
    return (cursor = { key, at, start: cursor?.key === key ? cursor.start : undefined });
  };
  return {
    onpointermove,
    onpointerleave: () => (cursor = undefined),
    /** @param {Pointer} event */
    onpointerdown(event) {
      const here = onpointermove(event);
      if (!spec.zoom || event.button) return;
      here.start = here.at;
      event.currentTarget.setPointerCapture(event.pointerId);
    },
    /** @param {Pointer} event */
    onpointerup(event) {
      const { at, start = at } = onpointermove(event);
      cursor = { key, at };
      if (Math.abs(at - start) < MIN_DRAG) return;
      spec.zoom?.(timeAt(spec, Math.min(start, at)), timeAt(spec, Math.max(start, at)));
    },
  };
}

/**
 * The arrows take the cursor from reading to reading, and + and - zoom around it.
 *
 * @param {KeyboardEvent} event @param {string} key @param {Chart} spec @param {Line[]} lines
 */
function handleKey(event, key, spec, lines) {
  const { from, to, zoom } = spec;
  const points = lines.flatMap((line) => line.points).filter(([time]) => time >= from);
  const times = [...new Set(points.map(([time]) => time))].sort((a, b) => a - b);
  const here = cursor?.key === key ? nearest(points, timeAt(spec, cursor.at))?.[0] : undefined;
  const index = here === undefined ? times.length : times.indexOf(here);
  const wanted = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: Infinity }[event.key];
  const half = { "+": 1 / 4, "=": 1 / 4, "-": 1 }[event.key];
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (wanted !== undefined && times.length) {
    cursor = {
      key,
      at: (times[Math.min(Math.max(wanted, 0), times.length - 1)] - from) / (to - from),
    };
    event.preventDefault();
  } else if (half) {
    const middle = here ?? (from + to) / 2;
    zoom?.(middle - half * (to - from), middle + half * (to - from));
  }
}

/** @param {Point} point @param {Chart} spec */
function describe([, value, min = value, max = value], { format = reading, unit }) {
  if (Number.isNaN(value)) return "no value";
  const suffix = unit ? ` ${unit}` : "";
  if (min === max) return format(value) + suffix;
  // A mean has more digits than its readings can justify.
  const decimals = Math.min(Math.max(2 - Math.floor(Math.log10(max - min)), 0), 20);
  return `${format(Number(value.toFixed(decimals)))}${suffix} (${format(min)} to ${format(max)})`;
}

/** @param {number} time @param {Chart} spec */
function timeLabel(time, { from, to }) {
  if (to - from >= 144 * HOUR_MS) return day(time);
  const isToday = day(from) === day(Date.now()) && Date.now() - from < 24 * HOUR_MS;
  return isToday || to - from < HOUR_MS / 6 ? timeOfDay(time) : dayAndMinute(time);
}

/** The lowest and the highest value, if there are any. @param {Point[]} points */
function extremes(points) {
  if (!points.length) return [];
  const least = points.reduce((least, [, value, min = value]) => Math.min(least, min), Infinity);
  return [least, points.reduce((most, [, value, , max = value]) => Math.max(most, max), least)];
}

/** @param {Chart} spec @param {number} share */
const timeAt = ({ from, to }, share) => from + share * (to - from);

/** @param {number} share */
const percent = (share) => `${share * 100}%`;
