// Takes every page, empty and busy, at three sizes, light and dark, into target/screenshots/.
// Usage: node tests/web/screenshots.js

import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { ROOT } from "./harness/broker.js";
import { launch } from "./harness/browser.js";
import { failedGroup, openConsole } from "./harness/console.js";
import { mqttClient, publishPacket } from "./harness/mqtt.js";

const SIZES = {
  wide: { width: 1360, height: 860 },
  narrow: { width: 390, height: 844 },
  wall: { width: 1920, height: 1080 },
};
const PAGES = "Accounts Alerts Clients Dashboards Queues Scheduled Topics Overview Live".split(" ");
/** Long enough for the charts to have something to show. */
const WARM_UP_MS = 20_000;

test("screenshots", async (t) => {
  const browser = await launch();
  const settings = { RETRY_LADDER: "30m" };
  const { broker, page, visit, press } = await openConsole(t, browser, { settings });
  t.after(() => browser.close());

  async function shoot(name) {
    for (const [size, viewport] of Object.entries(SIZES)) {
      await page.setViewportSize(viewport);
      for (const colorScheme of ["light", "dark"]) {
        await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
        await page.screenshot({
          path: `${ROOT}/target/screenshots/${name}-${size}-${colorScheme}.png`,
        });
      }
    }
    await page.setViewportSize(SIZES.wide);
  }
  async function tour(state) {
    for (const heading of PAGES) {
      const name = heading.toLowerCase();
      await visit(name === "scheduled" ? "queues/scheduled" : name, heading);
      await shoot(`${name}-${state}`);
    }
  }

  await tour("empty");
  await broker.putAlert("humid", { filter: "greenhouse/+", field: "humidity", above: 50 });
  await startSensors(t, broker);
  await makeDashboard(broker);
  const { id } = await causeFailures(t, broker);
  await sleep(WARM_UP_MS);
  await shoot("live-full");
  await tour("busy");
  await visit("live?topic=greenhouse/%23&wall=1", "greenhouse/#");
  await shoot("wall");
  for (const [name, query] of Object.entries({ view: "", wall: "?wall=1", edit: "?edit=1" })) {
    await visit(`dashboards/greenhouse${query}`, "Greenhouse");
    await page.getByRole("img", { name: /Chart of Climate, from/ }).waitFor();
    await shoot(`dashboard-${name}`);
  }
  await press("Change Fan");
  await shoot("tile-editor");
  await page.keyboard.press("Escape");
  const [{ device }] = (await broker.api("clients?search=greenhouse-climate")).items;
  await visit(`clients/${device}`, "greenhouse-climate");
  await shoot("device");
  await visit(`queues/${id}?state=dead`, "irrigation");
  await shoot("queue");
  for (const opener of ["Set policy", "Purge"]) {
    await press(opener);
    await shoot(opener.toLowerCase().replace(" ", "-"));
    await page.keyboard.press("Escape");
  }
  await visit("topics", "Topics");
  await press("Publish");
  await shoot("publish");
  await page.keyboard.press("Escape");
  await broker.addAccount("grower", { subscribe: ["greenhouse/#"], publish: ["greenhouse/+/set"] });
  await visit("accounts", "Accounts");
  await shoot("accounts-one");
  await press("Rights");
  await shoot("rights");
  await page.keyboard.press("Escape");
  await press("Log out");
  await page.getByLabel("Password").waitFor();
  await shoot("login");
});

/** Made-up readings that wander as real ones do. */
async function startSensors(t, broker) {
  const wave = (middle, swing, period, digits = 1) => {
    const s = Date.now() / 1000 / period;
    const shape = Math.sin(s) + Math.sin(s * 2.7 + 1) / 3 + (Math.random() - 0.5) / 5;
    return Number((middle + swing * shape).toFixed(digits));
  };
  const sensors = {
    "greenhouse/climate": () => ({ temperature: wave(24, 1.6, 9), humidity: wave(68, 6, 6) }),
    "greenhouse/soil/moisture": () => wave(41, 2.5, 14),
    "pumphouse/pump": () => ({ pressure: wave(2.4, 0.3, 3, 2), flow: wave(31, 7, 5) }),
    "roof/solar/watts": () => wave(1840, 420, 7, 0),
  };
  for (const [topic, read] of Object.entries(sensors)) {
    const socket = await mqttClient(broker, topic.split("/").slice(0, 2).join("-"));
    const send = () => socket.write(publishPacket(topic, JSON.stringify(read()), true));
    const timer = setInterval(send, 500);
    t.after(() => clearInterval(timer));
  }
}

async function makeDashboard(broker) {
  for (let minutes = 1440; minutes > 0; minutes -= 5) {
    const sun = Math.sin((minutes / 1440) * 2 * Math.PI + 1) + Math.random() / 8;
    const [temperature, humidity] = [20 + 5 * sun, 74 - 9 * sun].map((n) => Number(n.toFixed(1)));
    const taken = { taken_at_ms: Date.now() - minutes * 60_000 };
    await broker.publish("greenhouse/climate", JSON.stringify({ temperature, humidity }), taken);
    if (minutes > 600 && minutes < 750) continue;
    await broker.publish("greenhouse/soil/moisture", (40 + (minutes % 480) / 40).toFixed(1), taken);
  }
  await broker.publish("greenhouse/fan", "ON", { retain: true });
  await broker.publish("greenhouse/door", "closed", { retain: true });
  const line = (topic, field, color) => ({ topic: `greenhouse/${topic}`, field, color });
  const [air, humidity] = [line("climate", "temperature", 2), line("climate", "humidity", 1)];
  const command = (topic, on, off) => ({ topic: `greenhouse/${topic}/set`, on, off });
  const tiles = [
    { kind: "number", title: "Air", unit: "°C", series: [air] },
    { kind: "number", title: "Humidity", unit: "%", series: [humidity] },
    { kind: "lamp", title: "Door", series: [line("door", "", 0)] },
    {
      kind: "switch",
      title: "Fan",
      series: [line("fan", "", 0)],
      command: command("fan", "ON", "OFF"),
    },
    { kind: "button", title: "Water for 5 min", command: command("valve", "5") },
    { kind: "chart", title: "Climate", series: [air, humidity] },
    { kind: "chart", title: "Soil moisture", unit: "%", series: [line("soil/moisture", "", 0)] },
  ];
  await broker.send("PUT", "dashboards/greenhouse", { name: "Greenhouse", tiles });
}

async function causeFailures(t, broker) {
  await broker.makeGroup("greenhouse/#", "archive");
  broker.spawn(t, "sub", broker.url("udp"), "pumphouse/#", "--group", "alarms");
  await broker.makeGroup("valves/north", "irrigation");
  const { id } = await broker.queue("irrigation");
  const body = new Blob(['{"max_attempts": 1, "quota_bytes": 2048}'], { type: "application/json" });
  await broker.api(`queues/${id}/policy`, { method: "PUT", body });
  const orders = [5, 12, 20].map((minutes) => JSON.stringify({ open: true, minutes }));
  await failedGroup(broker, "valves/north", "irrigation", orders);
  await broker.publish("valves/north", "x".repeat(4096)).catch(() => {});
  await failedGroup(broker, "yard/gate", "notifier", ["opened", "closed"]);
  await broker.publish("yard/lamp", "off", { delay_ms: 7_200_000 });
  (await mqttClient(broker, "rain-gauge", { session: true })).end(Buffer.from([0xe0, 0]));
  (await mqttClient(broker, "gate-camera")).destroy();
  await mqttClient(broker, "", { session: true });
  return { id };
}
