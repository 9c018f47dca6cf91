// The browser client, on a page of another origin that imports it from the broker.

/* global connect, client, log, note, pending */

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Broker, ROOT } from "./harness/broker.js";
import { eventually, launch, newPage, site } from "./harness/browser.js";
import { relay } from "./harness/relay.js";

const browser = await launch();
after(() => browser.close());

/** A page with `connect`, and with `note`, which adds to what `logged` waits for. */
async function open(t, settings) {
  const broker = await Broker.start(t, settings);
  const page = await newPage(t, browser);
  await page.goto(await site(t));
  await page.evaluate(async (url) => {
    Object.assign(window, await import(`${url}/motemq.js`), { log: [] });
    window.note = (entry) => void log.push(entry);
  }, broker.url("http"));
  const logged = (expected) => eventually(() => page.evaluate(() => log), expected);
  const publish = (...args) => broker.run("pub", broker.url("tcp"), ...args);
  return { broker, page, logged, publish };
}

test("text, JSON and bytes arrive as they were sent", async (t) => {
  const { page, logged } = await open(t);
  const confirms = await page.evaluate(async () => {
    const client = connect();
    await client.subscribe("a/text", (m) => note([m.text, m.contentType, m.headers, m.attempt]));
    await client.subscribe("a/json", (m) => note(m.json()));
    await client.subscribe("a/bytes", (m) => note([m.text ?? null, ...m.bytes]));
    const options = { contentType: "text/plain", headers: { k: "v" } };
    const first = await client.publish("a/text", '温度 "\0', options);
    await client.publish("a/json", { t: 21.5 }, { qos: 0 });
    await client.publish("a/bytes", new Uint8Array([9, 255, 0, 9]).subarray(1, 3));
    return [first, await client.publish("b", "")];
  });
  assert.deepEqual(
    confirms.map(({ matched }) => matched),
    [true, false],
  );
  assert.match(confirms[0].id, /^\d+$/);
  await logged([['温度 "\0', "text/plain", { k: "v" }, 1], { t: 21.5 }, [null, 255, 0]]);
});

test("a reading keeps the time at which it was taken", async (t) => {
  const { page, logged, publish } = await open(t);
  await page.evaluate(async () => {
    const client = connect();
    await client.subscribe("a", (m) => note(m.takenAt ?? null));
    await client.publish("a", "1", { takenAt: new Date(1_700_000_000_123) });
    await client.publish("a", "2");
  });
  await publish("a", "3", "--taken-at", "1700000001");
  await logged([1_700_000_000_123, null, 1_700_000_001_000]);
});

test("kept readings are fetched by filter, field, time and step", async (t) => {
  const { broker, page } = await open(t);
  const hour = (Math.floor(Date.now() / 3_600_000) - 30) * 3_600_000;
  const topic = "a/x&y=温度 %";
  await broker.publish(topic, '{"t": 1.5, "door": true}', { taken_at_ms: hour });
  await broker.publish(topic, '{"t": 2.5}', { taken_at_ms: hour + 60_000 });
  await broker.publish(topic, '{"t": null}', { taken_at_ms: hour + 120_000 });
  await broker.publish("a/plain", "7", { taken_at_ms: hour + 29 * 3_600_000 });
  const [lastDay, all, some, steps] = await page.evaluate(
    ([topic, hour]) => {
      const client = connect();
      return Promise.all([
        client.readings("a/+"),
        client.readings(topic, { from: "-2d", to: undefined }),
        client.readings("#", { field: "t", from: new Date(hour + 1), to: hour + 60_000 }),
        client.readings("#", { field: "t", from: 0, step: "1h" }),
      ]);
    },
    [topic, hour],
  );
  assert.deepEqual(lastDay, [
    { time: hour + 29 * 3_600_000, topic: "a/plain", field: "", value: 7 },
  ]);
  assert.deepEqual(
    all.map(({ field, value }) => `${field} ${value}`),
    ["t 1.5", "door true", "t 2.5", "t null"],
  );
  assert.deepEqual(some, [{ time: hour + 60_000, topic, field: "t", value: 2.5 }]);
  assert.deepEqual(steps, [{ time: hour, topic, field: "t", min: 1.5, mean: 2, max: 2.5 }]);
});

