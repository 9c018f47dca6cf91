// What ships: its size, and the npm package as a TypeScript user meets it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

import { ROOT } from "./harness/broker.js";

const WEB = join(ROOT, "broker/web");
const gzipped = (file) => gzipSync(readFileSync(join(WEB, file))).length;

test("the client is at most 6 kB gzipped", (t) => {
  t.diagnostic(`${gzipped("motemq.js")} bytes`);
  assert(gzipped("motemq.js") <= 6000);
});

test("the console's files are at most 150 kB gzipped", (t) => {
  const files = readdirSync(WEB, { recursive: true }).filter((f) => /\.(html|js|css|svg)$/.test(f));
  const total = files.map(gzipped).reduce((a, b) => a + b);
  t.diagnostic(`${total} bytes in ${files.length} files`);
  assert(total <= 150_000);
});

test("the package has the broker's version", () => {
  const { version } = JSON.parse(readFileSync(join(WEB, "package.json")));
  assert(readFileSync(join(ROOT, "Cargo.toml"), "utf8").includes(`\nversion = "${version}"\n`));
});

test("the package installs, imports, and has types", (t) => {
  const cwd = mkdtempSync(join(tmpdir(), "motemq-npm-"));
  t.after(() => rmSync(cwd, { recursive: true }));
  const run = (program, ...args) => execFileSync(program, args, { cwd, encoding: "utf8" });
  const tarball = run("npm", "pack", "--silent", WEB).trim();
  writeFileSync(join(cwd, "package.json"), '{"type": "module"}');
  run("npm", "install", "--offline", "--no-audit", `./${tarball}`);
  writeFileSync(
    join(cwd, "use.ts"),
    `import { connect, matches } from "motemq";
    export async function use(): Promise<string> {
      const client = connect(["ws://a", "ws://b"], { name: "panel" });
      await client.subscribe("a/#", (message) => message.topic.length, { group: "g" });
      (await client.readings("a/#", { from: new Date(), step: "1h" }))[0].mean?.toFixed();
      // @ts-expect-error
      (await client.readings("a/#"))[0].mean;
      // @ts-expect-error
      await client.publish("a", "b", { qos: 2 });
      return (await client.publish("a", { t: 1 }, { delay: 5 })).id;
    }
    console.log(matches("a/+", "a/b"));`,
  );
  run(
    join(import.meta.dirname, "node_modules/.bin/tsc"),
    "--strict",
    "--module",
    "nodenext",
    "use.ts",
  );
  assert.equal(run("node", "use.js"), "true\n");
});
