/* Asking, and waiting for the answer.
 *
 * A request waits in the outbox, and over UDP also in `sending`, so either copy may go out late.
 * Both get the time that is left before anything is sent, and are withdrawn when the request ends.
 * They are found by how their options start:
 *
 *   | CORRELATION | 8 | correlation: 8 | TTL | 5 | a varint, padded so that it can be changed: 5 |
 */
#include "record.h"

#include <string.h>

enum { MARK_LEN = 2 + MMQ_TOKEN + 2, TTL_LEN = 5 };

static void put_mark(const motemq_client *client, mmq_writer *out) {
    mmq_put_byte(out, MMQ_CORRELATION);
    mmq_put_bytes(out, client->correlation, MMQ_TOKEN);
    mmq_put_byte(out, MMQ_TTL);
    mmq_put_byte(out, TTL_LEN);
}

/* Returns where the request's TTL is in these bytes, or NULL. */
static uint8_t *find_ttl(const motemq_client *client, uint8_t *bytes, size_t len) {
    uint8_t mark[MARK_LEN];
    mmq_writer out = {mark, 0, sizeof mark, false};
    put_mark(client, &out);
    for (; len >= MARK_LEN + TTL_LEN; bytes++, len--) {
        if (memcmp(bytes, mark, MARK_LEN) == 0) return bytes + MARK_LEN;
    }
    return NULL;
}

static void set_ttl(uint8_t *at, uint32_t ms) {
    for (int i = 0; i < TTL_LEN - 1; i++, ms >>= 7) at[i] = (uint8_t)(ms | 0x80);
    at[TTL_LEN - 1] = (uint8_t)ms;
}

static void update_ttl(const motemq_client *client, uint8_t *bytes, size_t len) {
    uint8_t *ttl = find_ttl(client, bytes, len);
    if (ttl) set_ttl(ttl, client->timers[MMQ_DEADLINE]);
}

/* NULL once the request is confirmed, or if it gave way. */
static uint8_t *find_record(const motemq_client *client) {
    for (uint8_t *record = client->outbox; record < end_of(client); record += length_of(record)) {
        if (record[FLAGS] & HAS_OPTIONS && find_ttl(client, record, length_of(record))) {
            return record;
        }
    }
    return NULL;
}

/* Returns whether the record awaited its Confirm. */
static bool remove_record(motemq_client *client) {
    uint8_t *record = find_record(client);
    if (!record) return false;
    bool is_sent = record[FLAGS] & SENT;
    if (is_sent) client->withdrawn = client->last_number - age_of(client, record);
    mmq_outbox_remove(client, record);
    return is_sent;
}

static void withdraw(motemq_client *client) {
    bool is_unconfirmed = remove_record(client);
    if (client->config->open_stream) {
        /* A stream may have taken half of the frame, and then only its end can stop the rest. */
        bool is_unsent = find_ttl(client, client->sending, client->sending_len);
        if (is_unsent || (is_unconfirmed && client->sending_len > 0)) {
            mmq_lose(client, MOTEMQ_OK, NULL);
        }
        return;
    }
    mmq_reader frames = {client->sending, client->sending_len, false};
    while (frames.len > 0 && !frames.failed) {
        mmq_reader body = mmq_take_bytes(&frames);
        if (find_ttl(client, body.at, body.len)) body.at[0] = MMQ_PADDING;
    }
}

static void finish(motemq_client *client, motemq_code code, const motemq_message *answer) {
    motemq_on_answer *on_answer = client->on_answer;
    client->on_answer = NULL;
    client->timers[MMQ_DEADLINE] = MMQ_NEVER;
    on_answer(client->config->context, code, answer);
}

static uint32_t hash_topic(const char *topic) {
    return mmq_hash(1, (const uint8_t *)topic, strlen(topic));
}

/* It must differ from those of earlier requests, whose answers may still wait in a session. */
static void choose_correlation(motemq_client *client) {
    uint64_t unique = mmq_load(client->epoch, MMQ_TOKEN) + client->last_number;
    mmq_store(client->correlation, MMQ_TOKEN, unique);
}

