// Runs the console's one recurring job, never twice at once, and not while the tab is hidden.

const MIN_PAUSE_MS = 1000;
const MAX_PAUSE_MS = 8000;
/** The pause is this many times as long as the last poll took, to limit a busy broker's load. */
const PAUSE_FACTOR = 40;

/** @type {() => Promise<void>} */
let job;
/** @type {number | undefined} */
let timer;
/** @type {Promise<void> | undefined} */
let running;
/** @type {Promise<void> | undefined} */
let queued;

/** @param {() => Promise<void>} recurring */
export function startPolling(recurring) {
  job = recurring;
  document.addEventListener("visibilitychange", refreshIfVisible);
  refresh();
}

/** Resolves after a round that began later than this call. @returns {Promise<void>} */
export function refresh() {
  if (!running) return (running = round());
  return (queued ??= running.then(() => {
    queued = undefined;
    return refresh();
  }));
}

async function round() {
  clearTimeout(timer);
  const start = performance.now();
  await job().catch(reportError);
  running = undefined;
  const pause = (performance.now() - start) * PAUSE_FACTOR;
  timer = setTimeout(refreshIfVisible, Math.min(Math.max(pause, MIN_PAUSE_MS), MAX_PAUSE_MS));
}

function refreshIfVisible() {
  if (!document.hidden) refresh();
}
