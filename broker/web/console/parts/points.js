// The arithmetic of a chart: thinning out points, finding gaps, and choosing the axis.

/**
 * A value of NaN is a gap, which breaks the line. A point that stands for several readings has
 * their mean as its value.
 *
 * @typedef {[time: number, value: number, min?: number, max?: number]} Point
 */

/** A pause is a gap if it is this many times as long as the pauses around it. */
const GAP_FACTOR = 5;
const NEIGHBOURS = 5;
/** A shorter pause may be only the network's. */
const MIN_GAP_MS = 5000;

/** @param {Point} point */
export const isValue = ([, value]) => !Number.isNaN(value);

/** Whether all the values are those of something that is on or off. @param {Point[]} points */
export const isBinary = (points) =>
  points.every(([, value, min = value, max = value]) => [min, max].every((n) => n === 1 || !n));

/**
 * Adds a gap wherever a series that came regularly has paused. Something that is on or off often
 * reports only its changes, so it gets none.
 *
 * @param {Point[]} points
 */
export function withGaps(points) {
  if (points.length <= NEIGHBOURS || isBinary(points)) return points;
  const pauses = points.map(([time], i) => time - (points[i - 1]?.[0] ?? time));
  /** @param {number} start @param {number} end */
  const usual = (start, end) => {
    const sorted = pauses.slice(Math.max(start, 1), end).sort((a, b) => a - b);
    return sorted[sorted.length >> 1] ?? 0;
  };
  return points.flatMap((point, i) => {
    const around = () => Math.max(usual(i - NEIGHBOURS, i), usual(i + 1, i + 1 + NEIGHBOURS));
    const isGap = pauses[i] > MIN_GAP_MS && pauses[i] > GAP_FACTOR * around();
    return isGap ? [/** @type {Point} */ ([point[0] - pauses[i] / 2, NaN]), point] : [point];
  });
}

/** The stretches between the gaps. @param {Point[]} points */
export function runs(points) {
  /** @type {Point[][]} */
  const all = [];
  points.forEach((point, i) => {
    if (isValue(point) && i && isValue(points[i - 1])) all[all.length - 1].push(point);
    else if (isValue(point)) all.push([point]);
  });
  return all;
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
export function since(points, from) {
  const before = points.findLastIndex(([time]) => time < from);
  return points.slice(Math.max(before, 0));
}

/** @param {Point[]} points @param {number} time @returns {Point | undefined} */
export function nearest(points, time) {
  const distance = (/** @type {Point} */ point) => Math.abs(point[0] - time);
  return points.reduce(
    (best, point) => (distance(point) < distance(best) ? point : best),
    points[0],
  );
}

/**
 * The y axis's bounds: round numbers that cover all the values, and have a round midpoint.
 *
 * @param {number[]} values @param {"count" | "bytes" | "rate"} [scale]
 */
export function bounds(values, scale) {
  const most = values.length ? Math.max(...values) : 0;
  const least = scale || !values.length ? 0 : Math.min(...values);
  if (scale === "bytes") return [0, 2 ** Math.ceil(Math.log2(Math.max(most, 1024)))];
  const smallest = scale === "count" ? 2 : Math.abs(most) / 1e11;
  const spread = Math.max(most - least || Math.abs(most) / 10 || 1, smallest);
  const unit = 10 ** Math.floor(Math.log10(spread / 2));
  const steps = [1, 2, 3, 4, 5, 6, 8, 10, 20].map((n) => n * unit);
  // A flat line goes through the middle.
  const start = least === most && !scale ? least - spread / 2 : least;
  const low = Math.floor(start / unit) * unit;
  const step = steps.find((step) => low + 2 * step >= Math.max(most, start + spread)) ?? spread;
  return [low, low + 2 * step];
}
