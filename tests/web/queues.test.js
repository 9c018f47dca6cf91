// What the console says of queues, and that its actions do what it said.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { eventually, launch } from "./harness/browser.js";
import { failedGroup, openConsole, row } from "./harness/console.js";
import { GOODBYE, mqttClient, subscribePacket } from "./harness/mqtt.js";

const browser = await launch();
after(() => browser.close());

async function filledGroup(broker, count, size = 0) {
  await broker.makeGroup("jobs", "workers");
  for (let n = 0; n < count; n++) await broker.publish("jobs", `job ${n}.`.padEnd(size));
  return broker.queue("workers");
}

const take = (broker, count) =>
  broker.run("sub", broker.url("tcp"), "jobs", "--group", "workers", "--count", String(count));

test("a quota below the depth asks first, says how many go, and keeps its unit", async (t) => {
  const { broker, page, visit, press, dialog } = await openConsole(t, browser);
  const { id, bytes } = await filledGroup(broker, 20, 10_000);
  const lost = 20 - Math.floor((0.1 * 2 ** 20) / (bytes / 20));
  await visit(`queues/${id}`, "workers");
  await press("Set policy");
  await dialog.getByLabel("Quota").fill("0.1");
  await dialog.getByLabel("Unit").selectOption("MiB");
  await dialog.getByLabel("When full").selectOption("drop-oldest");
  await dialog.getByRole("button", { name: "Save" }).dblclick();
  await dialog.getByText(`about ${lost} messages`).waitFor();
  assert.equal((await broker.queue("workers")).waiting, 20);
  await press("Drop and save");
  await eventually(async () => (await broker.queue("workers")).dropped, lost);
  await page.reload();
  await press("Set policy");
  assert.equal(await dialog.getByLabel("Quota").inputValue(), "0.1");
  assert.equal(await dialog.getByLabel("Unit").inputValue(), String(2 ** 20));
});

test("a policy outlasts a group's clean clients, and a second editor is told", async (t) => {
  const { broker, page, visit, press, dialog } = await openConsole(t, browser);
  const join = async () => {
    const socket = await mqttClient(broker, "worker");
    socket.write(subscribePacket("$share/pool/jobs"));
    await eventually(async () => (await broker.queue("pool"))?.members, 1);
    return socket;
  };
  const first = await join();
  const { id } = await broker.queue("pool");
  await visit(`queues/${id}`, "pool");
  await press("Set policy");
  await broker.send("PUT", `queues/${id}/policy`, { max_attempts: 7 });
  await dialog.getByLabel("Most attempts").fill("3");
  await press("Save");
  await dialog.getByRole("alert").getByText("Someone else has changed this policy").waitFor();
  await page.goto("about:blank");

  first.end(GOODBYE);
  await eventually(async () => (await broker.publish("jobs", "unwanted")).matched, false);
  await broker.stop();
  await broker.resume();
  await join();
  const { policy, waiting, in_flight } = await broker.queue("pool");
  assert.deepEqual([policy, waiting + in_flight], [{ max_attempts: 7 }, 0]);
  assert((await broker.publish("jobs", "wanted")).matched);
});

test("a purge names its queue, follows the count, and deletes no more than it said", async (t) => {
  const { broker, page, visit, press, dialog } = await openConsole(t, browser);
  const { id } = await filledGroup(broker, 5);
  await visit(`queues/${id}`, "workers");
  await press("Purge");
  await dialog.getByRole("heading", { name: "Purge workers?" }).waitFor();
  await broker.publish("jobs", "sixth");
  await dialog.getByText("loses 6 messages").waitFor();
  await page.route(/most=/, async (route) => {
    await take(broker, 1);
    await broker.publish("jobs", "arrived after the click");
    await route.continue();
  });
  await press("Purge", dialog);
  await page.getByText("Purged 5 messages.").waitFor();
  assert.equal(await take(broker, 1), "arrived after the click\n");
});

test("a double click replays one dead letter, and an expired one is not replayed", async (t) => {
  const settings = { RETRY_MAX_ATTEMPTS: "1" };
  const { broker, page, visit, press } = await openConsole(t, browser, { settings });
  const { id } = await failedGroup(broker, "jobs", "workers", ["first", "second", "third"]);
  await visit(`queues/${id}?state=dead`, "workers");
  const replay = row(page, "first").getByRole("button", { name: "Replay" });
  await replay.dblclick({ delay: 300 });
  await page.getByRole("link", { name: "Dead letters 2" }).waitFor();
  assert.equal(await take(broker, 1), "first\n");

  await page.mouse.move(0, 0);
  const worker = broker.spawn(t, "sub", broker.url("tcp"), "jobs", "--group", "workers", "--nack");
  await eventually(async () => (await broker.queue("workers")).members, 1);
  await broker.publish("jobs", "brief", { ttl_ms: 3000 });
  await row(page, "brief").getByText("expired").waitFor();
  worker.kill("SIGKILL");
  await eventually(async () => (await broker.queue("workers")).members, 0);
  await press("Replay all");
  await page.getByText("Replayed 2 messages. 1 message has expired").waitFor();
  const { dead, retrying, dropped } = await broker.queue("workers");
  assert.deepEqual([dead, retrying, dropped], [1, 2, 0]);
});

