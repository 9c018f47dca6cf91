/* Frames on a byte stream, such as TCP or TLS. */
#include "internal.h"

#include <string.h>

static void open_stream(motemq_client *client) {
    static const uint8_t magic[] = {0xb7, 0x4d, 0x51, MMQ_VERSION};
    if (!client->config->open_stream(client->config->context)) {
        mmq_back_off(client, &client->connect_tries);
        return;
    }
    /* Opening may have taken long, which must not count against the broker's answer. */
    mmq_tick(client);
    memcpy(client->sending, magic, sizeof magic);
    client->sending_len = sizeof magic;
    mmq_greet(client);
}

void mmq_stream_transmit(motemq_client *client) {
    const motemq_config *config = client->config;
    if (client->phase == MMQ_DOWN && client->timers[MMQ_RETRY] == 0) open_stream(client);
    while (client->phase != MMQ_DOWN) {
        mmq_fill(client);
        if (client->sending_len == 0) return;
        int len = config->send(config->context, client->sending, client->sending_len);
        if (len == 0) return;
        if (len < 0 || (size_t)len > client->sending_len) {
            mmq_lose(client, MOTEMQ_OK, NULL);
        } else {
            mmq_consume(client, (size_t)len);
        }
    }
}

static void handle_frames(motemq_client *client) {
    mmq_reader in = {client->inbox, client->inbox_len, false};
    const uint8_t *rest;
    for (;;) {
        rest = in.at;
        client->inbox_len = in.len;
        mmq_reader body = mmq_take_bytes(&in);
        if (in.failed) break;
        mmq_handle_frame(client, &body);
        if (client->phase == MMQ_DOWN) return;
    }
    memmove(client->inbox, rest, client->inbox_len);
    if (client->inbox_len == client->max_frame) mmq_lose(client, MOTEMQ_MALFORMED, "a bad frame");
}

bool mmq_stream_receive(motemq_client *client) {
    if (client->phase == MMQ_DOWN) return false;
    const motemq_config *config = client->config;
    size_t room = client->max_frame - client->inbox_len;
    int len = config->receive(config->context, client->inbox + client->inbox_len, room);
    if (len == 0) return false;
    if (len < 0 || (size_t)len > room) {
        mmq_lose(client, MOTEMQ_OK, NULL);
        return false;
    }
    client->inbox_len += (size_t)len;
    handle_frames(client);
    mmq_hear(client);
    return true;
}
