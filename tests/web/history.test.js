// The console's charts, filled from the broker's history.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";

import { eventually, launch } from "./harness/browser.js";
import { openConsole } from "./harness/console.js";

const browser = await launch();
after(() => browser.close());

const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;

const card = (page, name) => page.getByRole("article", { name, exact: true });
const chart = (page, name) => page.getByRole("img", { name: `Chart of ${name}`, exact: true });
const ago = (ms) => ({ taken_at_ms: Date.now() - ms });
const watched = (broker) => eventually(async () => (await broker.api("status")).queues.watches, 1);

/** How many points each unbroken part of a chart's line has. */
async function runs(page, name) {
  const line = await card(page, name).locator(".line").getAttribute("d");
  return Array.from(line.matchAll(/M[^M]+/g), ([run]) => run.split("L").length);
}

async function download(page, link) {
  const [file] = await Promise.all([page.waitForEvent("download"), link.click()]);
  const lines = (await readFile(await file.path(), "utf8")).trimEnd().split("\r\n");
  return lines.map((line) => line.slice(line.indexOf(",") + 1));
}

test("a chart is there after a reload and a restart, and goes on with no point twice", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  await broker.publish("attic", "20", ago(2 * MINUTE));
  await broker.publish("attic", "25", ago(MINUTE));
  await broker.publish("attic", "21", { retain: true });
  await visit("live?span=1h", "Live");
  await chart(page, "attic, from 20 to 25").waitFor();
  await page.reload();
  await chart(page, "attic, from 20 to 25").waitFor();

  await page.goto("about:blank");
  await broker.stop();
  await broker.resume();
  await visit("live?span=1h", "Live");
  await chart(page, "attic, from 20 to 25").waitFor();
  assert.equal(await card(page, "attic").locator("strong").innerText(), "21");
  await watched(broker);
  await broker.publish("attic", "30");
  await chart(page, "attic, from 20 to 30").waitFor();
  assert.deepEqual(await runs(page, "attic"), [4]);
});

test("a late reading lands in its place, once, both live and from the history", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  await broker.publish("well", "1", ago(20 * MINUTE));
  await broker.publish("well", "2", ago(MINUTE));
  await visit("live?span=1h", "Live");
  await chart(page, "well, from 1 to 2").waitFor();
  await watched(broker);
  const late = ago(10 * MINUTE);
  for (const topic of ["well", "well", "done"]) await broker.publish(topic, "9", late);
  for (const step of [() => {}, () => page.reload()]) {
    await step();
    await card(page, "done").waitFor();
    await chart(page, "well, from 1 to 9").waitFor();
    assert.deepEqual(await runs(page, "well"), [3]);
    assert.equal(await card(page, "well").locator("strong").innerText(), "2");
  }
});

test("gaps break the line, and words go on with a stored chart", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  const states = ["ON", "OFF", "unavailable", "ON"];
  for (const [i, state] of states.entries()) {
    await broker.publish("plug", JSON.stringify({ state }), ago((10 - i) * MINUTE));
  }
  await visit("live?span=1h", "Live");
  await eventually(() => runs(page, "plug state"), [2, 1]);
  await watched(broker);
  await broker.publish("plug", '{"state": "off"}', ago(3 * MINUTE));
  await broker.publish("plug", "unavailable", ago(2 * MINUTE));
  await card(page, "plug state").getByText("no value").waitFor();
  await broker.publish("plug", '{"state": true}');
  await eventually(() => runs(page, "plug state"), [2, 2, 1]);
});

test("a longer span reaches further back, keeps peaks, and downloads as CSV", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  const readings = { 1: 80 * DAY, 99: 80 * DAY - 2000, 2: 6 * DAY, 3: 3 * DAY, 4: 2 * DAY };
  for (const [t, age] of Object.entries(readings)) {
    await broker.publish("cellar", `{"t": ${t}, "rh": 50}`, ago(age));
  }
  await visit("live", "Live");
  await card(page, "cellar t").getByText("2 days ago").waitFor();
  await page.getByRole("link", { name: "90 d" }).click();
  await chart(page, "cellar t, from 1 to 99").waitFor();
  await page.getByRole("link", { name: "7 d" }).click();
  await chart(page, "cellar t, from 2 to 4").waitFor();
  const one = await download(page, page.getByRole("link", { name: "Download cellar t as CSV" }));
  assert.deepEqual(one, ["topic,field,value", "cellar,t,2", "cellar,t,3", "cellar,t,4"]);
  const all = await download(page, page.getByRole("link", { name: "CSV", exact: true }));
  assert.equal(all.length, 1 + 6);
});

test("stored topics and fields stay text, and only so many are fetched", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  const markup = `<img src=x class=injected onerror="throw 1">&format=csv`;
  await broker.publish(markup, `{${JSON.stringify(markup)}: 1, "__proto__": 2}`);
  const wide = JSON.stringify(Array.from({ length: 20 }, (_, n) => n));
  for (let n = 0; n < 5; n++) await broker.publish(`wide/${n}`, wide);
  await broker.stop();
  await broker.resume();
  const asked = new Set();
  page.on("request", (request) => {
    const { pathname, searchParams: query } = new URL(request.url());
    if (pathname.endsWith("/readings")) asked.add(`${query.get("topic")} ${query.get("field")}`);
  });
  await visit("live", "Live");
  await eventually(() => page.getByRole("article").count(), 60);
  await page.getByText("Pick topics or a filter to see others.").waitFor();
  await chart(page, `${markup} __proto__, from 2 to 2`).waitFor();
  assert.equal(await card(page, `${markup} ${markup}`).getByRole("heading").innerText(), markup);
  assert.equal(await page.locator(".injected").count(), 0);
  assert.equal(asked.size, 60);
});

for (const state of ["off", "absent"]) {
  test(`with the history ${state}, the pages show what is live`, async (t) => {
    const { broker, page, visit } = await openConsole(t, browser);
    await broker.restartWith("history.topics = []");
    if (state === "absent") {
      // As a broker that is built without the feature answers.
      await page.route(/api\/v1\/(series|readings|alerts)/, (route) =>
        route.fulfill({ status: 404 }),
      );
      await page.route(/api\/v1\/status/, async (route) => {
        await route.fulfill({ json: { ...(await broker.api("status")), history: undefined } });
      });
    }
    await broker.publish("attic", "20");
    await visit("live", "Live");
    await chart(page, "attic, from 20 to 20").waitFor();
    assert.equal(await page.getByRole("link", { name: /CSV|90 d/ }).count(), 0);
    await visit("overview", "Overview");
    assert.equal(await page.getByText("Recording is off.").count(), state === "off" ? 1 : 0);
    assert.equal(await page.getByRole("alert").count(), 0);
    await page.unrouteAll({ behavior: "ignoreErrors" });
  });
}

test("the overview shows the history's use, what it skipped, and firing alerts", async (t) => {
  const settings = { HISTORY_MAX_SERIES: "1" };
  const { broker, page, visit } = await openConsole(t, browser, { settings });
  await broker.putAlert("warm", { filter: "freezer", above: -10 });
  await broker.publish("freezer", "-4.5");
  await broker.publish("other", "1");
  await visit("overview", "Overview");
  await page.getByText(/1 of 1 series, in .* of 256 MiB/).waitFor();
  await page.getByText("Skipped 1 (too-many-series)").waitFor();
  const alert = page.getByRole("row").filter({ hasText: /warm.*freezer.*-4\.5/ });
  await alert.waitFor();
  await broker.publish("freezer", "-20");
  await alert.waitFor({ state: "detached" });
});
