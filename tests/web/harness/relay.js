// A link to the broker that a test can break.

import { once } from "node:events";
import { connect, createServer } from "node:net";

export async function relay(t, broker) {
  const links = new Set();
  const server = createServer((near) => {
    const far = connect(broker.port("ws"), "127.0.0.1");
    const link = { near, far };
    links.add(link);
    near.pipe(far).pipe(near);
    for (const socket of [near, far]) socket.on("error", () => end(link));
  });
  const end = (link) => links.delete(link) && [link.near, link.far].forEach((s) => s.destroy());
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close();
    links.forEach(end);
  });
  return {
    url: `ws://127.0.0.1:${server.address().port}`,
    /** Loses all that the broker says on the connections that are open now. */
    deafen: () => links.forEach(({ near, far }) => far.unpipe(near).resume()),
    cut: () => links.forEach(end),
  };
}
