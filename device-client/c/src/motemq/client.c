/* The public calls, apart from saving and restoring. */
#include "internal.h"

#include <string.h>

enum { DEFAULT_MAX_FRAME = 256, MIN_FRAME = 64, DEFAULT_KEEP_ALIVE_S = 30, MAX_KEY_LEN = 255 };
/* A flood must not keep the application from its own work. */
enum { RECEIVES_PER_POLL = 16 };
/* How soon to offer bytes again to a stream that took none. */
enum { BLOCKED_MS = 10 };
/* Well within one turn of a 32-bit clock. */
#define LONGEST_WAIT_MS UINT32_C(86400000)

static bool is_complete(const motemq_config *config) {
    if (!config->now_ms || !config->send || !config->receive || !config->buffer) return false;
    if (config->subscription_count > MMQ_MAX_SUBSCRIPTIONS) return false;
    if (config->subscription_count && !config->on_message) return false;
    if (!config->access_key != !config->secret) return false;
    if (!config->open_stream != !config->close_stream) return false;
    /* Encryption that would go unused is refused, so that nobody believes that it is on. */
    if (config->open_stream) return config->seed && !config->encryption;
    return !config->access_key == !config->encryption;
}

static motemq_code check_message(const motemq_message *message) {
    if (message->qos > 1) return MOTEMQ_UNSUPPORTED;
    return mmq_is_name(message->topic, MMQ_TOPIC) ? MOTEMQ_OK : MOTEMQ_INVALID_NAME;
}

static motemq_code divide_buffer(motemq_client *client) {
    const motemq_config *config = client->config;
    size_t max_frame = client->max_frame;
    size_t limit = config->open_stream ? MMQ_MAX_STREAM_FRAME : MMQ_MAX_DATAGRAM_FRAME;
    if (max_frame < MIN_FRAME || max_frame > limit) return MOTEMQ_UNSUPPORTED;
    /* One more byte, for the zero after a payload. */
    size_t sending_at = (config->open_stream ? max_frame : MMQ_MAX_DATAGRAM) + 1;
    size_t outbox_at = sending_at + max_frame + MMQ_ACK_ROOM;
    if (config->buffer_size < outbox_at) return MOTEMQ_TOO_LARGE;
    client->inbox = config->buffer;
    client->sending = client->inbox + sending_at;
    client->outbox = client->inbox + outbox_at;
    client->outbox_size = config->buffer_size - outbox_at;
    return MOTEMQ_OK;
}

/* Checks what opens every connection, and hashes it, so that a restore can tell if it changed. */
static motemq_code check_setup(motemq_client *client) {
    const motemq_config *config = client->config;
    if ((config->name || config->session) && !mmq_is_name(config->name, MMQ_CLIENT_NAME)) {
        return MOTEMQ_INVALID_NAME;
    }
    motemq_code code = config->will ? check_message(config->will) : MOTEMQ_OK;
    if (code) return code;
    mmq_writer out = {client->sending, 0, client->max_frame, false};
    if (!mmq_write_hello(client, &out)) return MOTEMQ_TOO_LARGE;
    uint32_t hash = mmq_hash(!config->open_stream, out.start, out.len);
    if (config->access_key) {
        size_t len = strlen(config->access_key);
        if (len > MAX_KEY_LEN) return MOTEMQ_TOO_LARGE;
        hash = mmq_hash(hash, (const uint8_t *)config->access_key, len);
    }
    for (size_t i = 0; i < config->subscription_count; i++) {
        const motemq_subscription *subscription = &config->subscriptions[i];
        if (subscription->qos > 1) return MOTEMQ_UNSUPPORTED;
        if (!mmq_is_name(subscription->filter, MMQ_FILTER) ||
            (subscription->group && !mmq_is_name(subscription->group, MMQ_GROUP_NAME))) {
            return MOTEMQ_INVALID_NAME;
        }
        out.len = 0;
        if (!mmq_put_subscribe(&out, subscription, 1)) return MOTEMQ_TOO_LARGE;
        hash = mmq_hash(hash, out.start, out.len);
    }
    client->setup_hash = hash;
    return MOTEMQ_OK;
}

