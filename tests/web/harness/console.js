// The console, logged in, and a broker with something on every page.

import { Broker, PASSWORD } from "./broker.js";
import { eventually, newPage } from "./browser.js";

export async function openConsole(t, browser, { settings, environment, ...options } = {}) {
  const broker = await Broker.start(t, settings, { environment });
  const page = await newPage(t, browser, options);
  await page.request.post(`${broker.url("http")}/api/v1/login`, { data: { password: PASSWORD } });
  const visit = async (route, heading) => {
    await page.goto(`${broker.url("http")}/#/${route}`);
    await page.getByRole("heading", { level: 1, name: heading }).waitFor();
  };
  const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
  return { broker, page, visit, press, dialog: page.getByRole("dialog") };
}

export const row = (page, hasText) => page.getByRole("row").filter({ hasText });
export const card = (page, name) => page.getByRole("article", { name, exact: true });
export const chart = (page, name) =>
  page.getByRole("img", { name: `Chart of ${name}`, exact: true });

/** Waits until a page has subscribed. */
export const watched = (broker) =>
  eventually(async () => (await broker.api("status")).queues.watches, 1);

/** Logs in through the form. */
export async function logIn(page, url, account, password) {
  await page.goto(url);
  await page.getByLabel("Account").fill(account);
  await page.getByLabel("Password").fill(password);
  await page.getByRole("button", { name: "Log in" }).click();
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
