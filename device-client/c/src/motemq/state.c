/* The state that outlasts a deep sleep:
 *
 *   | checksum: 4 | length: 4 | format: 1 | epoch | counters and clock | outbox | perhaps a link |
 *
 * No struct is copied, so firmware from another compiler or version can still read the messages.
 */
#include "internal.h"

#include <string.h>

enum { LENGTH_AT = 4, FORMAT_AT = 8, EPOCH_AT = 9, BODY_AT = EPOCH_AT + MMQ_TOKEN };
enum { FORMAT = 1 };

static uint32_t checksum(const uint8_t *state, size_t len) {
    return mmq_hash(UINT32_C(2166136261), state + LENGTH_AT, len - LENGTH_AT);
}

/* A link with frames under way is given up. The next wake then connects anew, and resends. */
static bool can_keep_link(const motemq_client *client) {
    return client->phase == MMQ_ONLINE && !client->config->open_stream &&
           client->sending_len == 0 && client->subscribed == client->config->subscription_count &&
           !mmq_outbox_awaits_answer(client);
}

static void write_state(const motemq_client *client, mmq_writer *out) {
    mmq_put_byte(out, FORMAT);
    mmq_put(out, client->epoch, MMQ_TOKEN);
    mmq_put_varint(out, client->last_number);
    mmq_put_varint(out, client->now);
    mmq_put_varint(out, client->wall_offset);
    mmq_put_v32(out, client->dropped);
    mmq_put_v32(out, client->rejected);
    mmq_put_bytes(out, client->outbox, client->outbox_len);
    if (!can_keep_link(client)) return;
    mmq_put_v32(out, client->setup_hash);
    mmq_put_v32(out, client->packet);
    mmq_put_v32(out, client->highest);
    mmq_put_v32(out, client->taken);
    mmq_put_v32(out, client->acked);
    mmq_put_v32(out, client->keep_alive_s);
    mmq_put_byte(out, client->round);
    mmq_put_byte(out, client->capabilities);
    mmq_put(out, client->link, MMQ_TOKEN);
    mmq_put_bytes(out, client->keys, client->config->access_key ? sizeof client->keys : 0);
}

size_t motemq_save(motemq_client *client, void *memory, size_t size) {
    if (client->goal == MMQ_ENDED || size < MOTEMQ_MIN_STATE) return 0;
    mmq_tick(client);
    client->goal = MMQ_ENDED;
    mmq_run_parts(client, NULL);
    mmq_writer out = {memory, FORMAT_AT, size, false};
    /* This ends, since a state without messages fits MOTEMQ_MIN_STATE. */
    for (write_state(client, &out); out.failed; write_state(client, &out)) {
        mmq_outbox_drop(client);
        out.len = FORMAT_AT;
        out.failed = false;
    }
    mmq_store(out.start + LENGTH_AT, 4, out.len);
    mmq_store(out.start, 4, checksum(out.start, out.len));
    mmq_lose(client, MOTEMQ_OK, NULL);
    mmq_wipe(client->keys, sizeof client->keys);
    return out.len;
}

/* Takes over the link, unless it was made with another setup. */
static void read_link(motemq_client *client, mmq_reader *in) {
    if (mmq_take_v32(in) != client->setup_hash) return;
    client->packet = mmq_take_v32(in);
    client->highest = mmq_take_v32(in);
    client->taken = mmq_take_v32(in);
    client->acked = client->next = mmq_take_v32(in);
    client->keep_alive_s = (uint16_t)mmq_take_v32(in);
    client->round = mmq_take_byte(in);
    client->capabilities = mmq_take_byte(in);
    const uint8_t *link = mmq_take(in, MMQ_TOKEN);
    mmq_reader keys = mmq_take_bytes(in);
    if (in->failed || keys.len > sizeof client->keys) return;
    memcpy(client->link, link, MMQ_TOKEN);
    memcpy(client->keys, keys.at, keys.len);
    client->phase = MMQ_ONLINE;
    client->sleep = MMQ_OUTDATED;
    client->subscribed = (uint8_t)client->config->subscription_count;
    client->seen = UINT32_MAX;
    client->timers[MMQ_RETRY] = MMQ_NEVER;
}

bool motemq_restore(motemq_client *client, void *memory, size_t size, uint32_t slept_ms) {
    bool is_unused = client->goal == MMQ_TO_RUN && client->phase == MMQ_DOWN &&
                     client->pending == 0 && client->last_number == MMQ_MAX_SUBSCRIPTIONS;
    if (!is_unused || size < BODY_AT) return false;
    uint8_t *state = memory;
    uint32_t len = (uint32_t)mmq_load(state + LENGTH_AT, 4);
    if (len < BODY_AT || len > size || state[FORMAT_AT] != FORMAT) return false;
    if ((uint32_t)mmq_load(state, 4) != checksum(state, (size_t)len)) return false;

    /* A device that never reached the broker has no epoch yet. */
    if (mmq_load(state + EPOCH_AT, MMQ_TOKEN)) memcpy(client->epoch, state + EPOCH_AT, MMQ_TOKEN);
    mmq_reader in = {state + BODY_AT, (size_t)len - BODY_AT, false};
    client->last_number = mmq_take_varint(&in);
    client->now = mmq_take_varint(&in) + slept_ms;
    client->wall_offset = mmq_take_varint(&in);
    client->dropped = mmq_take_v32(&in);
    client->rejected = mmq_take_v32(&in);
    mmq_outbox_restore(client, &in);
    mmq_outbox_release(client, true);
    if (in.len > 0) read_link(client, &in);
    mmq_wipe(state, (size_t)len);
    return true;
}
