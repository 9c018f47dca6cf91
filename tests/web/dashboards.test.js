// Dashboards, the logins of accounts, and the pages for accounts and alerts.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cp, rm } from "node:fs/promises";
import { after, test } from "node:test";

import { eventually, launch, newPage } from "./harness/browser.js";
import { card, chart, logIn, openConsole, row, watched } from "./harness/console.js";
import { mqttClient, publishPacket, subscribePacket } from "./harness/mqtt.js";

const browser = await launch();
after(() => browser.close());

const shows = (topic, field = "", color = 0) => [{ topic, field, color }];
const GREENHOUSE = {
  name: "Greenhouse",
  tiles: [
    { kind: "number", title: "Air", unit: "°C", series: shows("house/climate", "t") },
    {
      kind: "switch",
      title: "Fan",
      series: shows("house/fan"),
      command: { topic: "house/fan/set", on: "ON", off: "OFF" },
    },
    {
      kind: "switch",
      title: "Heater",
      series: shows("house/heater"),
      command: { topic: "heating/set", on: "ON", off: "OFF" },
    },
    { kind: "number", title: "Takings", series: shows("office/takings") },
    { kind: "button", title: "Open the safe", command: { topic: "office/safe", on: "open" } },
  ],
};

test("a dashboard is made in forms, and is the same after a restore from a backup", async (t) => {
  const { broker, page, visit, press, dialog } = await openConsole(t, browser);
  await broker.publish("house/climate", '{"t": 19.5, "rh": 70}', {
    taken_at_ms: Date.now() - 3_600_000,
  });
  await broker.publish("house/climate", '{"t": 21.25, "rh": 64}', {
    taken_at_ms: Date.now() - 150_000,
  });
  await broker.publish("house/door", '{"state": "open"}', { retain: true });
  await visit("dashboards", "Dashboards");
  await press("New dashboard");
  await dialog.getByLabel("Name").fill("Große Halle");
  await press("Make it");
  const add = async (kind, title, topic, value, more) => {
    await press("Add a tile");
    await dialog.getByLabel("Kind").selectOption(kind);
    await dialog.getByLabel("Title").fill(title);
    await dialog.getByLabel("Topic").fill(topic);
    await dialog.getByRole("combobox", { name: "Value" }).selectOption(value);
    await more?.();
    await press("Save");
    await card(page, title).waitFor();
  };
  await add("Large number", "Air", "house/climate", "t", () =>
    dialog.getByLabel("Unit").fill("°C"),
  );
  await add("State lamp", "Door", "house/door", "state");
  await add("Chart", "Climate", "house/climate", "t", async () => {
    await press("Add a line");
    await dialog.getByLabel("Topic 2").fill("house/climate");
    await dialog.getByRole("combobox", { name: "Value 2" }).selectOption("rh");
    await dialog.getByLabel("Color 2").selectOption("Purple");
  });
  await press("Move Door earlier");
  const titles = () => page.getByRole("article").getByRole("heading").allInnerTexts();
  await eventually(titles, ["Door", "Air", "Climate"]);
  await page.getByRole("link", { name: "Done" }).click();
  await page.getByRole("link", { name: "Wall screen" }).click();

  const backup = `${broker.folder}-backup`;
  t.after(() => rm(backup, { recursive: true }));
  await broker.api("snapshot", { method: "POST" });
  await broker.run("data", "backup", backup, "--data-dir", broker.folder);
  await broker.stop("SIGKILL");
  await cp(`${broker.folder}/admin-logins`, `${backup}/admin-logins`);
  await rm(broker.folder, { recursive: true });
  await cp(backup, broker.folder, { recursive: true });
  await broker.resume();
  await page.reload();
  await chart(page, "Climate, from 19.5 to 70").waitFor();
  assert.match(await card(page, "Air").innerText(), /21\.25\s*°C\s+[2-9] min ago/);
  assert.match(await card(page, "Door").innerText(), /open/);
  assert.equal(await card(page, "Climate").locator("g.color-0, g.color-3").count(), 2);
  assert.equal(await page.getByRole("navigation").count(), 0);
});

