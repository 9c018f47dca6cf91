// A lamp on a USB cable, for a broker with a serial:// listener. To switch it:
//   motemq request tcp://localhost lamps/desk on
#include <MoteMQSerial.h>

MoteMQSerial<512> mote(Serial);
const motemq_subscription commands = {"lamps/desk", nullptr, 1};

bool obey(void *, const motemq_message *command) {
    bool is_on = strcmp(static_cast<const char *>(command->payload), "on") == 0;
    digitalWrite(LED_BUILTIN, is_on ? HIGH : LOW);
    const char *state = is_on ? "on" : "off";
    motemq_reply(&mote.client, command, state, strlen(state));
    return true;
}

void setup() {
    pinMode(LED_BUILTIN, OUTPUT);
    Serial.begin(115200);
    mote.config.subscriptions = &commands;
    mote.config.subscription_count = 1;
    mote.config.on_message = obey;
    mote.begin("desk");
}

void loop() { mote.poll(); }
