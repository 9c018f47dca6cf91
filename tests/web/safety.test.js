// Every page, with untrusted text in it: the text is never markup, fits a phone, and passes axe.

/* global axe */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import axeCore from "axe-core";

import { launch, site } from "./harness/browser.js";
import { failedGroup, openConsole } from "./harness/console.js";
import { mqttClient } from "./harness/mqtt.js";

const browser = await launch();
after(() => browser.close());

const MARKUP = `<img src=x class=injected onerror="throw 1">'&amp;温度`;
const CONTROLS = "bell\x07\x1b[31m\u202edesrever";
const CONTROLS_SHOWN = "bell␇␛[31m\\u202edesrever";
const LONG = "x".repeat(900);

const WIDE_AND_LIGHT = { viewport: { width: 1280, height: 800 }, colorScheme: "light" };
const NARROW_AND_DARK = { viewport: { width: 360, height: 740 }, colorScheme: "dark" };

async function check(page, ...texts) {
  for (const text of texts) await page.getByText(text).first().waitFor();
  assert.equal(await page.locator(".injected").count(), 0);
  const overflow = await page.evaluate(() =>
    [document.documentElement, ...document.querySelectorAll("dialog, .card")]
      .filter((box) => box.scrollWidth > box.clientWidth + 1)
      .map((box) => box.outerHTML.slice(0, 200)),
  );
  assert.deepEqual(overflow, [], page.url());
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axeCore.source);
  const { violations } = await page.evaluate(() => axe.run({ resultTypes: ["violations"] }));
  const found = violations.map(
    ({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`,
  );
  assert.deepEqual(found, [], page.url());
}

for (const [look, options] of Object.entries({ WIDE_AND_LIGHT, NARROW_AND_DARK })) {
  test(`every page, empty and then busy: ${look}`, async (t) => {
    const settings = { RETRY_MAX_ATTEMPTS: "1" };
    const { broker, page, visit, press } = await openConsole(t, browser, { settings, ...options });
    const tour = async (stops) => {
      for (const [route, heading, ...texts] of stops) {
        await visit(route, heading);
        await check(page, ...texts);
      }
    };
    await tour([
      ["clients", "Clients", "motemq sub"],
      ["queues", "Queues", "motemq sub"],
      ["queues/scheduled", "Scheduled", "motemq pub"],
      ["topics", "Topics", "motemq pub"],
      ["overview", "Overview", "motemq pub"],
      ["live", "Live", "motemq pub"],
      ["dashboards", "Dashboards", "No dashboards yet"],
      ["alerts", "Alerts", "No alerts yet"],
      ["accounts", "Accounts", "No accounts yet"],
    ]);

    const binary = Buffer.from([0xff, 0, 0x3c]);
    const payloads = [MARKUP, CONTROLS, binary, LONG];
    const { id } = await failedGroup(broker, MARKUP, MARKUP, payloads);
    await broker.putAlert("high", { filter: "#", field: MARKUP, above: 0 });
    await broker.publish(MARKUP, JSON.stringify({ [MARKUP]: 1, huge: 1e308, tiny: 5e-324 }));
    await broker.publish(CONTROLS, binary, { retain: true });
    await broker.publish(LONG, LONG);
    await broker.publish(MARKUP, CONTROLS, { at_ms: 8_640_000_000_000_000 });
    await mqttClient(broker, MARKUP);
    await mqttClient(broker, CONTROLS);
    await tour([
      ["live", "Live", MARKUP, CONTROLS_SHOWN, "ff 00 3c"],
      ["overview", "Overview", "dead-letter", "1 alert firing", MARKUP],
      ["topics", "Topics", MARKUP, CONTROLS_SHOWN, "ff 00 3c"],
      ["queues", "Queues", MARKUP],
      ["queues/scheduled", "Scheduled", MARKUP, CONTROLS_SHOWN],
      ["clients", "Clients", MARKUP, "MQTT"],
      [`queues/${id}?state=dead`, MARKUP, CONTROLS_SHOWN, "ff 00 3c"],
    ]);
    for (const opener of [MARKUP, "Set policy", "Purge"]) {
      await press(opener);
      await check(page);
      await page.keyboard.press("Escape");
    }

    const series = [{ topic: MARKUP, field: MARKUP, color: 2 }];
    const command = { topic: MARKUP, on: MARKUP, off: CONTROLS };
    const tiles = ["chart", "number", "lamp", "switch", "button"].map((kind, index) => ({
      ...{ kind, title: `${index} ${MARKUP}`, unit: CONTROLS, series },
      command: index > 2 ? command : undefined,
    }));
    await broker.send("PUT", "dashboards/odd", { name: MARKUP, tiles });
    const [{ device }] = (await broker.api("clients?state=online&search=img")).items;
    await tour([
      ["dashboards", "Dashboards", MARKUP],
      ["dashboards/odd", MARKUP, CONTROLS_SHOWN],
      ["dashboards/odd?wall=1", MARKUP, CONTROLS_SHOWN],
      ["alerts", "Alerts", MARKUP],
      [`clients/${device}`, MARKUP, "MQTT"],
    ]);
    await broker.addAccount(MARKUP, { subscribe: [MARKUP, LONG] });
    for (const [route, heading, opener] of [
      ["dashboards/odd?edit=1", MARKUP, `Change 3 ${MARKUP}`],
      ["alerts", "Alerts", "Change"],
      ["accounts", "Accounts", "Rights"],
    ]) {
      await tour([[route, heading, MARKUP]]);
      await press(opener);
      await check(page);
      await page.keyboard.press("Escape");
    }
    await press("Log out");
    await check(page, "Password");
  });
}

test("a command to copy passes a topic to the shell as one word", async (t) => {
  const { page, visit } = await openConsole(t, browser);
  const topic = `-it's $(echo a) "b" \`echo c\``;
  await visit(`live?topic=${encodeURIComponent(topic)}`, "Live");
  const line = await page.locator(".command code").innerText();
  const words = execFileSync("sh", ["-c", `motemq() { printf '%s\\n' "$@"; }; ${line}`]);
  assert.deepEqual(String(words).split("\n").slice(2), ["--", topic, "21.5", ""]);
});

test("the page runs no script that the broker did not serve", async (t) => {
  const { broker, page } = await openConsole(t, browser);
  // Not the test's own page, which fails on any breach of the policy.
  const other = await page.context().newPage();
  await other.goto(broker.url("http"));
  await assert.rejects(other.addScriptTag({ content: "1" }), /Content.Security.Policy/);
});

test("a page of another origin can do nothing with the operator's login", async (t) => {
  const { broker, page } = await openConsole(t, browser);
  // It has the same host, so the browser does send it the cookie.
  await page.goto(await site(t));
  const socket = await page.evaluate(
    async (api) => {
      const request = { method: "POST", mode: "no-cors", credentials: "include", body: "1" };
      await fetch(`${api}/publish?topic=forged`, request).catch(() => {});
      const socket = new WebSocket(`${api}/socket`);
      return new Promise(
        (resolve) => (socket.onopen = socket.onerror = ({ type }) => resolve(type)),
      );
    },
    `${broker.url("http")}/api/v1`,
  );
  assert.equal(socket, "error");
  assert.equal((await broker.api("status")).totals.published, 0);
});
