// The console's pages, used as an operator would.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";

import { PASSWORD } from "./harness/broker.js";
import { eventually, launch } from "./harness/browser.js";
import { chart, failedGroup, openConsole, row, watched } from "./harness/console.js";
import { mqttClient } from "./harness/mqtt.js";

const browser = await launch();
after(() => browser.close());

test("a login opens the bookmarked page, by keyboard, and a logout closes it", async (t) => {
  const { page, visit, press } = await openConsole(t, browser);
  await page.context().clearCookies();
  await visit("clients", "Log in to MoteMQ");
  await page.keyboard.type("wrong\n");
  await page.getByRole("alert").waitFor();
  await page.keyboard.type(`${PASSWORD}\n`);
  await page.getByRole("heading", { name: "Clients" }).waitFor();
  assert.equal(await page.evaluate(() => document.cookie), "");
  await press("Log out");
  await page.getByLabel("Password").waitFor();
});

test("the empty page's command, copied and run, plots a reading", async (t) => {
  const permissions = ["clipboard-read"];
  const { broker, page, visit, press } = await openConsole(t, browser, { permissions });
  await visit("", "Live");
  await press("Copy the command");
  const [program, ...args] = (await page.evaluate(() => navigator.clipboard.readText())).split(" ");
  assert.equal(program, "motemq");
  await broker.run(...args);
  await chart(page, "sensors/attic/temperature, from 21.5 to 21.5").waitFor();
});

test("readings sent over UDP appear in charts, also after a restart", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  const send = (...args) => broker.run("pub", broker.url("udp"), ...args);
  await visit("live", "Live");
  await watched(broker);
  for (const value of ["20", "23.5", "21"]) await send("attic", value);
  await send("pump", '{"rpm": 900, "motor": {"amps": 1.5}, "state": "on"}');
  await chart(page, "attic, from 20 to 23.5").waitFor();
  await chart(page, "pump rpm, from 900 to 900").waitFor();
  await chart(page, "pump motor.amps, from 1.5 to 1.5").waitFor();
  const line = await page
    .getByRole("article", { name: "attic" })
    .locator(".line")
    .getAttribute("d");
  assert.equal(line.split("L").length, 3);

  await broker.stop("SIGKILL");
  await page.getByRole("alert").filter({ hasText: "does not answer" }).waitFor();
  await broker.resume();
  await watched(broker);
  await send("attic", "30");
  await chart(page, "attic, from 20 to 30").waitFor();
  await page.getByRole("alert").waitFor({ state: "detached" });
});

test("the Live view is kept in the URL", async (t) => {
  const { broker, page, visit, press } = await openConsole(t, browser);
  await broker.publish("a/1", '{"x": 1, "y": 2}');
  await broker.publish("b/1", "3");
  const cards = () => page.getByRole("article").evaluateAll((all) => all.map((c) => c.ariaLabel));
  await visit("live", "Live");
  await eventually(cards, ["a/1 x", "a/1 y", "b/1"]);
  await page.getByLabel("Topic or filter").fill("a/#");
  await press("Watch");
  await eventually(cards, ["a/1 x", "a/1 y"]);
  await press("Hide a/1 x");
  await page.getByRole("link", { name: "Wall screen" }).click();
  await page.reload();
  await eventually(cards, ["a/1 y"]);
  assert.equal(await page.getByRole("navigation").count(), 0);
});

test("Live samples a heavy topic, and still gets every message of a light one", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  const heavy = setInterval(
    () => broker.publish("heavy", "7".padEnd(200_000)).catch(() => {}),
    200,
  );
  t.after(() => clearInterval(heavy));
  await broker.publish("light", "1");
  await visit("live", "Live");
  await page.getByRole("article", { name: "heavy" }).getByText("sampled").waitFor();
  const filters = async () => (await broker.api("queues")).items.flatMap((queue) => queue.filters);
  await eventually(filters, ["light"]);
  for (const value of ["9", "2"]) await broker.publish("light", value);
  await chart(page, "light, from 1 to 9").waitFor();
});

