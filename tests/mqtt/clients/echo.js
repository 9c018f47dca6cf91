// Sends itself COUNT numbers at QoS 2 with MQTT.js, and prints each as it comes back.
// Usage: node echo.js URL LEVEL COUNT

const { setTimeout: sleep } = require("node:timers/promises");
const mqtt = require("mqtt");

const [url, level, count] = process.argv.slice(2);
const client = mqtt.connect(url, {
  clientId: "echo",
  clean: false,
  protocolVersion: Number(level),
  properties: { sessionExpiryInterval: 3600 },
  reconnectPeriod: 100,
  resubscribe: false,
});

// A refused connection is expected while the broker is down.
client.on("error", (error) => console.error(error.message));
client.on("message", (_topic, payload) => {
  console.log(String(payload));
  if (Number(payload) === count - 1) process.exit(0);
});
client.once("connect", async () => {
  await client.subscribeAsync("echo", { qos: 2 });
  for (let number = 0; number < count; number++) {
    while (!client.connected) await sleep(10);
    client.publish("echo", String(number), { qos: 2 });
    await sleep(3);
  }
});
