/* The frames and datagram headers of docs/protocol.md. */
#ifndef MOTEMQ_WIRE_H
#define MOTEMQ_WIRE_H

#include "fields.h"

enum {
    MMQ_VERSION = 1,
    MMQ_TOKEN = 8,
    MMQ_MAX_DATAGRAM = 1200,
    MMQ_MAX_DATAGRAM_FRAME = 1142,
    /* Its length then takes at most two bytes. */
    MMQ_MAX_STREAM_FRAME = 16383,
    /* The most that a Publish adds to its topic and payload. */
    MMQ_PUBLISH_OVERHEAD = 32,
    MMQ_PUBLISH_WINDOW = 4096,
    MMQ_LONGEST_ACK = 12,
    /* The capability for Read. */
    MMQ_PIECES = 2
};

/* Frames from the client. */
enum {
    MMQ_PADDING = 0,
    MMQ_HELLO = 1,
    MMQ_GOODBYE = 2,
    MMQ_PING = 3,
    MMQ_PUBLISH = 4,
    MMQ_SUBSCRIBE = 7,
    MMQ_ACK = 9,
    MMQ_NACK = 10,
    MMQ_SLEEP = 15,
    MMQ_READ = 16
};

/* Frames from the broker. Pong and Done need no action. */
enum {
    MMQ_WELCOME = 1,
    MMQ_CLOSE = 2,
    MMQ_CONFIRM = 4,
    MMQ_REFUSE = 6,
    MMQ_DELIVER = 7,
    MMQ_ASLEEP = 8,
    MMQ_PIECE = 9
};

/* Datagrams. */
enum {
    MMQ_KNOCK,
    MMQ_INVITE,
    MMQ_DATA,
    MMQ_RESET,
    MMQ_CHALLENGE,
    MMQ_RESPONSE,
    MMQ_OFFER,
    MMQ_ACCEPT,
    MMQ_DENY,
    MMQ_SEALED
};

typedef struct {
    const motemq_config *config;
    const uint8_t *epoch;
    uint16_t max_frame, window, keep_alive_s;
    uint8_t capabilities;
} mmq_hello;

/* Each of these writes a whole frame and returns true, or leaves `out` as long as it was. */
bool mmq_put_hello(mmq_writer *out, const mmq_hello *hello);
/* With `has_options`, the payload starts with the frame's options and their length. */
bool mmq_put_publish(mmq_writer *out, const motemq_message *message, uint64_t number,
                     uint16_t behind, bool has_options);
bool mmq_put_subscribe(mmq_writer *out, const motemq_subscription *subscription, uint8_t number);
bool mmq_put_ack(mmq_writer *out, uint8_t type, uint64_t tag);
bool mmq_put_sleep(mmq_writer *out, uint8_t round, uint32_t seconds);
bool mmq_put_empty(mmq_writer *out, uint8_t type);

/* For frames that are written elsewhere. The second takes what the first returned. */
size_t mmq_begin_frame(mmq_writer *out, uint8_t type);
bool mmq_end_frame(mmq_writer *out, size_t at);

typedef struct mmq_frame {
    /* The fields that only the optional parts read. */
    mmq_reader rest;
    uint8_t type, code, round, capabilities;
    /* The delivery was the answer to a request, and needs only its ack. */
    bool is_taken;
    uint16_t keep_alive_s;
    /* A request's number, or a delivery's tag. */
    uint64_t number;
    uint64_t time_ms;
    const char *reason;
    motemq_message message;
} mmq_frame;

/* Ends the frame's texts with zero bytes in place, so it may overwrite the byte after `body`. */
bool mmq_parse_frame(const mmq_reader *body, mmq_frame *frame);

/* These two are in transfer.c. */
typedef struct {
    uint64_t number;
    uint32_t offset, total;
    mmq_reader hash, payload;
} mmq_piece;

bool mmq_put_read(mmq_writer *out, uint64_t number, const char *topic, uint32_t offset,
                  uint16_t len);
bool mmq_parse_piece(mmq_reader rest, mmq_piece *piece);

/* The fields of a Data or a Sealed, after its link. A link is replaced before they outgrow 32
 * bits. */
typedef struct {
    uint32_t packet, ack, first;
    bool gap, is_ordered;
} mmq_data;

void mmq_put_datagram(mmq_writer *out, uint8_t type, const uint8_t *token);
void mmq_put_data(mmq_writer *out, const mmq_data *data);
void mmq_take_data(mmq_reader *in, mmq_data *data);

#endif
