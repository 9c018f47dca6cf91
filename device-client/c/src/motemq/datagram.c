/* The link over UDP. It is the protocol's small client: `sending` is its whole window, and it
 * resends only when its timer runs out.
 *
 * `sending` starts with the frame at position `acked`. The frame at `sending_cursor` goes out next,
 * and has the position `next`.
 */
#include "internal.h"

#include <string.h>

static bool is_encrypted(const motemq_client *client) { return client->config->access_key; }

static void begin(motemq_client *client, mmq_writer *out, uint8_t type) {
    *out = (mmq_writer){client->inbox, 0, MMQ_MAX_DATAGRAM - MMQ_TAG, false};
    mmq_put_datagram(out, type, client->link);
}

/* A failure is a lost datagram, as could happen anywhere on the way. */
static void transmit(const motemq_client *client, size_t len) {
    (void)client->config->send(client->config->context, client->inbox, len);
}

/* Returns the length of the header. */
static size_t begin_data(motemq_client *client, mmq_writer *out, bool is_ordered) {
    mmq_data data = {client->packet + 1, client->taken, client->next, client->has_gap, is_ordered};
    begin(client, out, is_encrypted(client) ? MMQ_SEALED : MMQ_DATA);
    mmq_put_data(out, &data);
    return out->len;
}

static void finish_data(motemq_client *client, size_t header, size_t len) {
    client->packet++;
    client->owes_ack = client->has_gap = false;
    if (is_encrypted(client)) {
        const struct motemq_encryption *encryption = client->config->encryption;
        if (!encryption->seal(client->keys, client->packet, client->inbox, header, len - header)) {
            return;
        }
        len += MMQ_TAG;
    }
    transmit(client, len);
}

static void send_ack(motemq_client *client) {
    mmq_writer out;
    size_t len = begin_data(client, &out, false);
    finish_data(client, len, len);
}

/* The length of the frame at `offset` in `sending`. */
static size_t frame_len(const motemq_client *client, size_t offset) {
    mmq_reader frames = {client->sending + offset, client->sending_len - offset, false};
    mmq_take_bytes(&frames);
    return client->sending_len - offset - frames.len;
}

static void send_ordered(motemq_client *client) {
    mmq_writer out;
    size_t header = begin_data(client, &out, true);
    while (client->sending_cursor < client->sending_len) {
        size_t len = frame_len(client, client->sending_cursor);
        mmq_put(&out, client->sending + client->sending_cursor, len);
        if (out.failed) break;
        client->sending_cursor += len;
        client->next++;
    }
    finish_data(client, header, out.len);
}

static void send_loose(motemq_client *client) {
    for (;;) {
        mmq_writer out;
        size_t header = begin_data(client, &out, false);
        mmq_outbox_write(client, &out, 0, 0);
        if (out.len == header) return;
        finish_data(client, header, out.len);
    }
}

static void send_handshake(motemq_client *client) {
    if (client->phase == MMQ_DOWN) {
        /* Until the Invite comes, `link` holds the nonce. */
        for (size_t i = 0; i < MMQ_TOKEN; i++) client->link[i] = mmq_random(client);
        client->phase = MMQ_KNOCKING;
        client->resend_tries = 0;
    }
    mmq_writer out;
    begin(client, &out, client->phase == MMQ_KNOCKING ? MMQ_KNOCK : MMQ_OFFER);
    if (client->phase == MMQ_OFFERING) {
        mmq_put(&out, client->sending, MMQ_HANDSHAKE);
        mmq_put(&out, client->config->access_key, strlen(client->config->access_key));
    }
    transmit(client, out.len);
    mmq_back_off(client, &client->resend_tries);
}

void mmq_datagram_transmit(motemq_client *client) {
    /* Long before a counter wraps around, which would repeat a nonce. */
    bool is_worn_out = (client->packet | client->highest | client->taken | client->next) >> 31;
    if (is_worn_out && client->phase >= MMQ_GREETING) mmq_lose(client, MOTEMQ_OK, NULL);
    bool is_due = client->timers[MMQ_RETRY] == 0;
    if (client->phase < MMQ_GREETING) {
        if (is_due) send_handshake(client);
        return;
    }
    if (is_due) {
        client->timers[MMQ_RETRY] = MMQ_NEVER;
        client->next = client->acked;
        client->sending_cursor = 0;
        client->owes_ack = true;
    }
    if (client->phase == MMQ_ONLINE && !client->said_goodbye) send_loose(client);
    mmq_fill(client);
    while (client->sending_cursor < client->sending_len) send_ordered(client);
    /* The next wake's first datagram acknowledges an Asleep. */
    if (client->owes_ack && client->sleep != MMQ_GRANTED) send_ack(client);

    /* The broker resends nothing unasked to a client that may be asleep. */
    if (client->sending_len == 0 && client->sleep != MMQ_DECLARED) {
        client->timers[MMQ_RETRY] = MMQ_NEVER;
    } else {
        if (client->timers[MMQ_RETRY] == MMQ_NEVER) mmq_back_off(client, &client->resend_tries);
        mmq_expect_answer(client);
    }
}

