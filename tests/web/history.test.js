// The console's charts, filled from the broker's history.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";

import { eventually, launch } from "./harness/browser.js";
import { card, chart, openConsole, watched } from "./harness/console.js";

const browser = await launch();
after(() => browser.close());

const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;

const ago = (ms) => ({ taken_at_ms: Date.now() - ms });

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
  await eventually(() => asked.size, 60);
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
      for (const path of ["status", "me"]) {
        await page.route(`**/api/v1/${path}`, async (route) => {
          await route.fulfill({ json: { ...(await broker.api(path)), history: undefined } });
        });
      }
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

test("a chart is zoomed by a drag and by keys, read by its cursor, and downloaded", async (t) => {
  const { broker, page, visit, press, dialog } = await openConsole(t, browser, {
    timezoneId: "UTC",
  });
  const start = Math.floor(Date.now() / DAY) * DAY - 3 * DAY;
  for (let hour = 0; hour < 48; hour++) {
    await broker.publish("tank", String(hour), { taken_at_ms: start + hour * 60 * MINUTE });
  }
  await visit("live?span=7d", "Live");
  await chart(page, "tank, from 0 to 47").waitFor();
  assert.match(await page.locator(".x-axis").innerText(), /^([A-Z][a-z]{2} \d+, \d\d:\d\d\s*){3}$/);

  await press("Choose the dates");
  const minute = (hour) => new Date(start + hour * 60 * MINUTE).toISOString().slice(0, 16);
  await dialog.getByLabel("From").fill(minute(0));
  await dialog.getByLabel("To").fill(minute(40));
  await press("Show");
  await chart(page, "tank, from 0 to 40").waitFor();
  const box = await page.locator(".plot").boundingBox();
  const at = (hour) => [box.x + (box.width * hour) / 40, box.y + 20];
  await page.mouse.move(...at(10.5));
  await page.mouse.down();
  await page.mouse.move(...at(20.5));
  await page.mouse.up();
  await chart(page, "tank, from 11 to 20").waitFor();
  const rows = await download(page, page.getByRole("link", { name: "Download tank as CSV" }));
  assert.deepEqual([rows.length, rows[1]], [1 + 10, "tank,,11"]);

  await page.mouse.move(0, 0);
  await chart(page, "tank, from 11 to 20").focus();
  for (const key of ["Home", "ArrowRight"]) await page.keyboard.press(key);
  await page.locator(".tip").getByText("12", { exact: true }).waitFor();
  await page.keyboard.press("+");
  await chart(page, "tank, from 10 to 14").waitFor();
  await page.goBack();
  await chart(page, "tank, from 11 to 20").waitFor();
  await page.getByRole("link", { name: "Back to now" }).click();
  await chart(page, "tank, from 0 to 47").waitFor();
});

test("a pause in a regular series is a gap", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  for (const age of [50, 49, 48, 47, 46, 45, 6, 5, 4, 3]) {
    await broker.publish("boiler", String(age), ago(age * MINUTE));
  }
  await visit("live?span=1h", "Live");
  await chart(page, "boiler, from 3 to 50").waitFor();
  await eventually(() => runs(page, "boiler"), [6, 4]);
});

test("a long number is shown in full, and its axis has distinct labels", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  await broker.publish("meter", "1234567.81", ago(MINUTE));
  await broker.publish("meter", "1234567.89");
  await visit("live", "Live");
  await chart(page, "meter, from 1,234,567.81 to 1,234,567.89").waitFor();
  assert.equal(await card(page, "meter").locator("strong").innerText(), "1,234,567.89");
  const labels = await page.locator(".y-axis span").allInnerTexts();
  assert.equal(new Set(labels).size, 3, String(labels));
  await watched(broker);
  await broker.publish("meter", "null");
  await card(page, "meter")
    .getByText(/no value|null/)
    .waitFor();
});

test("the time field places a reading as it arrives", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser, {
    settings: { HISTORY_TIME_FIELD: "ts" },
  });
  await visit("live?span=1h", "Live");
  await watched(broker);
  await broker.publish(
    "buoy",
    JSON.stringify({ level: 3, ts: Math.floor(Date.now() / 1000) - 630 }),
  );
  await card(page, "buoy level").getByText("10 min ago").waitFor();
  assert.equal(await page.getByRole("article").count(), 1);
});

test("22 topics under several filters all go on, and picking keeps their charts", async (t) => {
  const { broker, page, visit, press } = await openConsole(t, browser);
  await broker.restartWith("history.topics = []");
  const topics = [...Array.from({ length: 20 }, (_, n) => `a/${n}`), "b/1", "c"];
  for (const topic of [...topics, "d"]) await broker.publish(topic, "1");
  await visit("live?topic=a/%23&topic=b/%2B&topic=c", "Live");
  await watched(broker);
  await eventually(() => page.getByRole("article").count(), 22);
  for (const topic of topics) await broker.publish(topic, "2");
  const whole = () => page.getByRole("img", { name: "from 1 to 2" }).count();
  await eventually(whole, 22);
  await press("Remove a/#");
  await eventually(whole, 2);
  for (const filter of ["d ", "a/#"]) {
    await page.getByLabel("Topic or filter").fill(filter);
    await press("Watch");
  }
  await card(page, "d").waitFor();
  await eventually(whole, 22);

  for (let n = 20; n < 60; n++) await broker.publish(`a/${n}`, "1");
  await page.getByText("at most 48 topics").waitFor();
  await card(page, "c").waitFor();
});

test("a long JSON payload is charted after a reload, and shown whole", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  await broker.restartWith("history.topics = []");
  await broker.publish(
    "plug",
    JSON.stringify({ note: "x".repeat(3000), watts: 61.5, end: "here" }),
  );
  await visit("live", "Live");
  await chart(page, "plug watts, from 61.5 to 61.5").waitFor();
  await visit("topics", "Topics");
  await page.getByTitle("Show the whole value").click();
  await page.getByRole("dialog").getByText('"end":"here"}').waitFor();
});
