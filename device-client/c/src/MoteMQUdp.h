// Joins the client in motemq.h to any of Arduino's UDP classes.
#ifndef MOTEMQ_UDP_H
#define MOTEMQ_UDP_H

#include "MoteMQBase.h"

#include <Udp.h>

template <size_t OutboxBytes = 1024, uint16_t MaxFrame = 256>
class MoteMQUdp : public MoteMQBase<OutboxBytes, MaxFrame> {
public:
    // Call the UDP object's own begin() before the first poll().
    MoteMQUdp(UDP &udp, IPAddress broker, uint16_t port = 18602)
        : udp_(udp), broker_(broker), port_(port) {
        this->config.context = this;
        this->config.send = send;
        this->config.receive = receive;
    }

private:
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
};

#endif
