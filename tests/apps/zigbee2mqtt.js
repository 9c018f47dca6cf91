// Zigbee2MQTT's own MQTT layer, with a made-up sensor and plug in place of a radio.
//
// It prints each command that it receives. A line on standard input is a reading to publish.

const { createInterface } = require("node:readline");

const logger = require("zigbee2mqtt/dist/util/logger").default;
const EventBus = require("zigbee2mqtt/dist/eventBus").default;
const Mqtt = require("zigbee2mqtt/dist/mqtt").default;

const RETAINED = { clientOptions: { retain: true, qos: 1 } };
const availability = [
  { topic: "zigbee2mqtt/bridge/state", value_template: "{{ value_json.state }}" },
];
const ENTITIES = {
  "sensor/attic": { name: "attic", state_topic: "zigbee2mqtt/attic", availability },
  "switch/plug": { name: "plug", command_topic: "zigbee2mqtt/plug/set", availability },
  "sensor/copy": { name: "copy", state_topic: "node-red/copy" },
};

async function main() {
  logger.init();
  const events = new EventBus();
  events.onMQTTMessage(main, ({ topic, message }) => console.log(`received ${topic} ${message}`));
  const mqtt = new Mqtt(events);
  await mqtt.connect();
  for (const [path, entity] of Object.entries(ENTITIES)) {
    const options = { ...RETAINED, baseTopic: "homeassistant" };
    await mqtt.publish(`${path}/config`, JSON.stringify(entity), options);
  }
  console.log("started");
  for await (const reading of createInterface({ input: process.stdin })) {
    await mqtt.publish("attic", reading, RETAINED);
  }
  await mqtt.disconnect();
}

main();
