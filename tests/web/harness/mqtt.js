// Just enough MQTT 3.1.1 to be many named clients, and to publish quickly.

import { connect } from "node:net";

/** Resolves to the socket once the broker has answered, whether it accepts or refuses. */
export function mqttClient(broker, name, { session = false } = {}) {
  const socket = connect(broker.port("tcp"), "127.0.0.1");
  socket.write(packet(0x10, text("MQTT"), Buffer.from([4, session ? 0 : 2, 0, 0]), text(name)));
  return new Promise((resolve, reject) => {
    socket.on("error", reject).on("data", () => resolve(socket));
  });
}

/** At QoS 0. */
export function publishPacket(topic, payload, retain = false) {
  return packet(retain ? 0x31 : 0x30, text(topic), Buffer.from(payload));
}

function text(value) {
  const bytes = Buffer.from(value);
  return Buffer.concat([Buffer.from([bytes.length >> 8, bytes.length]), bytes]);
}

/** For a body of under 16 KiB. */
function packet(type, ...parts) {
  const size = parts.reduce((sum, part) => sum + part.length, 0);
  const length = size < 128 ? [size] : [size | 128, size >> 7];
  return Buffer.concat([Buffer.from([type, ...length]), ...parts]);
}
