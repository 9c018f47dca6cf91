// A real nginx in front of a broker.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { ROOT } from "./broker.js";
import { eventually } from "./browser.js";

// These lie between the brokers' ports and the ephemeral range.
let nextPort = 31_100 + (process.pid % 100) * 10;

/** The `location` block that the guide tells its reader to use. */
export async function guideLocation() {
  const guide = await readFile(join(ROOT, "docs/guides/reverse-proxy.md"), "utf8");
  return /^```nginx\n(.*?)^```/ms.exec(guide)[1];
}

/** Serves `location` until the test `t` ends, with HTTPS if `secure`. Returns the port. */
export async function startNginx(t, broker, location, secure) {
  const folder = await mkdtemp(join(tmpdir(), "motemq-nginx-"));
  const port = nextPort++;
  const certificate = "req -x509 -newkey ec -pkeyopt group:P-256 -nodes -subj /CN=proxy";
  execFileSync("openssl", `${certificate} -keyout key.pem -out cert.pem`.split(" "), {
    cwd: folder,
    stdio: "ignore",
  });
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
  const config = `daemon off; master_process off; pid pid; events {}
    http {
      access_log off;
      ${temporary.map((name) => `${name}_temp_path ${name};`).join(" ")}
      server {
        listen 127.0.0.1:${port} ${secure ? "ssl" : ""};
        ssl_certificate cert.pem;
        ssl_certificate_key key.pem;
        ${location.replace("127.0.0.1:8602", `127.0.0.1:${broker.port("http")}`)}
      }
    }`;
  await writeFile(join(folder, "nginx.conf"), config);
  const PATH = `${process.env.PATH}:/usr/sbin:${join(ROOT, "target/servers/usr/sbin")}`;
  const args = ["-p", folder, "-c", "nginx.conf", "-e", "stderr"];
  const child = spawn("nginx", args, { env: { PATH }, stdio: ["ignore", "ignore", "inherit"] });
  t.after(async () => {
    if (child.kill("SIGKILL")) await once(child, "exit");
    await rm(folder, { recursive: true });
  });
  await once(child, "spawn");
  const listens = () => {
    const socket = connect(port, "127.0.0.1");
    return once(socket, "connect").then(
      () => Boolean(socket.destroy()),
      () => false,
    );
  };
  await eventually(listens, true);
  return port;
}