test("an account fetches only what it may read, and a failure says why", async (t) => {
  const { broker, page } = await open(t);
  const secret = "a secret of twenty letters";
  await broker.restartWith(`[account.panel]
    secret = "${secret}"
    subscribe = ["a/#"]
    deny_subscribe = ["a/private"]`);
  for (const topic of ["a/open", "a/private", "b"]) await broker.publish(topic, "1");
  const ask = (login, ...args) =>
    page.evaluate(
      ([url, args]) => {
        const client = connect(url);
        return client
          .readings(...args)
          .then((rows) => rows.map(({ topic }) => topic).join())
          .catch((error) => `${error.name} ${error.code}: ${error.message}`)
          .finally(() => void client.close());
      },
      [`${broker.url("ws")}${login}`, args],
    );
  const panel = `?ak=panel&sk=${encodeURIComponent(secret)}`;
  assert.equal(await ask(panel, "a/#"), "a/open");
  assert.match(await ask(panel, "b"), /^MoteError not-allowed: /);
  assert.match(await ask("", "a/#"), /^MoteError unauthorized: /);
  assert.match(await ask(panel, "a/#", { from: "soon" }), /^MoteError bad-request: .*is no time/);
  assert.match(await ask(panel, "a/#", { step: -1 }), /^TypeError/);
  await broker.stop();
  const url = `${broker.url("http")}/api/v1/readings`;
  assert.equal(await ask(panel, "a/#"), `MoteError disconnected: cannot reach ${url}`);
});

test("a watch gets retained values, by the rules of filters, until it unsubscribes", async (t) => {
  const { page, logged } = await open(t);
  await page.evaluate(async () => {
    const client = connect();
    await client.publish("a", "kept", { retain: true });
    const all = await client.subscribe("#", (m) => note(`# ${m.topic} ${m.retained}`));
    await client.subscribe("$x/+", (m) => note(`$x/+ ${m.topic}`));
    await client.subscribe("b/#", (m) => note(`b/# ${m.topic}`));
    for (const topic of ["$x/y", "b", "$x/y/z"]) await client.publish(topic);
    while (log.length < 4) await new Promise((resolve) => setTimeout(resolve, 10));
    await all.unsubscribe();
    for (const topic of ["c", "b/c/d"]) await client.publish(topic);
  });
  await logged(["# a true", "$x/+ $x/y", "# b false", "b/# b", "b/# b/c/d"]);
});

test("a Blob goes as its bytes, in order, and an object as a will goes as JSON", async (t) => {
  const { broker, page, logged } = await open(t);
  const link = await relay(t, broker);
  await page.evaluate(async (url) => {
    await connect().subscribe("a", (m) => note(m.text ?? [...m.bytes]));
    const client = connect(url, { will: { topic: "a", payload: { online: false } } });
    client.publish("a", new Blob([new Uint8Array([255, 0])]));
    await client.publish("a", "after it");
  }, link.url);
  link.cut();
  await logged([[255, 0], "after it", '{"online":false}']);
});

test("each handler gets each message and each retained value once", async (t) => {
  const { page, logged } = await open(t);
  await page.evaluate(async () => {
    const client = connect();
    await client.publish("a/b", "kept", { retain: true });
    const [one, two] = ["one", "two"].map((name) => (m) => note(`${name} ${m.text}`));
    await Promise.all([client.subscribe("a/#", one), client.subscribe("a/+", one)]);
    while (!log.length) await new Promise((resolve) => setTimeout(resolve, 10));
    await client.subscribe("a/b", two);
    await client.publish("a/b", "fresh");
  });
  await logged(["one kept", "two kept", "one fresh", "two fresh"]);
});

test("a retained value that a handler fails on comes again", async (t) => {
  const { page, logged, publish } = await open(t, { RETRY_LADDER: "50ms" });
  await publish("a", "kept", "--retain");
  await page.evaluate(async () => {
    const handler = ({ attempt }) => (attempt < 2 ? Promise.reject("failed") : note("done"));
    await connect().subscribe("a", handler, { qos: 1, onError: note });
  });
  await logged(["failed", "done"]);
});

test("a schedule is delivered when due, unless it is cancelled", async (t) => {
  const { page, logged } = await open(t);
  const again = await page.evaluate(async () => {
    const client = connect();
    await client.subscribe("a", (m) => note(m.text));
    const { id } = await client.publish("a", "never", { delay: 3_600_000 });
    await client.publish("a", "second", { at: new Date(Date.now() + 1500) });
    await client.publish("a", "first", { delay: 0.4 });
    await client.cancel(id);
    return client.cancel(id).catch((error) => error.code);
  });
  assert.equal(again, "not-found");
  await logged(["first", "second"]);
});

