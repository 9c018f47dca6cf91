/* A connection's frames and timers, whatever carries them. */
#include "internal.h"

#include <string.h>

/* The protocol's timeouts for a small client: 250 ms, doubling up to 8 s. */
enum { FIRST_RETRY_MS = 250, MAX_DOUBLINGS = 5 };
enum { ANSWER_MS = 15000 };

void mmq_tick(motemq_client *client) {
    uint32_t ticks = client->config->now_ms(client->config->context);
    uint32_t passed = ticks - client->ticks;
    client->ticks = ticks;
    client->now += passed;
    for (uint32_t *timer = client->timers; timer < client->timers + MMQ_TIMERS; timer++) {
        if (*timer != MMQ_NEVER) *timer = *timer > passed ? *timer - passed : 0;
    }
}

/* Good for jitter and for telling knocks apart. No key comes from here. */
uint8_t mmq_random(motemq_client *client) {
    client->random = client->random * UINT32_C(1664525) + UINT32_C(1013904223) + client->ticks;
    return (uint8_t)(client->random >> 24);
}

void mmq_back_off(motemq_client *client, uint8_t *tries) {
    uint32_t wait = (uint32_t)FIRST_RETRY_MS << *tries;
    if (*tries < MAX_DOUBLINGS) ++*tries;
    /* Up to a quarter less, so that devices do not all return to a restarted broker at once. */
    client->timers[MMQ_RETRY] = wait - (wait * mmq_random(client) >> 10);
}

void mmq_expect_answer(motemq_client *client) {
    if (client->timers[MMQ_GIVE_UP] == MMQ_NEVER) client->timers[MMQ_GIVE_UP] = ANSWER_MS;
}

static void restart_keep_alive(motemq_client *client, int timer) {
    client->timers[timer] = client->keep_alive_s * UINT32_C(1000);
}

void mmq_hear(motemq_client *client) {
    /* Until the Welcome, the peer may be no broker at all. */
    if (client->phase != MMQ_ONLINE) return;
    restart_keep_alive(client, MMQ_NOTHING_HEARD);
    client->timers[MMQ_GIVE_UP] = MMQ_NEVER;
}

bool mmq_write_hello(const motemq_client *client, mmq_writer *out) {
    const motemq_config *config = client->config;
    mmq_hello hello = {config,
                       client->epoch,
                       client->max_frame,
                       config->on_message ? MMQ_WINDOW : 0,
                       client->keep_alive_s,
                       MMQ_PIECES};
    return mmq_put_hello(out, &hello);
}

void mmq_greet(motemq_client *client) {
    /* No ack needs its room yet, and motemq_init has seen that the Hello fits. */
    mmq_writer out = {client->sending, client->sending_len,
                      (size_t)client->max_frame + MMQ_ACK_ROOM, false};
    mmq_write_hello(client, &out);
    client->sending_len = out.len;
    client->phase = MMQ_GREETING;
    client->subscribed = 0;
    client->timers[MMQ_RETRY] = MMQ_NEVER;
    mmq_expect_answer(client);
}

static void report(const motemq_client *client, motemq_code code, const char *reason) {
    const motemq_config *config = client->config;
    if (reason && config->on_error) config->on_error(config->context, code, reason);
}

void mmq_lose(motemq_client *client, motemq_code code, const char *reason) {
    const motemq_config *config = client->config;
    if (config->close_stream && client->phase != MMQ_DOWN) config->close_stream(config->context);
    if (client->said_goodbye && client->goal == MMQ_TO_CLOSE) client->goal = MMQ_STOPPED;
    client->phase = MMQ_DOWN;
    client->sleep = MMQ_AWAKE;
    client->said_goodbye = client->owes_ping = false;
    client->inbox_len = client->sending_len = client->sending_cursor = 0;
    client->timers[MMQ_GIVE_UP] = MMQ_NEVER;
    mmq_outbox_release(client, true);
    mmq_back_off(client, &client->connect_tries);
    report(client, code, reason);
}

static void set_time(motemq_client *client, uint64_t time_ms) {
    if (time_ms) client->wall_offset = time_ms - client->now;
}

void mmq_commit(motemq_client *client, const mmq_writer *out) {
    if (out->len == client->sending_len) return;
    if (client->sleep >= MMQ_GRANTED) restart_keep_alive(client, MMQ_NOTHING_HEARD);
    client->sleep = MMQ_AWAKE;
    restart_keep_alive(client, MMQ_NOTHING_SENT);
    client->sending_len = out->len;
}

static void handle_delivery(motemq_client *client, const mmq_frame *frame) {
    const motemq_config *config = client->config;
    /* After a Goodbye no ack would count, so the message is left for the next connection. */
    if (!config->on_message || client->said_goodbye) return;
    bool is_done = frame->is_taken || config->on_message(config->context, &frame->message);
    if (!frame->message.qos) return;
    mmq_writer out = {client->sending, client->sending_len,
                      (size_t)client->max_frame + MMQ_ACK_ROOM, false};
    if (mmq_put_ack(&out, is_done ? MMQ_ACK : MMQ_NACK, frame->number)) {
        mmq_commit(client, &out);
    } else {
        mmq_lose(client, MOTEMQ_PROTOCOL, "too many deliveries");
    }
}

