// Measures each page of the console on a large and busy broker, and prints Markdown.
// Usage: BROKER_BINARY=target/release/motemq node tests/web/bench.js

import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { ROOT } from "./harness/broker.js";
import { launch } from "./harness/browser.js";
import { openConsole } from "./harness/console.js";
import { mqttClient, publishPacket } from "./harness/mqtt.js";

const TOPICS = 100_000;
const CLIENTS = 5000;
const QUEUED = 1_000_000;
const RATE = 10_000;
const SAMPLE_MS = 10_000;

test("the console at scale", async (t) => {
  const browser = await launch();
  // The default budget has no room for so many topics' statistics.
  const settings = { MEMORY_BUDGET: "512MiB" };
  const { broker, page, visit } = await openConsole(t, browser, { settings });
  t.after(() => browser.close());

  await broker.run(
    "bench",
    broker.url("tcp"),
    "--scenario=fill",
    "--name=deep",
    `--count=${QUEUED}`,
  );
  const [deep] = (await broker.api("queues?order=depth")).items;
  const clients = [];
  while (clients.length < CLIENTS)
    clients.push(await mqttClient(broker, `device-${clients.length}`));
  const stop = publishSteadily(clients[0]);
  t.after(stop);
  await sleep(2000);
  const status = await broker.api("status");
  assert(status.topics.tracked >= TOPICS && status.clients.online >= CLIENTS);
  assert.equal(deep.waiting, QUEUED);

  await page.addInitScript(() => {
    window.longest = 0;
    const note = ({ duration }) => (window.longest = Math.max(window.longest, duration));
    new PerformanceObserver((tasks) => tasks.getEntries().forEach(note)).observe({
      type: "longtask",
    });
  });
  const rows = [["No console", "", "", ...(await sample(broker, clients[1]))]];
  await visit("queues/scheduled", "Scheduled");
  for (const [label, route, heading] of [
    ["Live, on all topics", "live", "Live"],
    ["Live, on a filter", "live?topic=site/%2B/device/7", "Live"],
    ["Overview", "overview", "Overview"],
    ["Topics", "topics", "Topics"],
    ["Topics, searching", "topics?q=device/777", "Topics"],
    ["Queues", "queues", "Queues"],
    ["The deep queue", `queues/${deep.id}`, deep.name],
    ["Clients", "clients", "Clients"],
  ]) {
    await page.goto("about:blank");
    const start = performance.now();
    await visit(route, heading);
    const shown = Math.round(performance.now() - start);
    const figures = await sample(broker, clients[1]);
    const longest = await page.evaluate(() => window.longest);
    rows.push([label, shown, longest || "under 50", ...figures]);
    await page.screenshot({ path: `${ROOT}/target/screenshots/scale-${rows.length - 1}.png` });
  }
  console.log(
    "| Page | Loaded and drawn, ms | Longest freeze, ms | Broker's CPU, % of a core | Ping, 99th percentile, ms | Slowest ping, ms |",
  );
  console.log("|---|---|---|---|---|---|");
  for (const row of rows) console.log(`| ${row.join(" | ")} |`);
});

/** To every topic once, and then to each in turn at `RATE`. Returns what stops it. */
function publishSteadily(socket) {
  const packets = Array.from({ length: TOPICS }, (_, n) =>
    publishPacket(`site/${n % 100}/device/${Math.floor(n / 100)}`, `{"level": ${n % 97}}`),
  );
  socket.write(Buffer.concat(packets));
  const start = performance.now();
  let sent = 0;
  const timer = setInterval(() => {
    const due = Math.floor(((performance.now() - start) * RATE) / 1000) - sent;
    socket.write(Buffer.concat(Array.from({ length: due }, () => packets[sent++ % TOPICS])));
  }, 10);
  return () => clearInterval(timer);
}

/** The broker's share of a core, and how long pings took meanwhile. */
async function sample(broker, pinger) {
  const tasks = `/proc/${broker.pid}/task`;
  const ofTask = (task) => parseInt(readFileSync(`${tasks}/${task}/schedstat`, "utf8")) / 1e6;
  const busyMs = () => readdirSync(tasks).reduce((sum, task) => sum + ofTask(task), 0);
  const [before, start, pings] = [busyMs(), performance.now(), []];
  while (performance.now() - start < SAMPLE_MS) {
    const sent = performance.now();
    pinger.write(Buffer.from([0xc0, 0]));
    await once(pinger, "data");
    pings.push(performance.now() - sent);
    await sleep(5);
  }
  pings.sort((a, b) => a - b);
  const share = ((busyMs() - before) / (performance.now() - start)) * 100;
  return [share, pings[Math.floor(pings.length * 0.99)], pings.at(-1)].map((n) => n.toFixed(1));
}
