// The console. Start reading here: this picks the page, keeps it fresh, and draws it in the shell.
//
// `core/` knows nothing of the broker's pages, `parts/` are shared pieces of view, and each file in
// `pages/` fetches and draws one screen. Imports point from `pages/` to `parts/` to `core/`.

import { ApiError, call, get } from "./core/api.js";
import { setBrokerTime } from "./core/clock.js";
import { h, mount, redraw, redrawNow } from "./core/dom.js";
import { refresh, startPolling } from "./core/poll.js";
import * as route from "./core/route.js";
import { clientsPage } from "./pages/clients.js";
import { livePage } from "./pages/live.js";
import { loginView } from "./pages/login.js";
import { overviewPage } from "./pages/overview.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { scheduledPage } from "./pages/scheduled.js";
import { topicsPage } from "./pages/topics.js";
import { notice } from "./parts/basics.js";
import { closeDialogs } from "./parts/dialog.js";
import { attempt, explain } from "./parts/toast.js";
import { shell } from "./shell.js";

/** @import { Page, Status } from "./core/types.js" */

/** @type {Status | undefined} */
let status;
/** @type {{path: string, page: Page, loaded: boolean} | undefined} */
let current;
/** Why what is on show may be stale. @type {unknown} */
let problem;
let needsLogin = false;

mount(document.body, view);
startPolling(load);
addEventListener("hashchange", async () => {
  const moved = route.path() !== current?.path;
  if (moved) leave();
  redraw();
  await refresh();
  // A screen reader then starts at the new page, and so does the Tab key.
  if (moved) document.querySelector("main")?.focus();
});

/** @param {string} path @returns {Page} */
function open(path) {
  const [section, detail] = path.split("/");
  if (section === "overview") return overviewPage();
  if (section === "topics") return topicsPage();
  if (section === "clients") return clientsPage();
  if (section !== "queues") return livePage();
  if (detail === "scheduled") return scheduledPage();
  return /^\d+$/.test(detail) ? queuePage(detail) : queuesPage();
}

function leave() {
  closeDialogs();
  current?.page.leave?.();
  current = undefined;
  scrollTo(0, 0);
}

async function load() {
  try {
    status = /** @type {Status} */ (await get("status"));
    needsLogin = false;
    setBrokerTime(status.time_ms);
    const here = (current ??= { path: route.path(), page: open(route.path()), loaded: false });
    document.title = `${here.page.title} · MoteMQ`;
    await here.page.load(status);
    here.loaded = true;
    problem = undefined;
  } catch (error) {
    needsLogin = error instanceof ApiError && error.status === 401;
    problem = needsLogin ? undefined : error;
    if (needsLogin && current) leave();
  }
  redrawNow();
}

function view() {
  if (needsLogin) return loginView();
  const offline = problem instanceof ApiError && problem.status === 0;
  const warning = Boolean(problem) && notice("bad", explain(problem), " Trying again…");
  if (!status) return h("main.login", {}, warning);
  const storageError =
    status.trouble && notice("bad", "Storage is in trouble. ", explain(status.trouble));
  const content =
    current?.loaded && h("div.page", { key: current.path }, current.page.view(status));
  return shell({ status, offline, logOut }, warning, storageError, content);
}

function logOut() {
  return attempt(async () => {
    await call("DELETE", "login");
    return "Logged out.";
  });
}
