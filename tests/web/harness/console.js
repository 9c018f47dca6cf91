// The console, logged in, and a broker with something on every page.

import { Broker, PASSWORD } from "./broker.js";
import { eventually, newPage } from "./browser.js";

export async function openConsole(t, browser, { settings, ...options } = {}) {
  const broker = await Broker.start(t, settings);
  const page = await newPage(t, browser, options);
  await page.request.post(`${broker.url("http")}/api/v1/login`, { data: { password: PASSWORD } });
  const visit = async (route, heading) => {
    await page.goto(`${broker.url("http")}/#/${route}`);
    await page.getByRole("heading", { level: 1, name: heading }).waitFor();
  };
  const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
  return { broker, page, visit, press, dialog: page.getByRole("dialog") };
}

/** Makes a group whose messages have each failed once, and returns the group. */
export async function failedGroup(broker, topic, name, payloads) {
  await broker.makeGroup(topic, name);
  for (const payload of payloads) await broker.publish(topic, payload);
  const count = String(payloads.length);
  await broker.run("sub", broker.url("tcp"), topic, "--group", name, "--nack", "--count", count);
  const failed = ({ retrying, dead }) => retrying + dead;
  await eventually(async () => failed(await broker.queue(name)), payloads.length);
  return broker.queue(name);
}