test("a handler that fails nacks, and one that returns acks", async (t) => {
  const { broker, page, logged } = await open(t, { RETRY_LADDER: "50ms" });
  await page.evaluate(async () => {
    const client = connect();
    const handler = async ({ attempt }) => {
      if (attempt < 3) throw new Error(`attempt ${attempt}`);
      note("done");
    };
    await client.subscribe("a", handler, { group: "g", onError: (error) => note(error.message) });
    await client.publish("a");
  });
  await logged(["attempt 1", "attempt 2", "done"]);
  await eventually(async () => (await broker.queue("g")).bytes, 0);
});

test("by hand, a message stays in flight until it is answered", async (t) => {
  const { broker, page, logged } = await open(t, { RETRY_LADDER: "50ms" });
  await page.evaluate(async () => {
    const client = connect();
    const hold = (message) => note((window.pending = message).attempt);
    await client.subscribe("a", hold, { group: "g", manualAck: true });
    await client.publish("a");
  });
  await logged([1]);
  assert.equal((await broker.queue("g")).in_flight, 1);
  await page.evaluate(() => [pending.nack(), pending.ack()]);
  await logged([1, 2]);
  await page.evaluate(() => pending.ack());
  await eventually(async () => (await broker.queue("g")).bytes, 0);
});

test("a deleted group is reported to its member", async (t) => {
  const { page, logged } = await open(t);
  await page.evaluate(async () => {
    await connect().subscribe("a", note, { group: "g", onError: (error) => note(error.code) });
    await connect().deleteGroup("a", "g");
  });
  await logged(["group-deleted"]);
});

test("a mistake fails its own call, and the client carries on", async (t) => {
  const { page } = await open(t, { MESSAGE_MAX_SIZE: "1KiB" });
  const outcomes = await page.evaluate(async () => {
    const client = connect();
    const outcomes = [];
    for (const mistake of [
      () => connect("tcp://127.0.0.1"),
      () => connect([]),
      () => client.publish("a/#", "", { qos: 0 }),
      () => client.publish("a", "x".repeat(1025), { qos: 0 }),
      () => client.publish("a", "", { delay: "soon" }),
      () => client.publish("a", "", { headers: { n: 1 } }),
      () => client.publish("lone \ud800"),
      () => client.subscribe("a/#/b", note),
      () => client.subscribe("a", note).then(() => client.subscribe("a", note)),
      () => client.publish("a", "x".repeat(1024)),
      () => client.close().then(() => client.publish("a")),
    ]) {
      const outcome = Promise.resolve().then(mistake);
      outcomes.push(
        await outcome.then(
          () => "ok",
          (error) => error.code ?? error.name,
        ),
      );
    }
    return outcomes.join(" ");
  });
  const expected = [
    "TypeError TypeError invalid-name too-large TypeError malformed malformed",
    "invalid-name TypeError ok closed",
  ];
  assert.equal(outcomes, expected.join(" "));
});

test("it comes back after a restart, with its subscriptions and what waited", async (t) => {
  const { broker, page, logged } = await open(t);
  await page.evaluate(async () => {
    window.client = connect(undefined, { onState: (state) => log.at(-1) === state || note(state) });
    await client.subscribe("watched", (m) => note(m.text));
    await client.subscribe("shared", (m) => note(m.text), { group: "g" });
  });
  await broker.stop("SIGKILL");
  await logged(["connected", "reconnecting"]);
  await page.evaluate(() => {
    client.publish("watched", "one").then(() => client.publish("shared", "two"));
  });
  await broker.resume();
  await logged(["connected", "reconnecting", "connected", "one", "two"]);
});

test("a silent link is noticed, and publishes whose confirms it lost are queued once", async (t) => {
  const { broker, page } = await open(t);
  const link = await relay(t, broker);
  await broker.makeGroup("a", "g");
  await page.evaluate(async (url) => {
    const onState = (_, error) => error && note(error.code);
    window.client = connect(url, { keepAlive: 1000, onState });
    await client.publish("b");
  }, link.url);
  link.dropReplies();
  // More than may be unconfirmed at once.
  const ids = await page.evaluate(async () => {
    const confirms = await Promise.all(Array.from({ length: 5000 }, () => client.publish("a")));
    return new Set(confirms.map(({ id }) => id)).size;
  });
  assert.equal(ids, 5000);
  assert.equal((await broker.queue("g")).waiting, 5000);
  assert.equal(await page.evaluate(() => log[0]), "timed-out");
});

test("it fails over to the next URL", async (t) => {
  const { broker, page, logged } = await open(t);
  const other = await Broker.start(t);
  const urls = [broker.url("ws"), other.url("ws")];
  await page.evaluate(async (urls) => {
    window.client = connect(urls, {
      onState: (state) => state === "connected" && note(client.url),
    });
    await client.subscribe("a", (m) => note(m.text));
  }, urls);
  await other.publish("a", "from the second", { retain: true });
  await broker.stop();
  await logged([`${urls[0]}/`, `${urls[1]}/`, "from the second"]);
});

