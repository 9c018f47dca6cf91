// Line charts. The lines are SVG that stretches with its box, and the labels are HTML that doesn't.

import { h } from "../core/dom.js";
import { brief, day, reading, timeOfDay } from "../core/format.js";

/** @typedef {[time: number, value: number]} Point NaN is a gap, which breaks the line. */
/** @typedef {{label: string, color: number, points: Point[]}} Line Points rise in time. */

/**
 * @typedef {object} Chart
 * @property {string} label Also tells it from the page's other charts.
 * @property {Line[]} lines
 * @property {number} from
 * @property {number} to
 * @property {(value: number) => string} [format]
 * @property {"count" | "bytes" | "rate"} [scale] Any of these starts at zero.
 * @property {boolean} [hold] Whether to carry the last value on to the right edge, dashed.
 */

const WIDTH = 600;
const HEIGHT = 100;
const DAY_MS = 86_400_000;

/** Where the pointer is, as a share of the width. @type {{label: string, at: number} | undefined} */
let pointer;

/** @param {Chart} spec */
export function chart(spec) {
  const { label, from, to, format, scale, hold } = spec;
  const lines = spec.lines.map((line) => ({
    ...line,
    points: downsample(since(line.points, from), (time) => time + (to - from) / (WIDTH / 2)),
  }));
  const values = lines.flatMap(({ points }) => points.filter(isValue).map(([, value]) => value));
  const [low, high] = bounds(values, scale);
  const x = (/** @type {number} */ time) => Math.min((time - from) / (to - from), 1) * WIDTH;
  const y = (/** @type {number} */ value) => ((high - value) / (high - low)) * HEIGHT;
  const coordinates = (/** @type {Point} */ [time, value]) =>
    `${x(time).toFixed(1)},${y(value).toFixed(1)}`;

  const shapes = lines.map(({ color, points }) => {
    const last = points.at(-1);
    if (!last) return;
    /** @type {Point[][]} */
    const runs = [];
    points.forEach((point, i) => {
      if (isValue(point) && i && isValue(points[i - 1])) runs[runs.length - 1].push(point);
      else if (isValue(point)) runs.push([point]);
    });
    // `h0` makes a dot of a lone point.
    const paths = runs.map((run) => `M${run.map(coordinates).join("L")}h0`);
    const areas = runs.map((run, i) => `${paths[i]}V${HEIGHT}H${x(run[0][0]).toFixed(1)}z`);
    return h(
      `g.color-${color}`,
      {},
      h("path.area", { d: areas.join("") }),
      h("path.line", { d: paths.join("") }),
      hold && isValue(last) && h("path.held", { d: `M${coordinates(last)}H${WIDTH}` }),
    );
  });

  const isLong = to - from > DAY_MS;
  const pointed = pointer?.label === label ? from + pointer.at * (to - from) : undefined;
  const marks = lines.flatMap((line) => {
    const point =
      pointed === undefined ? hold && line.points.at(-1) : nearest(line.points, pointed);
    return point && isValue(point) && point[0] >= from ? [{ ...line, point }] : [];
  });
  const dots = marks.map(({ color, point: [time, value] }) => {
    const style = { left: `${(x(time) / WIDTH) * 100}%`, top: `${y(value)}%` };
    return h(`span.mark.color-${color}`, { style });
  });
  const tip = pointed !== undefined &&
    marks.length > 0 && [
      h("div.rule", { style: { left: `${(x(marks[0].point[0]) / WIDTH) * 100}%` } }),
      h(
        "div.tip",
        { class: x(pointed) > WIDTH / 2 ? "left" : "right" },
        h("div.muted", {}, isLong && `${day(marks[0].point[0])}, `, timeOfDay(marks[0].point[0])),
        marks.map((mark) => h("div", {}, legend(mark, (format ?? reading)(mark.point[1])))),
      ),
    ];

  const onpointermove = (/** @type {PointerEvent & {currentTarget: Element}} */ event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    pointer = { label, at: (event.clientX - left) / width };
  };
  const tick = format ?? brief;
  const range = values.length
    ? `from ${tick(Math.min(...values))} to ${tick(Math.max(...values))}`
    : "empty";
  return h(
    "div.chart",
    { role: "img", "aria-label": `Chart of ${label}, ${range}` },
    h(
      "div.y-axis",
      {},
      [high, (low + high) / 2, low].map((value) => h("span", {}, tick(value))),
    ),
    h(
      "div.plot",
      { onpointermove, onpointerdown: onpointermove, onpointerleave: () => (pointer = undefined) },
      h("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" }, shapes),
      dots,
      tip,
    ),
    h(
      "div.x-axis",
      {},
      [from, (from + to) / 2, to].map((time) => h("span", {}, (isLong ? day : timeOfDay)(time))),
    ),
  );
}

/** @param {Point} point */
const isValue = ([, value]) => !Number.isNaN(value);

/** @param {{label: string, color: number}} line @param {string} value */
export function legend({ label, color }, value) {
  return h(`span.legend.color-${color}`, {}, h("b", {}, value), label && ` ${label}`);
}

/**
 * Keeps the lowest and highest point of each stretch of time, so that no spike is lost, one of
 * its gaps, and the last point.
 *
 * @param {Point[]} points
 * @param {(start: number) => number} endOf Where a stretch that starts at this time ends.
 */
export function downsample(points, endOf) {
  /** @type {Point[]} */
  const kept = [];
  for (let i = 0; i < points.length;) {
    const end = endOf(points[i][0]);
    let [low, high, gap] = [i, i, i];
    for (i++; i < points.length - 1 && points[i][0] < end; i++) {
      if (!isValue(points[i])) gap = i;
      else if (!isValue(points[low])) low = high = i;
      if (points[i][1] < points[low][1]) low = i;
      if (points[i][1] > points[high][1]) high = i;
    }
    const chosen = new Set([low, high, isValue(points[gap]) ? low : gap]);
    for (const index of [...chosen].sort((a, b) => a - b)) kept.push(points[index]);
  }
  return kept;
}

/**
 * The points from `from` on, and one before so that the line reaches the left edge.
 *
 * @param {Point[]} points @param {number} from
 */
function since(points, from) {
  const before = points.findLastIndex(([time]) => time < from);
  return points.slice(Math.max(before, 0));
}

/** @param {Point[]} points @param {number} time @returns {Point | undefined} */
function nearest(points, time) {
  const distance = (/** @type {Point} */ point) => Math.abs(point[0] - time);
  return points.reduce(
    (best, point) => (distance(point) < distance(best) ? point : best),
    points[0],
  );
}

/**
 * The y axis's bounds: round numbers that cover all the values, and have a round midpoint.
 *
 * @param {number[]} values @param {Chart["scale"]} scale
 */
function bounds(values, scale) {
  const most = values.length ? Math.max(...values) : 0;
  const least = scale || !values.length ? 0 : Math.min(...values);
  if (scale === "bytes") return [0, 2 ** Math.ceil(Math.log2(Math.max(most, 1024)))];
  const smallest = scale === "count" ? 2 : Math.abs(most) / 1e4;
  const spread = Math.max(most - least || Math.abs(most) / 10 || 1, smallest);
  const unit = 10 ** Math.floor(Math.log10(spread / 2));
  const steps = [1, 2, 3, 4, 5, 6, 8, 10, 20].map((n) => n * unit);
  // A flat line goes through the middle.
  const start = least === most && !scale ? least - spread / 2 : least;
  const low = Math.floor(start / unit) * unit;
  const step = steps.find((step) => low + 2 * step >= Math.max(most, start + spread)) ?? spread;
  return [low, low + 2 * step];
}
