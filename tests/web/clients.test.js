// What the console says of clients whose messages do not arrive.

import assert from "node:assert/strict";
import { once } from "node:events";
import { after, test } from "node:test";

import { eventually, launch } from "./harness/browser.js";
import { chart, openConsole, row } from "./harness/console.js";
import { GOODBYE, confirmedPublishPacket, mqttClient, publishPacket } from "./harness/mqtt.js";

const browser = await launch();
after(() => browser.close());

test("a refusal that closes an MQTT 3.1.1 client is counted, and shown on it", async (t) => {
  const settings = { QUEUE_QUOTA: "64KiB", MESSAGE_MAX_SIZE: "8KiB" };
  const { broker, page, visit } = await openConsole(t, browser, { settings });
  await broker.makeGroup("jobs", "workers");
  for (let n = 0; n < 8; n++) await broker.publish("jobs", "x".repeat(8000));
  const login = { user: "pumps", secret: await broker.addAccount("pumps", { publish: ["jobs"] }) };
  for (const packet of [
    confirmedPublishPacket("jobs", "x".repeat(8000)),
    confirmedPublishPacket("elsewhere", "1"),
    publishPacket("elsewhere", "1"),
    publishPacket("jobs", "x".repeat(12_000)),
  ]) {
    const socket = await mqttClient(broker, "pump", login);
    socket.write(packet);
    await once(socket, "close");
  }
  const counts = { "queue-full": 1, "not-allowed": 2, "too-large": 1 };
  await visit("overview", "Overview");
  for (const [cause, count] of Object.entries(counts)) {
    assert.match(await row(page, cause).innerText(), new RegExp(`Refused.*\\s${count}$`, "s"));
    assert(
      (await broker.metrics()).includes(`requests_refused_total{cause="${cause}"} ${count}\n`),
    );
  }
  await visit("clients", "Clients");
  await row(page, "pump").getByText("2 times for not-allowed, 1 time for queue-full").waitFor();
  await page.getByRole("link", { name: "pump", exact: true }).click();
  await row(page, /not-allowed.*may not publish to "elsewhere".*2/).waitFor();
});

test("a shared id and a reconnect loop are flagged, with their rates", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  const connect = async () => {
    await mqttClient(broker, "twin");
    (await mqttClient(broker, "flaky")).destroy();
  };
  const timer = setInterval(() => connect().catch(() => {}), 500);
  t.after(() => clearInterval(timer));
  await mqttClient(broker, "steady");
  await visit("clients", "Clients");
  await row(page, /twin.*shared id.*take over from each other [\d,.]+ times a minute/).waitFor();
  await row(page, /flaky.*reconnect loop.*reconnects [\d,.]+ times a minute/).waitFor();
  assert.doesNotMatch(await row(page, "steady").innerText(), /minute/);
  const [twin] = (await broker.api("clients?search=twin")).items;
  const times = twin.latest_disconnects.map((it) => it.at_ms);
  const rate = (60_000 * (times.length - 1)) / (times[0] - times.at(-1));
  assert(Math.abs(twin.reconnects_per_minute / rate - 1) < 0.02);
});

test("each device with a wrong password has its row, and a removed account's are revoked", async (t) => {
  const { broker, page, visit, press, dialog } = await openConsole(t, browser);
  const secret = await broker.addAccount("field");
  for (const [name, user] of [
    ["north", "field"],
    ["south", "field"],
    ["south", "field"],
    ["shed", "typo"],
  ]) {
    await mqttClient(broker, name, { user, secret: "wrong" });
  }
  (await mqttClient(broker, "sleeper", { user: "field", secret, session: true })).end(GOODBYE);
  await visit("clients", "Clients");
  await row(page, /north.*field at.*refused/).waitFor();
  await row(page, /south.*field at.*refused.*2 times in a row/).waitFor();
  await row(page, /shed.*typo at.*refused/).waitFor();
  await row(page, /sleeper.*asleep/).waitFor();
  await page.getByText("0 online, 1 asleep.").waitFor();

  await visit("accounts", "Accounts");
  await press("Remove");
  await press("Remove", dialog);
  await page.getByText("No accounts yet").waitFor();
  await visit("clients", "Clients");
  await row(page, /sleeper.*field at.*revoked/).waitFor();
  await page.getByText("0 online, 0 asleep.").waitFor();
});

test("a device's page has its topics, readings and disconnects, and no other's", async (t) => {
  const { broker, page, visit } = await openConsole(t, browser);
  (await mqttClient(broker, "boiler")).end(
    Buffer.concat([publishPacket("boiler/t", "61"), GOODBYE]),
  );
  await eventually(async () => (await broker.api("clients?state=gone")).total, 1);
  (await mqttClient(broker, "boiler")).write(publishPacket("boiler/mode", "heating"));
  (await mqttClient(broker, "other")).write(publishPacket("other/t", "5"));
  await visit("clients?q=%20BOILER%20", "Clients");
  await page.getByRole("link", { name: "boiler", exact: true }).click();
  await chart(page, "boiler/t, from 61 to 61").waitFor();
  const topics = page.getByRole("table", { name: "Topics" }).locator("td.lead");
  await eventually(() => topics.allInnerTexts(), ["boiler/mode", "boiler/t"]);
  await row(page, "It said goodbye.").waitFor();
  assert.match(
    await page.locator(".facts").innerText(),
    /Last seen.*MQTT over TCP.*Disconnects\s+1/s,
  );
  await page.getByRole("main").getByRole("link", { name: "Clients" }).click();
  await eventually(() => page.getByRole("searchbox").inputValue(), " BOILER ");
});
