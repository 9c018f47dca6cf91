// What MoteMQUdp.h and MoteMQSerial.h share: the client in motemq.h, its buffer, and millis().
#ifndef MOTEMQ_BASE_H
#define MOTEMQ_BASE_H

#include <Arduino.h>

#include "motemq.h"

template <size_t OutboxBytes, uint16_t MaxFrame> class MoteMQBase {
public:
    // Set subscriptions, handlers, a will or an account here, before begin().
    motemq_config config = {};
    // For the functions in motemq.h.
    motemq_client client = {};

    MoteMQBase(const MoteMQBase &) = delete;
    MoteMQBase &operator=(const MoteMQBase &) = delete;

    // `name` must outlast this object.
    motemq_code begin(const char *name) {
        config.name = name;
        config.buffer = buffer_;
        config.buffer_size = sizeof buffer_;
        config.max_frame = MaxFrame;
        config.now_ms = now_ms;
        return motemq_init(&client, &config);
    }

    motemq_code publish(const char *topic, const char *text, uint8_t qos = 1) {
        motemq_message message = {};
        message.topic = topic;
        message.payload = text;
        message.payload_len = strlen(text);
        message.qos = qos;
        return motemq_publish(&client, &message);
    }

    uint32_t poll() { return motemq_poll(&client); }

protected:
    MoteMQBase() = default;

private:
    static uint32_t now_ms(void *) { return millis(); }

    uint8_t buffer_[MOTEMQ_UDP_BUFFER(MaxFrame, OutboxBytes)];
};

#endif
