/* The messages that wait to be sent or confirmed, oldest first. */
#include "record.h"

#include <string.h>

/* Below this age, the broker's own clock dates a reading better, and 8 bytes are saved. */
enum { LATE_MS = 1000 };
enum { HOLD_MS = 5000 };

static uint8_t *find_flag(const motemq_client *client, uint8_t flag) {
    for (uint8_t *record = client->outbox; record < end_of(client); record += length_of(record)) {
        if (record[FLAGS] & flag) return record;
    }
    return NULL;
}

void mmq_outbox_remove(motemq_client *client, uint8_t *record) {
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
    mmq_outbox_remove(client, record);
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
    mmq_store(record, 2, len);
    record[FLAGS] =
        (uint8_t)(message->qos | (message->retain ? RETAIN : 0) | (is_dated ? DATED : 0));
    mmq_store(record + TIME, TIME_LEN, is_dated ? message->taken_at_ms : client->now);
    mmq_writer out = {record, TOPIC, len, false};
    mmq_put(&out, message->topic, topic_size);
    mmq_put(&out, message->payload, message->payload_len);
    return MOTEMQ_OK;
}

void mmq_outbox_restore(motemq_client *client, mmq_reader *state) {
    mmq_reader saved = mmq_take_bytes(state);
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

/* How far the next number is above the record's. */
static uint32_t distance_of(const motemq_client *client, const uint8_t *record) {
    return record[FLAGS] & NUMBERED ? age_of(client, record) + UINT32_C(1) : 0;
}

bool mmq_outbox_write(motemq_client *client, mmq_writer *out, uint8_t min_qos, uint8_t max_qos) {
    uint32_t oldest = 0;
    for (uint8_t *record = client->outbox; record < end_of(client); record += length_of(record)) {
        uint32_t distance = distance_of(client, record);
        if (distance > oldest) oldest = distance;
    }
    bool wrote_all = true;
    for (uint8_t *record = client->outbox; record < end_of(client);) {
        uint8_t flags = record[FLAGS], qos = flags & QOS_1;
        if (!(flags & (SENT | HELD)) && qos >= min_qos && qos <= max_qos) {
            uint32_t distance = distance_of(client, record), behind = oldest - distance;
            uint64_t number = client->last_number + 1 - distance;
            motemq_message message;
            read_message(client, record, &message);
            if (behind >= MMQ_PUBLISH_WINDOW) {
                /* The oldest number may belong to a later record, which must still be sent. */
                wrote_all = false;
            } else if (!mmq_put_publish(out, &message, number, (uint16_t)behind,
                                        flags & HAS_OPTIONS)) {
                return false;
            } else if (qos == 0) {
                mmq_outbox_remove(client, record);
                continue;
            } else {
                if (distance == 0) {
                    client->last_number = number;
                    oldest++;
                }
                mmq_store(record + NUMBER, 2, number);
                record[FLAGS] |= NUMBERED | SENT;
            }
        }
        record += length_of(record);
    }
    return wrote_all;
}

void mmq_outbox_answer(motemq_client *client, const mmq_frame *frame) {
    bool accepted = frame->type == MMQ_CONFIRM;
    motemq_code code = frame->code;
    for (uint8_t *record = client->outbox; record < end_of(client); record += length_of(record)) {
        if (!is_answered_by(client, record, frame)) continue;
        if (accepted || code == MOTEMQ_TOO_LARGE || code == MOTEMQ_INVALID_NAME) {
            client->rejected += !accepted;
            mmq_outbox_remove(client, record);
            return;
        }
        /* The broker forgets a refused number, and keeping it would hold back the later ones. */
        record[FLAGS] &= QOS_1 | RETAIN | DATED | HAS_OPTIONS;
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
