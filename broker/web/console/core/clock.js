// Converts between the broker's clock and the browser's. They may differ widely, since a Raspberry
// Pi has no battery-backed clock.

/** A smaller difference is the network's delay, and following it would make charts jitter. */
const TOLERANCE_MS = 2000;

let skew = 0;

/** @param {number} brokerNow */
export function setBrokerTime(brokerNow) {
  const measured = brokerNow - Date.now();
  if (Math.abs(measured - skew) > TOLERANCE_MS) skew = measured;
}

/** A time of the broker's, by the browser's clock. @param {number} ms */
export const local = (ms) => ms - skew;

/** A time of the browser's, by the broker's clock. @param {number} ms */
export const remote = (ms) => ms + skew;
