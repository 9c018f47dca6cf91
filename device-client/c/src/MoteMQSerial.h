// Joins the client in motemq.h to any of Arduino's streams, for a broker's serial:// listener.
#ifndef MOTEMQ_SERIAL_H
#define MOTEMQ_SERIAL_H

#include "MoteMQBase.h"

template <size_t OutboxBytes = 1024, uint16_t MaxFrame = 256>
class MoteMQSerial : public MoteMQBase<OutboxBytes, MaxFrame> {
public:
    // Call the stream's own begin() before the first poll().
    explicit MoteMQSerial(Stream &stream) {
        line_.context = &stream;
        line_.read_byte = read_byte;
        line_.write_byte = write_byte;
        this->config.context = &line_;
        this->config.send = motemq_serial_send;
        this->config.receive = motemq_serial_receive;
    }

private:
    static int read_byte(void *stream) { return static_cast<Stream *>(stream)->read(); }

    static bool write_byte(void *stream, uint8_t byte) {
        return static_cast<Stream *>(stream)->write(byte) == 1;
    }

    motemq_serial line_ = {};
};

#endif