/* Over UDP, a request that was made before the first connection had no epoch to choose from. */
static void handle_welcome(motemq_client *client) {
    uint8_t *record = find_record(client);
    if (!record || record[FLAGS] & NUMBERED) return;
    mmq_writer out = {find_ttl(client, record, length_of(record)) - MARK_LEN, 0, MARK_LEN, false};
    choose_correlation(client);
    put_mark(client, &out);
}

static void handle_delivery(motemq_client *client, mmq_frame *frame) {
    mmq_reader correlation = mmq_find_option(&frame->message, MMQ_CORRELATION);
    if (correlation.len != MMQ_TOKEN) return;
    if (memcmp(correlation.at, client->correlation, MMQ_TOKEN) != 0) return;
    /* The request itself has that correlation too, and this client may subscribe to its topic. */
    if (hash_topic(frame->message.topic) != client->response_hash) return;
    /* An answer can overtake the Confirm. */
    remove_record(client);
    frame->is_taken = true;
    finish(client, MOTEMQ_OK, &frame->message);
}

static void handle_receipt(motemq_client *client, mmq_frame *frame) {
    uint8_t *record = find_record(client);
    if (!record || !is_answered_by(client, record, frame)) return;
    mmq_outbox_remove(client, record);
    if (frame->type == MMQ_REFUSE) {
        finish(client, frame->code ? frame->code : MOTEMQ_PROTOCOL, NULL);
        return;
    }
    frame->type = MMQ_PADDING;
    mmq_take_varint(&frame->rest); /* id */
    if (!mmq_take_bool(&frame->rest)) finish(client, MOTEMQ_NOT_FOUND, NULL);
}

static void handle_time(motemq_client *client) {
    mmq_tick(client);
    bool is_stopped = client->goal <= MMQ_STOPPED;
    if (is_stopped || client->timers[MMQ_DEADLINE] == 0) {
        withdraw(client);
        finish(client, is_stopped ? MOTEMQ_SHUTTING_DOWN : MOTEMQ_TIMED_OUT, NULL);
        return;
    }
    uint8_t *record = find_record(client);
    if (record) update_ttl(client, record, length_of(record));
    update_ttl(client, client->sending, client->sending_len);
}

static void run(motemq_client *client, mmq_frame *frame) {
    /* The outbox would take this for a message that gave way, and count one loss less. */
    if (frame && frame->type == MMQ_CONFIRM && frame->number == client->withdrawn) {
        frame->type = MMQ_PADDING;
    }
    if (!client->on_answer) return;
    if (!frame) {
        handle_time(client);
    } else if (frame->type == MMQ_WELCOME) {
        handle_welcome(client);
    } else if (frame->type == MMQ_DELIVER) {
        handle_delivery(client, frame);
    } else if (frame->type == MMQ_CONFIRM || frame->type == MMQ_REFUSE) {
        handle_receipt(client, frame);
    }
}

motemq_code motemq_request(motemq_client *client, const motemq_message *message,
                           const char *response_topic, uint32_t timeout_ms,
                           motemq_on_answer *on_answer) {
    if (client->goal <= MMQ_STOPPED) return MOTEMQ_SHUTTING_DOWN;
    if (!on_answer || client->config->subscription_count == 0) return MOTEMQ_UNSUPPORTED;
    if (client->on_answer) return MOTEMQ_OVERLOADED;
    if (!mmq_is_name(response_topic, MMQ_TOPIC)) return MOTEMQ_INVALID_NAME;
    size_t options_len = MARK_LEN + TTL_LEN + mmq_option_size(strlen(response_topic));
    mmq_writer rest;
    motemq_code code = mmq_publish_with_options(client, *message, options_len, &rest);
    if (code) return code;

    choose_correlation(client);
    uint8_t ttl[TTL_LEN];
    set_ttl(ttl, timeout_ms);
    put_mark(client, &rest);
    mmq_put(&rest, ttl, TTL_LEN);
    mmq_put_byte(&rest, MMQ_RESPONSE_TOPIC);
    mmq_put_text(&rest, response_topic);
    mmq_put(&rest, message->payload, message->payload_len);
    client->timers[MMQ_DEADLINE] = timeout_ms < MMQ_NEVER ? timeout_ms : MMQ_NEVER - 1;
    client->response_hash = hash_topic(response_topic);
    client->on_answer = on_answer;
    client->parts[MMQ_REQUESTS] = run;
    return MOTEMQ_OK;
}
