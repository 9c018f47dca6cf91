// Joins the client in motemq.h to any of Arduino's UDP classes, and to millis().
#ifndef MOTEMQ_UDP_H
#define MOTEMQ_UDP_H

#include <Arduino.h>
#include <Udp.h>

#include "motemq.h"

template <size_t OutboxBytes = 1024, uint16_t MaxFrame = 256> class MoteMQUdp {
public:
    // Set subscriptions, handlers, a will or an account here, before begin().
    motemq_config config = {};
    // For the functions in motemq.h.
    motemq_client client = {};

    MoteMQUdp(UDP &udp, IPAddress broker, uint16_t port = 18602)
        : udp_(udp), broker_(broker), port_(port) {}
    MoteMQUdp(const MoteMQUdp &) = delete;
    MoteMQUdp &operator=(const MoteMQUdp &) = delete;

    // `name` must outlast this object. Call the UDP object's own begin() before the first poll().
    motemq_code begin(const char *name) {
        config.name = name;
        config.buffer = buffer_;
        config.buffer_size = sizeof buffer_;
        config.max_frame = MaxFrame;
        config.context = this;
        config.now_ms = now_ms;
        config.send = send;
        config.receive = receive;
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

private:
    static uint32_t now_ms(void *) { return millis(); }

    static int send(void *context, const uint8_t *bytes, size_t len) {
        MoteMQUdp &self = *static_cast<MoteMQUdp *>(context);
        if (!self.udp_.beginPacket(self.broker_, self.port_)) return -1;
        self.udp_.write(bytes, len);
        return self.udp_.endPacket() ? static_cast<int>(len) : -1;
    }

    static int receive(void *context, uint8_t *room, size_t size) {
        UDP &udp = static_cast<MoteMQUdp *>(context)->udp_;
        if (udp.parsePacket() <= 0) return 0;
        int len = udp.read(room, size);
        // Some cores give no further datagram until an oversized one has been read to its end.
        while (udp.available() > 0 && udp.read() >= 0) len = -1;
        return len;
    }

    UDP &udp_;
    IPAddress broker_;
    uint16_t port_;
    uint8_t buffer_[MOTEMQ_UDP_BUFFER(MaxFrame, OutboxBytes)];
};

#endif