motemq_code motemq_init(motemq_client *client, const motemq_config *config) {
    memset(client, 0, sizeof *client);
    if (!is_complete(config)) return MOTEMQ_UNSUPPORTED;
    client->config = config;
    client->max_frame = config->max_frame ? config->max_frame : DEFAULT_MAX_FRAME;
    client->keep_alive_s = config->keep_alive_s ? config->keep_alive_s : DEFAULT_KEEP_ALIVE_S;
    motemq_code code = divide_buffer(client);
    if (!code) code = check_setup(client);
    if (code) return code;
    if (config->open_stream) mmq_store(client->epoch, MMQ_TOKEN, config->seed);
    client->random = client->setup_hash ^ (uint32_t)config->seed;
    client->ticks = config->now_ms(config->context);
    client->last_number = MMQ_MAX_SUBSCRIPTIONS;
    client->timers[MMQ_GIVE_UP] = client->timers[MMQ_RELEASE] = MMQ_NEVER;
    client->timers[MMQ_DEADLINE] = MMQ_NEVER;
    client->goal = MMQ_TO_RUN;
    return MOTEMQ_OK;
}

static uint32_t sooner(uint32_t a, uint32_t b) { return a < b ? a : b; }

uint32_t motemq_poll(motemq_client *client) {
    uint32_t wait = LONGEST_WAIT_MS;
    if (client->goal == MMQ_ENDED) return wait;
    mmq_tick(client);
    bool is_stream = client->config->open_stream;
    unsigned receives = RECEIVES_PER_POLL;
    while (receives && (is_stream ? mmq_stream_receive(client) : mmq_datagram_receive(client))) {
        receives--;
    }
    if (client->timers[MMQ_GIVE_UP] == 0) mmq_lose(client, MOTEMQ_TIMED_OUT, "no answer");
    mmq_run_parts(client, NULL);
    if (client->goal == MMQ_STOPPED) return wait;

    /* A refused message must not keep a device from sleeping or closing. */
    if (client->goal != MMQ_TO_RUN) client->timers[MMQ_RELEASE] = MMQ_NEVER;
    if (client->timers[MMQ_RELEASE] == 0) mmq_outbox_release(client, false);
    if (is_stream) {
        mmq_stream_transmit(client);
        if (client->sending_len > 0) wait = BLOCKED_MS;
    } else {
        mmq_datagram_transmit(client);
    }
    if (receives == 0) return 0;
    for (int timer = MMQ_RETRY; timer <= MMQ_DEADLINE; timer++) {
        wait = sooner(wait, client->timers[timer]);
    }
    return sooner(wait, mmq_until_ping(client));
}

static void outdate_sleep(motemq_client *client) {
    if (client->sleep != MMQ_AWAKE) client->sleep = MMQ_OUTDATED;
}

motemq_code motemq_publish(motemq_client *client, const motemq_message *message) {
    if (client->goal == MMQ_ENDED) return MOTEMQ_SHUTTING_DOWN;
    mmq_tick(client);
    motemq_code code = check_message(message);
    if (!code) code = mmq_outbox_add(client, message);
    if (!code) outdate_sleep(client);
    return code;
}

motemq_status motemq_get_status(motemq_client *client) {
    motemq_status status = {MOTEMQ_STOPPED, client->pending, client->dropped, client->rejected, 0};
    if (client->goal == MMQ_ENDED) return status;
    mmq_tick(client);
    if (client->wall_offset) status.time_ms = client->now + client->wall_offset;
    if (client->goal == MMQ_STOPPED) return status;
    status.state = client->phase == MMQ_ONLINE ? MOTEMQ_CONNECTED : MOTEMQ_CONNECTING;
    if (client->sleep == MMQ_GRANTED) status.state = MOTEMQ_ASLEEP;
    return status;
}

/* Each new goal gives refused messages another try. */
static void set_goal(motemq_client *client, uint8_t goal) {
    client->goal = goal;
    outdate_sleep(client);
    mmq_outbox_release(client, false);
}

motemq_code motemq_sleep(motemq_client *client, uint32_t seconds) {
    if (client->goal <= MMQ_STOPPED) return MOTEMQ_SHUTTING_DOWN;
    if (client->config->open_stream) return MOTEMQ_UNSUPPORTED;
    client->sleep_s = seconds;
    set_goal(client, MMQ_TO_SLEEP);
    return MOTEMQ_OK;
}

void motemq_close(motemq_client *client) {
    if (client->goal > MMQ_STOPPED && client->goal != MMQ_TO_CLOSE) set_goal(client, MMQ_TO_CLOSE);
}

void motemq_resume(motemq_client *client) {
    if (client->goal != MMQ_ENDED && client->goal != MMQ_TO_RUN) set_goal(client, MMQ_TO_RUN);
}