test("it stays connected while its timers stand still", async (t) => {
  const { page, logged, publish } = await open(t);
  await page.clock.install({ time: 0 });
  await page.clock.pauseAt(3_600_000);
  await page.evaluate(async () => {
    const client = connect(undefined, { keepAlive: 1000, onState: note });
    await client.subscribe("a", (m) => note(m.text));
  });
  // The broker would drop a silent client after 6 s.
  await sleep(7000);
  await publish("a", "still here");
  await logged(["connected", "still here"]);
});

test("a session's backlog waits for a subscription that comes late", async (t) => {
  const { page, logged, publish } = await open(t);
  await page.evaluate(async () => {
    const client = connect(undefined, { name: "panel", session: true });
    for (const filter of ["a", "b"]) await client.subscribe(filter, note);
    await client.close();
  });
  await publish("b", "kept");
  await publish("a", "behind it");
  await page.evaluate(async () => {
    const client = connect(undefined, { name: "panel", session: true });
    await new Promise((resolve) => client.subscribe("a", resolve));
    await client.subscribe("b", (m) => note([m.text, m.attempt]));
  });
  await logged([["kept", 1]]);
});

test("a will follows a cut link, but not a goodbye", async (t) => {
  const { broker, page, logged } = await open(t);
  const link = await relay(t, broker);
  await page.evaluate(async (url) => {
    await connect().subscribe("wills", (m) => note(m.text));
    const polite = connect(url, { will: { topic: "wills", payload: "polite" } });
    polite.publish("wills", "last words");
    await polite.close();
    await connect(url, { will: { topic: "wills", payload: "cut" } }).publish("a");
  }, link.url);
  link.cut();
  await logged(["last words", "cut"]);
});

test("a client that is taken over gives up", async (t) => {
  const { page, logged } = await open(t);
  await page.evaluate(async () => {
    const onState = (state, error) => note(`${state} ${error?.code}`);
    await connect(undefined, { name: "panel", onState }).publish("a");
    connect(undefined, { name: "panel" });
  });
  await logged(["connected undefined", "closed taken-over"]);
});

test("the example dashboard shows readings, as text", async (t) => {
  const { broker, page, publish } = await open(t);
  const html = await readFile(`${ROOT}/examples/dashboard.html`, "utf8");
  await page.goto(await site(t, html.replaceAll("http://localhost:8602", broker.url("http"))));
  await publish("sensors/attic", "<b>21.5</b>", "--retain");
  const text = () => page.locator("p, dt, dd").allTextContents();
  await eventually(text, ["connected", "sensors/attic", "<b>21.5</b>"]);
});

test("with accounts on, the example dashboard logs in and sends a command", async (t) => {
  const { broker, page } = await open(t);
  const secret = await broker.addAccount("the panel", {
    subscribe: ["sensors/#"],
    publish: ["lamps/#"],
  });
  await broker.publish("sensors/attic", "21.5", { retain: true });
  const html = await readFile(`${ROOT}/examples/dashboard.html`, "utf8");
  await page.goto(await site(t, html.replaceAll("http://localhost:8602", broker.url("http"))));
  await page.getByLabel("Account").fill("the panel");
  await page.getByLabel("Secret").fill(secret);
  await page.getByRole("button", { name: "Log in" }).click();
  await page.getByText("21.5").waitFor();
  await page.getByRole("button", { name: "Lamp on" }).click();
  await eventually(
    async () => (await broker.api("topics?filter=lamps/hall")).items[0]?.payload,
    "on",
  );
});

test("a page asks and answers, and a request that timed out is not carried out", async (t) => {
  const { broker, page, logged } = await open(t);
  await broker.run("sub", broker.url("tcp"), "pump", "--group", "g", "--count", "0");
  await page.evaluate(async () => {
    window.client = connect();
    const failure = (error) => note(error.code);
    await client.request("nobody", "", { timeout: 600_000 }).catch(failure);
    await client.request("pump", "late", { timeout: 100 }).catch(failure);
    await new Promise((resolve) => setTimeout(resolve, 300));
    const answer = (m) => (note(m.text), client.reply(m, { was: m.text }));
    await client.subscribe("pump", answer, { group: "g" });
    note((await client.request("pump", "on")).json());
  });
  const printed = await broker.run("request", broker.url("tcp"), "pump", "off");
  assert.deepEqual(JSON.parse(printed), { was: "off" });
  await logged(["not-found", "timed-out", "on", { was: "on" }, "off"]);
});
