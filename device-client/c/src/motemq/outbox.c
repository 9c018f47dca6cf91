/* The messages that wait to be sent or confirmed, oldest first. Each is one record:
 *
 *   | length: 2 | flags: 1 | number: 2 | time: 6 | topic | 0 | payload |
 *
 * Saved states hold these records, so the layout is fixed. A message gets its request number when
 * it is first sent, and only the low bytes are stored, since numbers in use are close together.
 */
#include "internal.h"

#include <string.h>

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
    FORBIDDEN = 64
};

/* Below this age, the broker's own clock dates a reading better, and 8 bytes are saved. */
enum { LATE_MS = 1000 };
enum { HOLD_MS = 5000 };

static size_t length_of(const uint8_t *record) { return (size_t)mmq_load(record, 2); }

static uint8_t *end_of(const motemq_client *client) { return client->outbox + client->outbox_len; }

static uint64_t number_of(const motemq_client *client, const uint8_t *record) {
    return client->last_number - (uint16_t)(client->last_number - mmq_load(record + NUMBER, 2));
}

static uint8_t *find_flag(const motemq_client *client, uint8_t flag) {
    for (uint8_t *record = client->outbox; record < end_of(client); record += length_of(record)) {
        if (record[FLAGS] & flag) return record;
    }
    return NULL;
}

static void remove_record(motemq_client *client, uint8_t *record) {
    size_t len = length_of(record);
    client->outbox_len -= len;
    client->pending--;
    memmove(record, record + len, (size_t)(end_of(client) - record));
}

void mmq_outbox_drop(motemq_client *client) {
    uint8_t *record = find_flag(client, FORBIDDEN);
    if (!record) {
        record = client->outbox;
        while (client->config->drop_newest && record + length_of(record) < end_of(client)) {
            record += length_of(record);
        }
    }
    remove_record(client, record);
    client->dropped++;
}

static bool can_hold(const motemq_client *client, size_t len) {
    return len <= client->outbox_size &&
           len - (TOPIC + 1) <= (size_t)client->max_frame - MMQ_PUBLISH_OVERHEAD;
}

/* Returns room for a new record, or NULL if that is the one to give way. */
static uint8_t *append(motemq_client *client, size_t len) {
    while (len > client->outbox_size - client->outbox_len) {
        if (client->config->drop_newest && !find_flag(client, FORBIDDEN)) {
            client->dropped++;
            return NULL;
        }
        mmq_outbox_drop(client);
    }
    uint8_t *record = end_of(client);
    client->outbox_len += len;
    client->pending++;
    return record;
}

motemq_code mmq_outbox_add(motemq_client *client, const motemq_message *message) {
    size_t topic_size = strlen(message->topic) + 1;
    size_t len = TOPIC + topic_size + message->payload_len;
    /* The first test finds a sum that has wrapped around. */
    if (len < message->payload_len || !can_hold(client, len)) return MOTEMQ_TOO_LARGE;
    uint8_t *record = append(client, len);
    if (!record) return MOTEMQ_QUEUE_FULL;
    bool is_dated = message->taken_at_ms != 0;
    mmq_store(record, len, 2);
    record[FLAGS] =
        (uint8_t)(message->qos | (message->retain ? RETAIN : 0) | (is_dated ? DATED : 0));
    mmq_store(record + TIME, is_dated ? message->taken_at_ms : client->now, TIME_LEN);
    mmq_writer out = {record, TOPIC, len, false};
    mmq_put(&out, message->topic, topic_size);
    mmq_put(&out, message->payload, message->payload_len);
    return MOTEMQ_OK;
}

void mmq_outbox_restore(motemq_client *client, mmq_reader saved) {
    while (saved.len > TOPIC) {
        size_t len = length_of(saved.at);
        const uint8_t *record = mmq_take(&saved, len);
        if (saved.failed || len <= TOPIC || !memchr(record + TOPIC, 0, len - TOPIC)) return;
        if (!can_hold(client, len)) {
            client->rejected++;
            continue;
        }
        uint8_t *room = append(client, len);
        if (room) memcpy(room, record, len);
    }
}

