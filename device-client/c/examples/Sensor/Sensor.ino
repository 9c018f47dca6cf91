// Publishes an analog input every 10 s. Readings wait in the outbox while the broker is away.
#include <MoteMQUdp.h>
#include <WiFi.h>
#include <WiFiUdp.h>

char network[] = "my-network";
WiFiUDP udp;
MoteMQUdp<2048> mote(udp, IPAddress(192, 168, 1, 10));
unsigned long read_at;

void report(void *, motemq_code code, const char *reason) {
    Serial.println(String(motemq_code_name(code)) + ": " + reason);
}

void setup() {
    Serial.begin(115200);
    WiFi.begin(network, "my-password");
    udp.begin(18602);
    mote.config.on_error = report;
    // Give each device its own name. After a reset, the broker then ends its old link at once.
    mote.begin("attic");
}

void loop() {
    if (millis() - read_at >= 10000) {
        read_at = millis();
        mote.publish("sensors/attic/light", String(analogRead(A0)).c_str());
        // Tries again if the broker has turned the device away.
        motemq_resume(&mote.client);
    }
    if (WiFi.status() == WL_CONNECTED) mote.poll();
}