static void act_on(motemq_client *client, const mmq_frame *frame) {
    uint8_t type = frame->type;
    if (type == MMQ_CLOSE) {
        bool is_final = frame->code >= MOTEMQ_UNSUPPORTED && frame->code <= MOTEMQ_INVALID_NAME;
        if (is_final) client->goal = MMQ_STOPPED;
        mmq_lose(client, frame->code, frame->reason);
    } else if (client->phase == MMQ_GREETING) {
        if (type != MMQ_WELCOME) return;
        client->phase = MMQ_ONLINE;
        client->connect_tries = 0;
        client->capabilities = frame->capabilities;
        if (frame->keep_alive_s) client->keep_alive_s = frame->keep_alive_s;
        restart_keep_alive(client, MMQ_NOTHING_SENT);
        set_time(client, frame->time_ms);
    } else if (type == MMQ_CONFIRM || type == MMQ_REFUSE) {
        mmq_outbox_answer(client, frame);
        report(client, frame->code, frame->reason);
    } else if (type == MMQ_DELIVER) {
        handle_delivery(client, frame);
    } else if (type == MMQ_ASLEEP && client->sleep == MMQ_DECLARED &&
               frame->round == client->round) {
        client->sleep = MMQ_GRANTED;
        set_time(client, frame->time_ms);
    }
}

void mmq_run_parts(motemq_client *client, mmq_frame *frame) {
    for (int part = 0; part < MMQ_PARTS; part++) {
        if (client->parts[part]) client->parts[part](client, frame);
    }
}

void mmq_handle_frame(motemq_client *client, const mmq_reader *body) {
    /* Parsing ends texts with a zero, which may land on the next frame's length. */
    uint8_t *end = body->at + body->len, after = *end;
    mmq_frame frame;
    if (mmq_parse_frame(body, &frame)) {
        mmq_run_parts(client, &frame);
        act_on(client, &frame);
    } else {
        mmq_lose(client, MOTEMQ_MALFORMED, "a bad frame");
    }
    *end = after;
}

uint32_t mmq_until_ping(const motemq_client *client) {
    bool is_waiting = client->timers[MMQ_GIVE_UP] != MMQ_NEVER;
    if (client->phase != MMQ_ONLINE || client->sleep >= MMQ_GRANTED || is_waiting) return MMQ_NEVER;
    uint32_t sent = client->timers[MMQ_NOTHING_SENT], heard = client->timers[MMQ_NOTHING_HEARD];
    return sent < heard ? sent : heard;
}

/* Returns whether nothing is left to write. */
static bool write_requests(motemq_client *client, mmq_writer *out) {
    const motemq_config *config = client->config;
    if (client->owes_ping && !mmq_put_empty(out, MMQ_PING)) return false;
    client->owes_ping = false;
    while (client->subscribed < config->subscription_count) {
        uint8_t index = client->subscribed;
        if (!mmq_put_subscribe(out, &config->subscriptions[index], index + 1)) return false;
        client->subscribed++;
    }
    /* Publishes wait for the Welcome, whose time dates the late ones. */
    if (client->phase != MMQ_ONLINE) return false;
    /* Over UDP, QoS 0 travels in datagrams of its own. */
    return mmq_outbox_write(client, out, config->open_stream ? 0 : 1, 1);
}

void mmq_fill(motemq_client *client) {
    if (mmq_until_ping(client) == 0) {
        client->owes_ping = true;
        mmq_expect_answer(client);
    }
    if (client->said_goodbye || client->sending_len > client->max_frame) return;
    mmq_writer out = {client->sending, client->sending_len, client->max_frame, false};
    bool is_idle = write_requests(client, &out);
    mmq_commit(client, &out);
    if (!is_idle) return;

    bool is_declared = client->sleep == MMQ_DECLARED || client->sleep == MMQ_GRANTED;
    if (client->goal == MMQ_TO_SLEEP) {
        if (is_declared || !mmq_put_sleep(&out, client->round + 1, client->sleep_s)) return;
        mmq_commit(client, &out);
        client->round++;
        client->sleep = MMQ_DECLARED;
    } else if (client->goal == MMQ_TO_CLOSE) {
        if (mmq_outbox_awaits_answer(client) || !mmq_put_empty(&out, MMQ_GOODBYE)) return;
        client->said_goodbye = true;
        mmq_expect_answer(client);
    } else if (client->sleep != MMQ_AWAKE) {
        mmq_put_empty(&out, MMQ_PING);
    }
    mmq_commit(client, &out);
}

void mmq_consume(motemq_client *client, size_t len) {
    client->sending_len -= len;
    memmove(client->sending, client->sending + len, client->sending_len);
}