test("schedules show their local time, are sorted and searched, and a past time warns", async (t) => {
  const options = { timezoneId: "Asia/Tokyo" };
  const { broker, page, visit, press, dialog } = await openConsole(t, browser, options);
  await broker.publish("lamps/porch", "Öffnen", { at_ms: Date.UTC(2099, 0, 3, 22, 30) });
  await broker.publish("valves/north", "close", { at_ms: Date.UTC(2099, 0, 1) });
  const topics = () => page.locator("td.lead").allInnerTexts();
  await visit("queues/scheduled", "Scheduled");
  await row(page, /porch.*Jan 4, 2099, 7:30:00/).waitFor();
  assert.deepEqual(await topics(), ["valves/north", "lamps/porch"]);
  await page.getByRole("link", { name: "As published" }).click();
  await eventually(topics, ["lamps/porch", "valves/north"]);
  await page.getByRole("searchbox").fill("öFFNEN ");
  await eventually(topics, ["lamps/porch"]);

  await press("Schedule");
  await dialog.getByLabel("Topic", { exact: true }).fill("late");
  await dialog.getByLabel("When").selectOption("at");
  await dialog.getByLabel("Time", { exact: true }).fill("2020-01-01T09:00");
  await press("Publish", dialog);
  await dialog.getByText("That time has passed").waitFor();
  assert.equal((await broker.api("status")).totals.published, 2);
  await press("Publish now");
  await eventually(async () => (await broker.api("status")).totals.published, 3);
});

test("pages count rightly, Keep keeps, and rows stay under the pointer", async (t) => {
  const { broker, page, visit, press, dialog } = await openConsole(t, browser);
  const { id } = await filledGroup(broker, 120);
  await visit(`queues/${id}`, "workers");
  await press("Next page");
  await page.getByText("Page 2: 50 of 120").waitFor();
  for (const opener of ["Purge", "Delete group"]) {
    await press(opener);
    await press("Keep");
    await dialog.waitFor({ state: "detached" });
  }
  assert.equal((await broker.queue("workers")).waiting, 120);

  await row(page, "job 55.").hover();
  const place = () => row(page, "job 55.").boundingBox();
  const before = await place();
  await broker.api(`queues/${id}/messages?most=53`, { method: "DELETE" });
  await page.getByText("Page 2: 50 of 67").waitFor();
  assert.equal((await place()).y, before.y);
  await page.mouse.move(0, 0);
  await row(page, "job 50.").waitFor({ state: "detached" });
});

test("the list of queues is where it was, after a visit to one of them", async (t) => {
  const { broker, page, visit, press } = await openConsole(t, browser);
  for (let n = 100; n < 195; n++)
    (await mqttClient(broker, `meter-${n}`, { session: true })).end(GOODBYE);
  await visit("queues?kind=session", "Queues");
  await press("Next page");
  const link = page.getByRole("link", { name: "meter-190" });
  const back = page.getByRole("main").getByRole("link", { name: "Queues" });
  for (const goBack of [() => page.goBack(), () => back.click()]) {
    await link.scrollIntoViewIfNeeded();
    const before = await link.boundingBox();
    await link.click();
    await page.getByRole("heading", { name: "meter-190" }).waitFor();
    await goBack();
    await eventually(() => link.boundingBox(), before);
    assert.match(page.url(), /kind=session$/);
  }
});

test("each drop names its own queue, and only a retained value has the badge", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  for (const [name, count] of Object.entries({ east: 3, west: 5 })) {
    await broker.makeGroup(name, name);
    const { id } = await broker.queue(name);
    await broker.send("PUT", `queues/${id}/policy`, { quota_bytes: 200, when_full: "drop-oldest" });
    for (let n = 0; n <= count; n++) await broker.publish(name, "x".repeat(100));
  }
  await visit("overview", "Overview");
  await row(page, /queue-full.*group "east".*3$/).waitFor();
  await row(page, /queue-full.*group "west".*5$/).waitFor();

  await broker.publish("Tür", "kept", { retain: true });
  await visit("topics?q=TÜR%20", "Topics");
  await row(page, "kept").getByText("retained").waitFor();
  await broker.publish("Tür", "passing");
  await row(page, "passing").waitFor();
  assert.equal(await row(page, "passing").getByText("retained").count(), 0);
  await page.getByTitle("Show the whole value").click();
  await page.getByRole("dialog").getByText("kept", { exact: true }).waitFor();
});