test("the overview says why messages went missing, and saves a snapshot", async (t) => {
  const settings = { QUEUE_QUOTA: "64KiB" };
  const { broker, page, visit, press } = await openConsole(t, browser, { settings });
  await broker.makeGroup("jobs", "workers");
  await broker.publish("nobody", "1");
  await broker.publish("jobs", "x".repeat(40_000));
  await assert.rejects(broker.publish("jobs", "x".repeat(40_000)), /queue-full/);
  await visit("overview", "Overview");
  assert.match(await row(page, "queue-full").innerText(), /Refused.*workers.*\s1$/s);
  assert.match(await row(page, "no-subscriber").innerText(), /\s1$/);
  const before = Date.now();
  await press("Save now");
  await page.getByText("Saved a snapshot.").waitFor();
  assert((await broker.api("status")).disk.snapshot_at_ms >= before - 1000);
});

test("topics are browsed, paged and searched", async (t) => {
  const { broker, page, visit, press } = await openConsole(t, browser);
  for (let n = 10; n < 70; n++) await broker.publish(`site/${n}`, `value ${n}`);
  await visit("topics", "Topics");
  await press("site");
  await page.getByText("value 59").waitFor();
  await press("Next page");
  await page.getByText("value 69").waitFor();
  assert.equal(await page.getByText("value 59").count(), 0);
  const names = () => page.locator("td.lead").allInnerTexts();
  await page.getByRole("searchbox").fill("e/42");
  await eventually(names, ["site/42"]);
  await page.getByRole("searchbox").fill("+/17");
  await eventually(names, ["site/17"]);
});

test("the form publishes a retained value, which can be cleared", async (t) => {
  const { broker, page, visit, press, dialog } = await openConsole(t, browser);
  await visit("topics", "Topics");
  await press("Publish");
  await dialog.getByLabel("Topic", { exact: true }).fill("lamps/#");
  await dialog.getByLabel("Payload").fill("on");
  await dialog.getByLabel("Retain").check();
  await press("Publish", dialog);
  await dialog.getByRole("alert").waitFor();
  await dialog.getByLabel("Topic", { exact: true }).fill("lamps/hall");
  await press("Publish", dialog);
  await row(page, "hall").getByText("retained").waitFor();
  assert.equal(await broker.run("sub", broker.url("tcp"), "lamps/hall", "--count", "1"), "on\n");

  await press("on");
  await press("Clear retained value");
  await press("Clear");
  await eventually(async () => (await broker.api("status")).topics.retained, 0);
});

test("a message is scheduled after a delay or at a time, and cancelled", async (t) => {
  const { broker, page, visit, press, dialog } = await openConsole(t, browser, {
    timezoneId: "Asia/Tokyo",
  });
  await visit("queues/scheduled", "Scheduled");
  await press("Schedule");
  await dialog.getByLabel("Topic", { exact: true }).fill("soon");
  await dialog.getByLabel("Unit").selectOption("hours");
  await press("Publish", dialog);
  await row(page, "soon")
    .getByText(/in (29|30) h/)
    .waitFor();
  await press("Schedule");
  await dialog.getByLabel("Topic", { exact: true }).fill("later");
  await dialog.getByLabel("When").selectOption("at");
  await dialog.getByLabel("Time", { exact: true }).fill("2099-01-01T09:00");
  await press("Publish", dialog);
  await press("Cancel", row(page, "soon"));
  await press("Cancel message");
  const topics = async () => (await broker.api("schedules")).items.map(({ topic }) => topic);
  await eventually(topics, ["later"]);
  const [{ due_at_ms }] = (await broker.api("schedules")).items;
  assert(Math.abs(due_at_ms - Date.UTC(2099, 0)) < 60_000);
});