test("a switch shows what the device reports, and says when it does not answer", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  await broker.send("PUT", "dashboards/house", GREENHOUSE);
  const fan = await mqttClient(broker, "fan", { session: true });
  fan.write(Buffer.concat([subscribePacket("house/fan/set"), publishPacket("house/fan", "OFF")]));
  let heard = "";
  fan.on("data", (bytes) => (heard += bytes));
  await visit("dashboards/house", "Greenhouse");
  await page.getByRole("switch", { name: "Fan", checked: false }).click();
  await eventually(() => /house\/fan\/set.*ON$/s.test(heard), true);
  await card(page, "Fan").getByText("has not reported back").waitFor();
  assert.equal(await page.getByRole("switch", { name: "Fan" }).isChecked(), false);
  for (const [state, checked] of Object.entries({ ON: true, OFF: false })) {
    fan.write(publishPacket("house/fan", state));
    await page.getByRole("switch", { name: "Fan", checked }).waitFor();
    assert.doesNotMatch(await card(page, "Fan").innerText(), /has not reported/);
  }
  await page.getByRole("button", { name: "Open the safe" }).click();
  await card(page, "Open the safe").getByText("no device subscribes").waitFor();
});

test("a tile has its field's own last reading, whatever came after it on the topic", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  for (const [index, fields] of [{ t: 10 }, { t: 20 }, { rssi: -60 }].entries()) {
    const taken_at_ms = Date.now() - 630_000 + index * 2000;
    await broker.publish("house/climate", JSON.stringify(fields), { taken_at_ms });
  }
  await broker.send("PUT", "dashboards/house", GREENHOUSE);
  for (const span of ["24h", "5m"]) {
    await page.goto("about:blank");
    await visit(`dashboards/house?span=${span}`, "Greenhouse");
    await eventually(
      async () => (await card(page, "Air").innerText()).replace(/\s+/g, " "),
      "Air 20 °C 10 min ago",
    );
  }
});

test("the second of two editors of a dashboard is told", async (t) => {
  const { broker, visit, press, dialog } = await openConsole(t, browser);
  await broker.send("PUT", "dashboards/house", GREENHOUSE);
  await visit("dashboards/house?edit=1", "Greenhouse");
  await press("Change Air");
  await broker.send("PUT", "dashboards/house", { ...GREENHOUSE, name: "First", version: 1 });
  await press("Save");
  await dialog.getByText("Someone else has changed or deleted this dashboard").waitFor();
});

