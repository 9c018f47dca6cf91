// The browsers on PATH, and pages in them that fail their test on any uncaught error.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";
import puppeteer from "puppeteer-core";

import { ROOT } from "./broker.js";

/** Long, since only a failing test waits it out. */
export const TIMEOUT_MS = 60_000;

export function launch(moreArgs = []) {
  const args = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    ...moreArgs,
  ];
  return chromium.launch({ executablePath: find("chromium"), args });
}

/** This is Puppeteer's browser, since Playwright cannot drive Debian's Firefox. */
export const launchFirefox = () =>
  puppeteer.launch({ browser: "firefox", executablePath: find("firefox-esr") });

function find(program) {
  const candidates = process.env.PATH.split(delimiter).map((folder) => join(folder, program));
  const path = candidates.find(existsSync);
  assert(path, `there is no ${program} on PATH; tests/run installs it`);
  return path;
}

export async function newPage(t, browser, options) {
  const context = await browser.newContext({ locale: "en-US", ...options });
  context.setDefaultTimeout(TIMEOUT_MS);
  // For trying a change to the pages without building the broker again.
  if (process.env.PAGES_FROM_DISK) {
    await context.route(/\.(js|css|svg)$/, (route) => {
      // A proxy may have put a path in front.
      const [file] = route
        .request()
        .url()
        .match(/\/(console\/.*|[^/]*)$/);
      const path = join(ROOT, "broker/web", file);
      return route.fulfill({ path, headers: { "access-control-allow-origin": "*" } });
    });
  }
  const page = await context.newPage();
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.stack));
  page.on(
    "console",
    (line) => /Content.Security.Policy/.test(line.text()) && errors.push(line.text()),
  );
  t.after(async () => {
    await context.close();
    assert.deepEqual(errors, []);
  });
  return page;
}

/** Serves one page, as a user's own web server would, and returns its URL. */
export async function site(t, html = "<!doctype html><title>A page</title>") {
  const server = createServer((_, response) =>
    response.setHeader("content-type", "text/html").end(html),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}/page.html`;
}

/** Waits until `read` gives `expected`. */
export async function eventually(read, expected) {
  for (const start = Date.now(); ; await sleep(50)) {
    const actual = await read();
    try {
      return assert.deepEqual(actual, expected);
    } catch (error) {
      if (Date.now() - start > TIMEOUT_MS) throw error;
    }
  }
}
