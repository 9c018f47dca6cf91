// The console in other surroundings: over HTTPS, in Firefox, and while a day goes by.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtemp, rename, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";

import { Broker, PASSWORD } from "./harness/broker.js";
import { TIMEOUT_MS, eventually, launch, launchFirefox, newPage } from "./harness/browser.js";
import { chart, logIn, openConsole, row, watched } from "./harness/console.js";
import { mqttClient, subscribePacket } from "./harness/mqtt.js";

const browser = await launch();
after(() => browser.close());

const HOUR_S = 3600;

/** A console whose broker has a pretend clock, which `skip` moves on by some seconds. */
async function openWithClock(t) {
  const folder = await mkdtemp(join(tmpdir(), "motemq-clock-"));
  const [file, next] = ["offset", "next"].map((name) => join(folder, name));
  let offset = 0;
  const skip = async (seconds) => {
    await writeFile(next, `+${(offset += seconds)}`);
    await rename(next, file);
  };
  await skip(0);
  const files = execFileSync("dpkg", ["--listfiles", "libfaketime"], { encoding: "utf8" });
  const environment = {
    LD_PRELOAD: files.match(/.*MT\.so\.1$/m)[0],
    FAKETIME_TIMESTAMP_FILE: file,
    FAKETIME_NO_CACHE: "1",
  };
  const opened = await openConsole(t, browser, { environment });
  t.after(() => rm(folder, { recursive: true }));
  // Each request has its own connection, since a skip ends those that are idle.
  const api = opened.broker.api.bind(opened.broker);
  const headers = { authorization: `Bearer ${PASSWORD}`, connection: "close" };
  opened.broker.api = (path, options) => api(path, { ...options, headers });
  return { ...opened, skip };
}

test("the overview's numbers are those of a known load, over a day", async (t) => {
  const { broker, page, visit, skip } = await openWithClock(t);
  await broker.makeGroup("jobs", "workers");
  const { id } = await broker.queue("workers");
  await broker.send("PUT", `queues/${id}/policy`, { quota_bytes: 150, when_full: "drop-oldest" });
  await broker.publish("jobs", "x".repeat(100));
  // Every 2.5 h, one message is dropped and two are not routed. The last round has only just been.
  for (let round = 0; round < 12; round++) {
    await skip(2.5 * HOUR_S);
    for (const topic of ["jobs", "nobody", "nobody"]) await broker.publish(topic, "x".repeat(100));
  }
  await broker.publish("later", "1", { delay_ms: 3_600_000 });
  const losses = async () =>
    (await page.locator(".figures.small").innerText()).replace(/\s+/g, " ");
  await visit("overview?span=24h", "Overview");
  await eventually(losses, "10 dropped 0 refused 20 not routed");
  await visit("overview?span=1h", "Overview");
  await eventually(losses, "1 dropped 0 refused 2 not routed");
  await row(page, /queue-full.*12$/).waitFor();
  await row(page, /no-subscriber.*24$/).waitFor();
  const tile = (title) => page.locator(".tile").filter({ hasText: title }).first().innerText();
  assert.match(await tile("Messages a second"), /38 published, 0 delivered/);
  assert.match(await tile("Backlog"), /1 messages\s+0 in flight, 0 retrying; 1 scheduled/);
  assert.match(await tile("Clients"), /0 online\s+0 asleep/);
  await page.getByText("Up 30 h 0 min").waitFor();
  await visit("queues", "Queues");
  const cells = await row(page, "workers").locator("td.number").allInnerTexts();
  assert.deepEqual(cells.map((text) => text.trim()).toSpliced(5, 1), [
    "none",
    "1",
    "0",
    "0",
    "0",
    "144 B",
  ]);
  await visit("topics", "Topics");
  await page.getByText("2 topics since the start, 0 with a retained value.").waitFor();
});