test("an account sees and switches only what it may, through a restart, until it is revoked", async (t) => {
  const { broker, page, visit, press, dialog } = await openConsole(t, browser, {
    permissions: ["clipboard-read"],
  });
  await broker.send("PUT", "dashboards/house", GREENHOUSE);
  await broker.send("PUT", "dashboards/office", {
    name: "Office",
    tiles: GREENHOUSE.tiles.slice(3),
  });
  await broker.publish("house/fan", "OFF", { retain: true });
  await broker.publish("house/heater", "ON", { retain: true });
  await broker.publish("office/takings", "1000");
  await visit("accounts", "Accounts");
  await press("Add an account");
  await dialog.getByLabel("Key").fill("the grower");
  await dialog.getByRole("textbox", { name: "May read" }).fill("house/#");
  await dialog.getByLabel("May publish").fill("house/+/set \n");
  await press("Add", dialog);
  await press("Add anyway");
  const copied = async () => {
    await press("Copy the secret");
    await press("Done");
    return page.evaluate(() => navigator.clipboard.readText());
  };
  const secret = await copied();

  const wall = await newPage(t, browser);
  await logIn(wall, broker.url("http"), "the grower", secret);
  const titles = () => wall.getByRole("article").getByRole("heading").allInnerTexts();
  await eventually(titles, ["Air", "Fan", "Heater"]);
  await card(wall, "Heater").getByText("ON").waitFor();
  await wall.getByRole("switch", { name: "Fan" }).waitFor();
  assert.equal(await wall.getByRole("switch").count(), 1);
  assert.deepEqual(await wall.getByRole("navigation").getByRole("link").allInnerTexts(), [
    "Dashboards",
  ]);
  const status = (path, method) =>
    wall.evaluate(
      ([path, method]) => fetch(`api/v1/${path}`, { method }).then((it) => it.status),
      [path, method],
    );
  assert.equal(await status("publish?topic=house/fan/set", "POST"), 200);
  for (const path of ["status", "accounts", "readings?topic=office/takings"])
    assert.equal(await status(path), 403);
  assert.equal(await status("publish?topic=heating/set", "POST"), 403);
  assert.equal(await status("dashboards/house", "DELETE"), 403);
  assert.equal(await status("topic?topic=office/takings"), 404);

  await broker.stop("SIGKILL");
  await broker.resume();
  await watched(broker);
  await broker.publish("house/climate", '{"t": 18}');
  await card(wall, "Air").getByText("18").waitFor();

  await press("Rights");
  await dialog.getByLabel("May never read").fill("house/heater");
  await press("Save");
  await eventually(titles, ["Air", "Fan"]);
  await watched(broker);
  await broker.send("POST", "accounts/the%20grower/rotate");
  assert.equal((await broker.api("status")).queues.watches, 0);
  await wall.getByLabel("Password").waitFor();

  await press("New secret");
  await press("New secret", dialog);
  await logIn(wall, broker.url("http"), "the grower", await copied());
  await watched(broker);
  await broker.api("accounts/the%20grower", { method: "DELETE" });
  assert.equal((await broker.api("status")).queues.watches, 0);
  await wall.getByLabel("Password").waitFor();
});

test("with accounts on, each empty page's command runs as it is copied", async (t) => {
  const { broker, page, visit, press } = await openConsole(t, browser);
  await broker.addAccount("someone");
  for (const [route, heading, more] of [
    ["clients", "Clients", "--count 0"],
    ["queues", "Queues", "--count 0"],
    ["queues/scheduled", "Scheduled", ""],
    ["topics", "Topics", ""],
  ]) {
    await visit(route, heading);
    await press("Make an account, and show the command");
    const line = await page.locator(".command code").innerText();
    execFileSync("sh", ["-c", `motemq() { "$0" "$@"; }; ${line} ${more}`, broker.binary]);
  }
  const { queues, scheduled, topics } = await broker.api("status");
  assert.deepEqual([queues.groups, scheduled.messages, topics.retained], [1, 1, 1]);
});

test("an alert is added, shown firing since its time, changed and deleted", async (t) => {
  const { broker, page, visit, press, dialog } = await openConsole(t, browser);
  await visit("alerts", "Alerts");
  await press("Add an alert");
  await dialog.getByLabel("Name").fill("warm");
  await dialog.getByLabel("Topic or filter").fill("freezer/+");
  await dialog.getByLabel("Above").fill("-15");
  await dialog.getByLabel("Webhook").fill(`${broker.url("http")}/nothing?token=private`);
  await press("Save");
  await row(page, /warm.*no reading yet.*freezer\/\+ is above -15/).waitFor();
  await broker.publish("freezer/left", "-20");
  const before = Date.now();
  await broker.publish("freezer/right", "-4");
  await row(page, "firing for 1 of 2 topics").waitFor();
  const since = async () => (await broker.api("alerts")).items[0].firing_topics[0].since_ms;
  const first = await since();
  assert(before <= first && first <= Date.now());
  const shown = new Intl.DateTimeFormat("en-US", { timeStyle: "medium" })
    .format(first)
    .slice(0, -3);
  await row(page, "freezer/right").getByText(shown).waitFor();
  await broker.stop();
  await broker.resume();
  assert.equal(await since(), first);

  await press("Change");
  await dialog.getByLabel("For at least").fill("90s");
  await press("Save");
  await row(page, /above -15 for 90s.*Posts to/).waitFor();
  await press("Delete");
  await press("Delete", dialog);
  await page.getByText("No alerts yet").waitFor();
});
