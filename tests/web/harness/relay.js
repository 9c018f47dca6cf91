// A TCP proxy to the broker, whose connections a test can break.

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
    /** Discards all that the broker sends on the connections that are open now. */
    dropReplies: () => links.forEach(({ near, far }) => far.unpipe(near).resume()),
    cut: () => links.forEach(end),
  };
}
