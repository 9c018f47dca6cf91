// The console. Start reading here: this picks the page, keeps it fresh, and draws it in the shell.
//
// `core/` knows nothing of the broker's pages, `parts/` are shared pieces of view, `live/` follows
// readings, `dashboards/` draws and edits tiles, and each file in `pages/` fetches and draws one
// screen. Each imports only from those before it.

import { ApiError, call, get } from "./core/api.js";
import { h, mount, redraw, redrawNow } from "./core/dom.js";
import { isAdmin, loadLogin } from "./core/login.js";
import { refresh, startPolling } from "./core/poll.js";
import * as route from "./core/route.js";
import { accountsPage } from "./pages/accounts.js";
import { alertsPage } from "./pages/alerts.js";
import { clientsPage } from "./pages/clients.js";
import { dashboardPage } from "./pages/dashboard.js";
import { dashboardsPage } from "./pages/dashboards.js";
import { devicePage } from "./pages/device.js";
import { livePage } from "./pages/live.js";
import { loginView } from "./pages/login.js";
import { overviewPage } from "./pages/overview.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { scheduledPage } from "./pages/scheduled.js";
import { topicsPage } from "./pages/topics.js";
import { notice } from "./parts/basics.js";
import { closeDialogs } from "./parts/dialog.js";
import { releaseRows } from "./parts/table.js";
import { attempt, explain } from "./parts/toast.js";
import { shell } from "./shell.js";

/** @import { Page, Status } from "./core/types.js" */

/** Only the admin may see it, and only the admin's pages use it. @type {Status | undefined} */
let status;
/** @type {{path: string, hash: string, page: Page<any>, loaded: boolean} | undefined} */
let current;
/** Why what is on show may be stale. @type {unknown} */
let problem;
/** @type {"unknown" | "in" | "out"} */
let loginState = "unknown";

mount(document.body, view);
startPolling(load);
addEventListener("hashchange", async () => {
  const moved = route.path() !== current?.path;
  if (moved) leave();
  else if (current) current.hash = location.hash;
  redraw();
  await refresh();
  releaseRows();
  if (!moved) return;
  // A screen reader then starts at the new page, and so does the Tab key.
  document.querySelector("main")?.focus({ preventScroll: true });
  route.restorePlace();
});

/** @param {string} path @returns {Page<any>} */
function open(path) {
  const [section, detail] = path.split("/");
  if (section === "dashboards" && detail) return dashboardPage(detail);
  if (section === "dashboards" || !isAdmin()) return dashboardsPage();
  if (section === "overview") return overviewPage();
  if (section === "topics") return topicsPage();
  if (section === "clients") return /^[1-9]\d*$/.test(detail) ? devicePage(detail) : clientsPage();
  if (section === "alerts") return alertsPage();
  if (section === "accounts") return accountsPage();
  if (section !== "queues") return livePage();
  if (detail === "scheduled") return scheduledPage();
  return /^\d+$/.test(detail) ? queuePage(detail) : queuesPage();
}

function leave() {
  closeDialogs();
  if (current) route.rememberPlace(current.path, current.hash);
  current?.page.leave?.();
  current = undefined;
  scrollTo(0, 0);
}

async function load() {
  try {
    const wasAdmin = isAdmin();
    await loadLogin();
    // Another tab may have logged in as someone else.
    if (wasAdmin !== isAdmin()) leave();
    status = isAdmin() ? await get("status") : undefined;
    loginState = "in";
    const path = route.path();
    const here = (current ??= { path, hash: location.hash, page: open(path), loaded: false });
    await here.page.load(status);
    document.title = `${here.page.title} · MoteMQ`;
    here.loaded = true;
    problem = undefined;
  } catch (error) {
    const isOut = error instanceof ApiError && error.status === 401;
    problem = isOut ? undefined : error;
    if (isOut) loginState = "out";
    if (isOut && current) leave();
  }
  redrawNow();
}

function view() {
  if (loginState === "out") return loginView();
  const offline = problem instanceof ApiError && problem.status === 0;
  const warning = Boolean(problem) && notice("bad", explain(problem), " Trying again…");
  if (loginState === "unknown") return h("main.login", {}, warning);
  const storageError =
    status?.trouble && notice("bad", "Storage is in trouble. ", explain(status.trouble));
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
