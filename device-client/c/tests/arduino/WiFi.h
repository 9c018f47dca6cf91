// Debian has no network library for Arduino. This declares what the sketch uses of one, so that the
// sketch can be compiled and linked. It cannot be run.
#pragma once

#include <Arduino.h>

enum { WL_CONNECTED = 3 };

static struct {
    void begin(char *, const char *) {}
    int status() { return WL_CONNECTED; }
} WiFi;