test("a message's age counts from when it was due, and a hung worker is flagged", async (t) => {
  const { broker, page, visit, skip } = await openWithClock(t);
  const worker = await mqttClient(broker, "worker", { session: true });
  await broker.makeGroup("jobs", "workers");
  await broker.publish("jobs", "1", { delay_ms: 5 * HOUR_S * 1000 });
  await skip(5 * HOUR_S);
  await eventually(async () => (await broker.queue("workers")).waiting, 1);
  worker.write(subscribePacket("$share/workers/jobs"));
  await eventually(async () => (await broker.queue("workers")).in_flight, 1);
  await skip(600);
  await broker.makeGroup("jobs", "workers");
  await visit("queues", "Queues");
  await row(page, /workers.*no ack for 10 min.*10 min/).waitFor();
  const metric = async (name) =>
    Math.floor((await broker.metrics()).match(`${name}_seconds{.*} (.*)`)[1] / 60);
  assert.equal(await metric("group_unanswered"), 10);
  await page.getByRole("link", { name: "workers" }).click();
  await page.getByRole("alert").getByText("A member may have hung").waitFor();
  await broker.stop();
  await broker.resume();
  assert.equal(await metric("group_oldest_message_age"), 10);
});

test("the console works over HTTPS, and shows an uplink over TLS as no client", async (t) => {
  const upstream = await Broker.start(t, {}, { secure: true });
  const gateway = await Broker.start(t, {}, { secure: true });
  await gateway.restartWith(`[[uplink]]
    url = "${upstream.url("tls")}"
    ca = "${upstream.folder}/tls/ca.pem"`);
  const page = await newPage(t, browser, { ignoreHTTPSErrors: true });
  await logIn(page, gateway.url("https"), "", PASSWORD);
  await watched(gateway);
  await gateway.publish("attic", "21");
  await chart(page, "attic, from 21 to 21").waitFor();
  assert((await page.context().cookies())[0].secure);
  await page.getByRole("link", { name: "Overview" }).click();
  await row(page, /main\s*connected\s*0\s*0\s*0\s*1\s*0/).waitFor();
  await page.getByRole("link", { name: "Clients" }).first().click();
  await page.getByText("0 online, 0 asleep.").waitFor();
  await upstream.stop();
  await eventually(async () => (await gateway.api("status")).uplinks[0].connected, false);
  assert.deepEqual((await gateway.api("status")).clients, { online: 0, asleep: 0 });
  assert(!JSON.stringify(await gateway.api("clients")).includes("$uplink"));
});

test("every page opens in Firefox, and a dashboard charts and switches", async (t) => {
  const firefox = await launchFirefox();
  t.after(() => firefox.close());
  const [broker, page, errors] = [await Broker.start(t), await firefox.newPage(), []];
  page.on("pageerror", (error) => errors.push(error.message));
  page.setDefaultTimeout(TIMEOUT_MS);
  await page.setViewport({ width: 1280, height: 800 });
  const series = [{ topic: "fan", field: "", color: 1 }];
  const command = { topic: "fan", on: "1", off: "0", retain: true };
  const tiles = [
    { kind: "chart", title: "Runs", series },
    { kind: "switch", title: "Fan", series, command },
  ];
  await broker.send("PUT", "dashboards/shed", { name: "Shed", tiles });
  await broker.publish("fan", "0", { taken_at_ms: Date.now() - 60_000 });
  await page.goto(`${broker.url("http")}/#/dashboards/shed`);
  await page.locator("input[type=password]").fill(PASSWORD);
  await page.locator("form button").click();
  await page.waitForSelector('[aria-label="Chart of Runs, from 0 to 0"]');
  await page.locator('[role=switch][aria-checked="false"]').click();
  await page.waitForSelector('[role=switch][aria-checked="true"]');
  await page.waitForSelector('[aria-label="Chart of Runs, from 0 to 1"]');
  for (const name of ["Live", "Overview", "Topics", "Queues", "Clients", "Alerts", "Accounts"]) {
    await page.locator(`nav a[href="#/${name.toLowerCase()}"]`).click();
    await eventually(() => page.evaluate(() => document.querySelector("h1")?.textContent), name);
  }
  assert.deepEqual(errors, []);
});
