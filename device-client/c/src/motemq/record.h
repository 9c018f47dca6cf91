/* A message in the outbox:
 *
 *   | length: 2 | flags: 1 | number: 2 | time: 6 | topic | 0 | payload |
 *
 * Saved states hold these records, so the layout is fixed. A message gets its request number when
 * it is first sent, and only the low bytes are stored, since numbers in use are close together.
 */
#ifndef MOTEMQ_RECORD_H
#define MOTEMQ_RECORD_H

#include "internal.h"

enum { FLAGS = 2, NUMBER = 3, TIME = 5, TIME_LEN = 6, TOPIC = 11 };

enum {
    QOS_1 = 1,
    RETAIN = 2,
    /* The time is the application's `taken_at_ms`, and not the client's `now`. */
    DATED = 4,
    NUMBERED = 8,
    /* Sent on this connection, and not yet answered. */
    SENT = 16,
    /* Refused, and waiting for another try. */
    HELD = 32,
    /* Refused with `not-allowed`. It gives way first, or it could fill the outbox for good. */
    FORBIDDEN = 64,
    /* A request or a reply. The payload starts with the options and their length, as in a frame. */
    HAS_OPTIONS = 128
};

static inline size_t length_of(const uint8_t *record) { return (size_t)mmq_load(record, 2); }

static inline uint8_t *end_of(const motemq_client *client) {
    return client->outbox + client->outbox_len;
}

/* How far its number is below `last_number`. That takes less code to work with than 64 bits. */
static inline uint16_t age_of(const motemq_client *client, const uint8_t *record) {
    return (uint16_t)(client->last_number - mmq_load(record + NUMBER, 2));
}

static inline bool is_answered_by(const motemq_client *client, const uint8_t *record,
                                  const mmq_frame *frame) {
    return record[FLAGS] & SENT && age_of(client, record) == client->last_number - frame->number;
}

void mmq_outbox_remove(motemq_client *client, uint8_t *record);

#endif