test("dead letters are read, replayed and deleted", async (t) => {
  const settings = { RETRY_MAX_ATTEMPTS: "1" };
  const { broker, page, visit, press } = await openConsole(t, browser, { settings });
  await failedGroup(broker, "jobs", "workers", ["first", "second", "third"]);
  await visit("queues", "Queues");
  await page.getByRole("link", { name: "workers" }).click();
  await press("second");
  const download = page.waitForEvent("download");
  await page.getByRole("link", { name: "Download" }).click();
  assert.equal(await readFile(await (await download).path(), "utf8"), "second");
  await page.keyboard.press("Escape");

  await press("Replay", row(page, "second"));
  const take = ["sub", broker.url("tcp"), "jobs", "--group", "workers", "--count", "1"];
  assert.equal(await broker.run(...take), "second\n");
  await page.getByRole("link", { name: "Dead letters 2" }).waitFor();
  await press("Delete all");
  await press("Delete", page.getByRole("dialog"));
  await page.getByText("No dead letters").waitFor();
  await eventually(async () => (await broker.queue("workers")).bytes, 0);
});

test("a queue is retried, given a policy, purged and deleted, and asks first", async (t) => {
  const settings = { RETRY_LADDER: "1h" };
  const { broker, page, visit, press, dialog } = await openConsole(t, browser, { settings });
  const { id } = await failedGroup(broker, "jobs", "workers", ["first", "second"]);
  await visit(`queues/${id}?state=retrying`, "workers");
  await press("Retry now", row(page, "second"));
  const take = ["sub", broker.url("tcp"), "jobs", "--group", "workers", "--count", "1"];
  assert.equal(await broker.run(...take), "second\n");

  await press("Set policy");
  await dialog.getByLabel("Quota").fill("1.5");
  await dialog.getByLabel("When full").selectOption("drop-oldest");
  await dialog.getByLabel("Most attempts").fill("4");
  await press("Save");
  const policy = { quota_bytes: 1.5 * 2 ** 20, when_full: "drop-oldest", max_attempts: 4 };
  await eventually(async () => (await broker.queue("workers")).policy, policy);

  // Enter lands on the harmless button.
  await press("Purge");
  await page.keyboard.press("Enter");
  await dialog.waitFor({ state: "detached" });
  assert.equal((await broker.queue("workers")).retrying, 1);
  await press("Purge");
  await press("Purge", dialog);
  await page.getByText("Purged 1 message.").waitFor();
  await press("Delete group");
  await press("Delete", dialog);
  await page.getByText("No queues yet").waitFor();
});

test("clients show their state and why they left, and one is disconnected", async (t) => {
  const { broker, page, visit, press, dialog } = await openConsole(t, browser);
  const pump = await mqttClient(broker, "pump");
  (await mqttClient(broker, "sleeper", { session: true })).end(Buffer.from([0xe0, 0]));
  (await mqttClient(broker, "flaky")).destroy();
  await mqttClient(broker, "", { session: true });
  await visit("clients", "Clients");
  await row(page, /pump.*online.*MQTT over TCP/).waitFor();
  await row(page, /sleeper.*asleep/).waitFor();
  await row(page, /flaky.*gone.*vanished/).waitFor();
  await row(page, /no name.*refused/).waitFor();
  const closed = once(pump, "close");
  await press("Disconnect", row(page, "pump"));
  await press("Disconnect", dialog);
  await closed;
  await row(page, /pump.*gone/).waitFor();
});

test("focus and typing survive the refreshes", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  await visit("live", "Live");
  await page.getByLabel("Topic or filter").pressSequentially("half a wo");
  await broker.publish("a", "1");
  await chart(page, "a, from 1 to 1").waitFor();
  await page.keyboard.type("rd\n");
  await page.getByRole("button", { name: "Remove half a word" }).waitFor();
});

test("the overview shows an uplink's state, backlog and last error", async (t) => {
  const settings = { UPLINK: "mqtt://127.0.0.1:1" };
  const { broker, page, visit } = await openConsole(t, browser, { settings });
  await broker.publish("a", "1");
  await visit("overview", "Overview");
  await row(page, /main.*down.*1.*Cannot connect/).waitFor();
  await page.getByRole("link", { name: "main", exact: true }).click();
  await page.getByRole("heading", { level: 1, name: "$uplink/main" }).waitFor();
});