static void open_link(motemq_client *client) {
    client->packet = client->highest = client->taken = 0;
    client->acked = client->next = 0;
    client->seen = 1;
    client->resend_tries = 0;
    client->owes_ack = client->has_gap = false;
    mmq_greet(client);
}

static void handle_invite(motemq_client *client, const uint8_t *link) {
    memcpy(client->link, link, MMQ_TOKEN);
    /* The link is random, which gives a board with no source of randomness a new epoch. */
    if (mmq_load(client->epoch, MMQ_TOKEN) == 0) {
        mmq_store(client->epoch, MMQ_TOKEN, client->config->seed ^ mmq_load(link, MMQ_TOKEN));
    }
    if (!is_encrypted(client)) {
        open_link(client);
    } else if (client->config->encryption->offer(client)) {
        client->phase = MMQ_OFFERING;
        client->resend_tries = 0;
        client->timers[MMQ_RETRY] = 0;
        mmq_expect_answer(client);
    } else {
        mmq_lose(client, MOTEMQ_UNSUPPORTED, "PSA Crypto failed");
    }
}

/* `seen` has a bit for each of the 32 packets up to `highest`. Older ones count as duplicates. */
static bool is_new(motemq_client *client, uint32_t packet) {
    if (packet > client->highest) {
        uint32_t ahead = packet - client->highest;
        client->seen = ahead < 32 ? client->seen << ahead : 0;
        client->highest = packet;
    }
    uint32_t behind = client->highest - packet;
    uint32_t bit = behind < 32 ? UINT32_C(1) << behind : 0;
    bool was_unseen = bit & ~client->seen;
    client->seen |= bit;
    return was_unseen;
}

static void handle_ack(motemq_client *client, uint32_t ack) {
    for (; client->acked < ack; client->acked++) {
        size_t len = frame_len(client, 0);
        mmq_consume(client, len);
        /* A poll never ends with the cursor rewound, so it is past every frame that was sent. */
        client->sending_cursor -= len;
        client->resend_tries = 0;
        client->timers[MMQ_RETRY] = MMQ_NEVER;
    }
}

static void handle_data(motemq_client *client, mmq_reader *in) {
    mmq_data data;
    mmq_take_data(in, &data);
    if (in->failed || data.ack > client->next) return;
    if (is_encrypted(client)) {
        if (in->len < MMQ_TAG) return;
        in->len -= MMQ_TAG;
        size_t header = (size_t)(in->at - client->inbox);
        const uint8_t *key = client->keys + MMQ_KEY;
        if (!client->config->encryption->open(key, data.packet, client->inbox, header, in->len)) {
            return;
        }
    }
    if (!is_new(client, data.packet)) return;
    handle_ack(client, data.ack);
    client->owes_ack |= data.is_ordered;
    client->has_gap |= data.first > client->taken;
    while (in->len > 0 && client->phase != MMQ_DOWN) {
        mmq_reader body = mmq_take_bytes(in);
        if (in->failed) break;
        if (data.is_ordered && data.first++ != client->taken) continue;
        client->taken += data.is_ordered;
        mmq_handle_frame(client, &body);
    }
    mmq_hear(client);
    if (client->phase == MMQ_DOWN) {
        /* Or the broker would keep resending its Close. */
        send_ack(client);
    } else if (client->said_goodbye && client->sending_len == 0) {
        mmq_lose(client, MOTEMQ_OK, NULL);
    }
}

static void handle_datagram(motemq_client *client, mmq_reader *in) {
    uint8_t version = mmq_take_byte(in);
    uint8_t type = mmq_take_byte(in);
    const uint8_t *token = mmq_take(in, MMQ_TOKEN);
    if (in->failed || version != MMQ_VERSION || memcmp(token, client->link, MMQ_TOKEN) != 0) return;

    if (client->phase == MMQ_KNOCKING) {
        if (type == MMQ_INVITE && in->len >= MMQ_TOKEN) handle_invite(client, in->at);
    } else if (type == MMQ_RESET) {
        mmq_lose(client, MOTEMQ_OK, NULL);
    } else if (client->phase == MMQ_OFFERING) {
        if (type == MMQ_ACCEPT && in->len == MMQ_HANDSHAKE) {
            if (client->config->encryption->accept(client, in->at)) open_link(client);
        } else if (type == MMQ_DENY && in->len > 0) {
            /* Anyone on the path can forge this, so no code is final. */
            in->at[in->len] = 0;
            mmq_lose(client, in->at[0], (const char *)in->at + 1);
        }
    } else if (type == MMQ_CHALLENGE && in->len >= MMQ_TOKEN) {
        /* A Response has the same fields. */
        client->inbox[1] = MMQ_RESPONSE;
        transmit(client, 2 + 2 * MMQ_TOKEN);
    } else if (type == (is_encrypted(client) ? MMQ_SEALED : MMQ_DATA)) {
        handle_data(client, in);
    }
}

bool mmq_datagram_receive(motemq_client *client) {
    int len = client->config->receive(client->config->context, client->inbox, MMQ_MAX_DATAGRAM);
    if (len <= 0) return false;
    mmq_reader in = {client->inbox, (size_t)len, false};
    if (len <= MMQ_MAX_DATAGRAM && client->phase != MMQ_DOWN) handle_datagram(client, &in);
    return true;
}