static void read_message(const motemq_client *client, const uint8_t *record,
                         motemq_message *message) {
    message->topic = (const char *)record + TOPIC;
    size_t payload_at = TOPIC + strlen(message->topic) + 1;
    message->payload = record + payload_at;
    message->payload_len = length_of(record) - payload_at;
    message->qos = record[FLAGS] & QOS_1;
    message->retain = record[FLAGS] & RETAIN;
    uint64_t time = mmq_load(record + TIME, TIME_LEN);
    if (!(record[FLAGS] & DATED)) {
        bool can_date = client->wall_offset != 0 && client->now - time >= LATE_MS;
        time = can_date ? time + client->wall_offset : 0;
    }
    /* The mask bounds the option's length, whatever time the broker gave. */
    message->taken_at_ms = time & UINT64_C(0xffffffffffff);
}

static uint64_t oldest_number(const motemq_client *client) {
    uint64_t oldest = client->last_number + 1;
    for (uint8_t *record = client->outbox; record < end_of(client); record += length_of(record)) {
        uint64_t number = number_of(client, record);
        if (record[FLAGS] & NUMBERED && number < oldest) oldest = number;
    }
    return oldest;
}

bool mmq_outbox_write(motemq_client *client, mmq_writer *out, uint8_t min_qos, uint8_t max_qos) {
    uint64_t oldest = oldest_number(client);
    bool wrote_all = true;
    for (uint8_t *record = client->outbox; record < end_of(client);) {
        uint8_t flags = record[FLAGS], qos = flags & QOS_1;
        if (!(flags & (SENT | HELD)) && qos >= min_qos && qos <= max_qos) {
            uint64_t number =
                flags & NUMBERED ? number_of(client, record) : client->last_number + 1;
            motemq_message message;
            read_message(client, record, &message);
            if (number - oldest >= MMQ_PUBLISH_WINDOW) {
                /* The oldest number may belong to a later record, which must still be sent. */
                wrote_all = false;
            } else if (!mmq_put_publish(out, &message, number, (uint16_t)(number - oldest))) {
                return false;
            } else if (qos == 0) {
                remove_record(client, record);
                continue;
            } else {
                if (!(flags & NUMBERED)) client->last_number = number;
                mmq_store(record + NUMBER, number, 2);
                record[FLAGS] |= NUMBERED | SENT;
            }
        }
        record += length_of(record);
    }
    return wrote_all;
}

void mmq_outbox_answer(motemq_client *client, uint64_t number, bool accepted, motemq_code code) {
    for (uint8_t *record = client->outbox; record < end_of(client); record += length_of(record)) {
        if (!(record[FLAGS] & SENT) || number_of(client, record) != number) continue;
        if (accepted || code == MOTEMQ_TOO_LARGE || code == MOTEMQ_INVALID_NAME) {
            client->rejected += !accepted;
            remove_record(client, record);
            return;
        }
        /* The broker forgets a refused number, and keeping it would hold back the later ones. */
        record[FLAGS] &= QOS_1 | RETAIN | DATED;
        record[FLAGS] |= code == MOTEMQ_NOT_ALLOWED ? HELD | FORBIDDEN : HELD;
        if (client->timers[MMQ_RELEASE] == MMQ_NEVER) client->timers[MMQ_RELEASE] = HOLD_MS;
        return;
    }
    /* It gave way while it was on its way, and was not lost after all. */
    if (accepted && client->dropped > 0) client->dropped--;
}

bool mmq_outbox_awaits_answer(const motemq_client *client) { return find_flag(client, SENT); }

void mmq_outbox_release(motemq_client *client, bool rewind) {
    client->timers[MMQ_RELEASE] = MMQ_NEVER;
    for (uint8_t *record = client->outbox; record < end_of(client); record += length_of(record)) {
        record[FLAGS] &= (uint8_t)~(rewind ? HELD | SENT : HELD);
    }
}
