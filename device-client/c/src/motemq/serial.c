/* Datagrams on a serial line: each is followed by its CRC-32, and framed as in SLIP (RFC 1055). */
#include "wire.h"

#include <string.h>

enum { END = 0xc0, ESCAPE = 0xdb, ESCAPED_END = 0xdc, ESCAPED_ESCAPE = 0xdd, CRC_LEN = 4 };
/* The longest frame, all escaped. Endless noise must not keep the application from its own work. */
enum { BYTES_PER_RECEIVE = 2 * (MMQ_MAX_DATAGRAM + CRC_LEN) + 2 };

/* As zlib's. A table would take 1 kB of flash, and a serial line is too slow to need one. */
static uint32_t crc_of(const uint8_t *bytes, size_t len) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < len; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? UINT32_C(0xedb88320) : 0);
    }
    return ~crc;
}

static bool write_escaped(const motemq_serial *line, const uint8_t *bytes, size_t len) {
    for (size_t i = 0; i < len; i++) {
        uint8_t byte = bytes[i];
        if (byte == END || byte == ESCAPE) {
            if (!line->write_byte(line->context, ESCAPE)) return false;
            byte = byte == END ? ESCAPED_END : ESCAPED_ESCAPE;
        }
        if (!line->write_byte(line->context, byte)) return false;
    }
    return true;
}

int motemq_serial_send(void *serial, const uint8_t *bytes, size_t len) {
    const motemq_serial *line = serial;
    uint8_t crc[CRC_LEN];
    mmq_store(crc, CRC_LEN, crc_of(bytes, len));
    bool is_sent = line->write_byte(line->context, END) && write_escaped(line, bytes, len) &&
                   write_escaped(line, crc, CRC_LEN) && line->write_byte(line->context, END);
    return is_sent ? (int)len : -1;
}

/* Returns the length of the datagram that this byte completes, or 0. */
static size_t push(motemq_serial *line, uint8_t byte) {
    bool is_escaped = line->is_escaped;
    line->is_escaped = byte == ESCAPE;
    if (byte == ESCAPE) return 0;
    if (byte == END) {
        size_t len = line->len;
        line->len = 0;
        if (len <= CRC_LEN || len > sizeof line->frame) return 0;
        len -= CRC_LEN;
        return crc_of(line->frame, len) == mmq_load(line->frame + len, CRC_LEN) ? len : 0;
    }
    if (is_escaped && byte == ESCAPED_END) byte = END;
    if (is_escaped && byte == ESCAPED_ESCAPE) byte = ESCAPE;
    if (line->len < sizeof line->frame) line->frame[line->len] = byte;
    /* It stops one past the end, which marks a frame that is too long. */
    if (line->len <= sizeof line->frame) line->len++;
    return 0;
}

int motemq_serial_receive(void *serial, uint8_t *room, size_t size) {
    motemq_serial *line = serial;
    for (int count = 0; count < BYTES_PER_RECEIVE; count++) {
        int byte = line->read_byte(line->context);
        if (byte < 0) break;
        size_t len = push(line, (uint8_t)byte);
        if (len == 0 || len > size) continue;
        memcpy(room, line->frame, len);
        return (int)len;
    }
    return 0;
}
