// Debian has no network library for Arduino, so this declares what the sketch uses of one.
#pragma once

#include <Udp.h>

enum { WL_CONNECTED = 3 };

extern struct WiFiClass {
    int begin(char *network, const char *password);
    uint8_t status();
} WiFi;
