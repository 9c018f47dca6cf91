// See WiFi.h. The base class is the real one, from Arduino's core.
#pragma once

#include <Udp.h>

struct WiFiUDP : UDP {
    uint8_t begin(uint16_t) override;
    void stop() override;
    int beginPacket(IPAddress, uint16_t) override;
    int beginPacket(const char *, uint16_t) override;
    int endPacket() override;
    size_t write(uint8_t) override;
    size_t write(const uint8_t *, size_t) override;
    int parsePacket() override;
    int available() override;
    int read() override;
    int read(unsigned char *, size_t) override;
    int read(char *, size_t) override;
    int peek() override;
    void flush() override;
    IPAddress remoteIP() override;
    uint16_t remotePort() override;
};
