// The real binary, with ports and a folder of its own.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { promisify } from "node:util";

export const ROOT = resolve(import.meta.dirname, "../../..");
export const PASSWORD = "correct horse battery staple";

const BINARY = process.env.BROKER_BINARY ?? join(ROOT, "target/debug/motemq");

// These ports are below the ephemeral range, where a client could take one during a restart.
let nextPort = 21_000 + (process.pid % 100) * 100;

export class Broker {
  #child;
  #folder;
  #settings;
  #ports = { http: nextPort++, tcp: nextPort++, udp: nextPort++ };
  #environment;

  /** It ends with the test `t`. Settings are named as in the environment, less `MOTEMQ_`. */
  static async start(t, settings = {}, { environment, secure } = {}) {
    const broker = new Broker();
    broker.#environment = environment;
    if (secure) Object.assign(broker.#ports, { tls: nextPort++, https: nextPort++ });
    broker.#folder = await mkdtemp(join(tmpdir(), "motemq-web-"));
    broker.#settings = { ADMIN_PASSWORD: PASSWORD, ...settings };
    t.after(async () => {
      await broker.stop("SIGKILL");
      await rm(broker.#folder, { recursive: true });
    });
    await broker.resume();
    return broker;
  }

  get pid() {
    return this.#child.pid;
  }

  get binary() {
    return BINARY;
  }

  get folder() {
    return this.#folder;
  }

  url(scheme) {
    return `${scheme}://127.0.0.1:${this.port(scheme)}`;
  }

  port(scheme) {
    return this.#ports[scheme === "ws" ? "http" : scheme];
  }

  /** Starts it, on the ports that it had before. */
  async resume() {
    const settings = Object.entries(this.#settings).map(([key, value]) => [`MOTEMQ_${key}`, value]);
    const listeners = Object.keys(this.#ports).flatMap((scheme) =>
      scheme.startsWith("http")
        ? [`--${scheme}`, `127.0.0.1:${this.port(scheme)}`]
        : ["--listen", this.url(scheme)],
    );
    const child = spawn(BINARY, ["serve", "--data-dir", this.#folder, ...listeners], {
      env: { ...Object.fromEntries(settings), ...this.#environment },
    });
    this.#child = child;
    let output = "";
    await new Promise((resolve, reject) => {
      const read = (text) => {
        output = (output + text).slice(-16_384);
        if (Object.keys(this.#ports).every((scheme) => output.includes(this.url(scheme))))
          resolve();
      };
      child.stdout.on("data", read);
      child.stderr.on("data", read);
      child.on("error", reject);
      child.on("close", () => reject(new Error(`the broker stopped:\n${output}`)));
    });
    for (const stream of [child.stdout, child.stderr]) stream.removeAllListeners("data").resume();
  }

  /** Starts it again, with this text as its config file. */
  async restartWith(config) {
    await this.stop();
    this.#settings.CONFIG = join(this.#folder, "test.toml");
    await writeFile(this.#settings.CONFIG, config, { mode: 0o600 });
    await this.resume();
  }

  async stop(signal = "SIGTERM") {
    if (this.#child.kill(signal)) await once(this.#child, "exit");
  }

  /** Runs `motemq` to its end, and returns what it printed. */
  async run(...args) {
    return (await promisify(execFile)(BINARY, args, { timeout: 60_000 })).stdout;
  }

  /** Runs `motemq` until the test ends. */
  spawn(t, ...args) {
    const child = spawn(BINARY, args, { stdio: "ignore" });
    t.after(() => child.kill("SIGKILL"));
    return child;
  }

  async api(path, options) {
    const headers = { authorization: `Bearer ${PASSWORD}` };
    const response = await fetch(`${this.url("http")}/api/v1/${path}`, { headers, ...options });
    const text = await response.text();
    if (!response.ok) throw new Error(`${path}: ${response.status} ${text}`);
    return text && JSON.parse(text);
  }

  publish(topic, body, options = {}) {
    const query = new URLSearchParams({ topic, ...options });
    return this.api(`publish?${query}`, { method: "POST", body: new Blob([body]) });
  }

  send(method, path, value) {
    const body = new Blob([JSON.stringify(value)], { type: "application/json" });
    return this.api(path, { method, body });
  }

  putAlert(name, rule) {
    return this.send("PUT", `alerts/${encodeURIComponent(name)}`, rule);
  }

  /** Returns its secret. */
  async addAccount(key, rules) {
    return (await this.send("POST", "accounts", { key, ...rules })).secret;
  }

  async metrics() {
    return (await fetch(`${this.url("http")}/metrics`)).text();
  }

  makeGroup(filter, group) {
    return this.run("sub", this.url("tcp"), filter, "--group", group, "--count", "0");
  }

  async queue(name) {
    return (await this.api("queues")).items.find((queue) => queue.name === name);
  }
}
