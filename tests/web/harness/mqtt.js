// Just enough MQTT 3.1.1 to be many named clients, and to publish quickly.

import { connect } from "node:net";

/** Resolves to the socket once the broker has answered, whether it accepts or refuses. */
export function mqttClient(broker, name, { session = false, user, secret } = {}) {
  const socket = connect(broker.port("tcp"), "127.0.0.1");
  const flags = (session ? 0 : 2) | (user ? 0xc0 : 0);
  const texts = (user ? [name, user, secret] : [name]).map(text);
  socket.write(packet(0x10, text("MQTT"), Buffer.from([4, flags, 0, 0]), ...texts));
  return new Promise((resolve, reject) => {
    socket.on("error", reject).on("data", () => resolve(socket));
  });
}

/** At QoS 0. */
export function publishPacket(topic, payload, retain = false) {
  return packet(retain ? 0x31 : 0x30, text(topic), Buffer.from(payload));
}

export const confirmedPublishPacket = (topic, payload) =>
  packet(0x32, text(topic), Buffer.from([0, 1]), Buffer.from(payload));

/** At QoS 1. */
export const subscribePacket = (filter) =>
  packet(0x82, Buffer.from([0, 1]), text(filter), Buffer.from([1]));

export const GOODBYE = Buffer.from([0xe0, 0]);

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
