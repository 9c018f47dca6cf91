// The console, the API and WebSocket behind a real nginx.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { Broker, PASSWORD } from "./harness/broker.js";
import { launch, newPage } from "./harness/browser.js";
import { guideLocation, startNginx } from "./harness/nginx.js";

// Browsers trust localhost more than other hosts, so the proxy needs a name of its own.
const HOST = "gateway.example";
const browser = await launch([
  `--host-resolver-rules=MAP *.example 127.0.0.1`,
  "--no-proxy-server",
]);
after(() => browser.close());

// nginx connects from another address than the browser, so that the two can be told apart.
const PROXY = "127.0.0.77";
const GUIDE = (await guideLocation()).replace("{", `{ proxy_bind ${PROXY};`);

/** Whether a WebSocket opens, from the page that is loaded. */
const opens = (page, url) =>
  page.evaluate(
    (url) =>
      new Promise((resolve) => {
        const socket = new WebSocket(url, "motemq");
        socket.onopen = () => resolve(true);
        socket.onerror = () => resolve(false);
      }),
    url,
  );

for (const [name, scheme, path, location] of [
  ["as in the guide", "https", "/mq/", GUIDE],
  ["at the top, without TLS", "http", "/", GUIDE.replace("/mq/", "/")],
  ["that replaces the Host header", "https", "/mq/", GUIDE.replace(/.* Host .*/, "")],
]) {
  test(`everything works behind an nginx ${name}`, async (t) => {
    const broker = await Broker.start(t, { ACCESS_TRUSTED_PROXIES: PROXY });
    const port = await startNginx(t, broker, location, scheme === "https");
    const base = `${scheme}://${HOST}:${port}${path}`;
    const page = await newPage(t, browser, { ignoreHTTPSErrors: true });
    await page.goto(base);
    await page.getByLabel("Password").fill(PASSWORD);
    await page.getByRole("button", { name: "Log in" }).click();
    await page.getByRole("heading", { level: 1, name: "Live" }).waitFor();

    const echo = await page.evaluate(async (base) => {
      const { connect } = await import(`${base}motemq.js`);
      const client = connect(`${base.replace("http", "ws")}api/v1/socket`);
      let heard;
      const message = new Promise((resolve) => (heard = resolve));
      await client.subscribe("t", heard);
      const { status } = await fetch("api/v1/publish?topic=t", { method: "POST", body: "through" });
      await client.publish("n", "5");
      return [status, (await message).topic, (await client.readings("n"))[0].value];
    }, base);
    assert.deepEqual(echo, [200, "t", 5]);
    const clients = JSON.stringify(await broker.api("clients"));
    assert(clients.includes("127.0.0.1") && !clients.includes(PROXY), clients);

    // A page on another port of the same host is sent the cookie, and must still be refused.
    const other = await startNginx(
      t,
      broker,
      "location / { return 200 page; }",
      scheme === "https",
    );
    await page.goto(`${scheme}://${HOST}:${other}/`);
    assert.equal(await opens(page, `${base.replace("http", "ws")}api/v1/socket`), false);
  });
}

test("an anonymous WebSocket gets through only a proxy that is trusted", async (t) => {
  for (const trusted of [PROXY, "192.0.2.1"]) {
    const broker = await Broker.start(t, { ACCESS_TRUSTED_PROXIES: trusted });
    const port = await startNginx(t, broker, GUIDE, true);
    const page = await newPage(t, browser, { ignoreHTTPSErrors: true });
    await page.goto(`https://127.0.0.1:${port}/mq/`);
    assert.equal(await opens(page, `wss://127.0.0.1:${port}/mq/`), trusted === PROXY);
  }
});
