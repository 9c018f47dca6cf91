/* Answering a request, and what asking shares with that. */
#include "record.h"

#include <string.h>

mmq_reader mmq_find_option(const motemq_message *message, uint8_t tag) {
    mmq_reader options = {message->options, message->options_len, false};
    while (options.len > 0 && !options.failed) {
        uint8_t found = mmq_take_byte(&options);
        mmq_reader value = mmq_take_bytes(&options);
        if (found == tag) return value;
    }
    return (mmq_reader){NULL, 0, true};
}

/* A length that needs more than two bytes fits no frame, and is turned away for that. */
static size_t with_length(size_t len) { return (len < 0x80 ? 1 : 2) + len; }

size_t mmq_option_size(size_t len) { return 1 + with_length(len); }

motemq_code mmq_publish_with_options(motemq_client *client, motemq_message message,
                                     size_t options_len, mmq_writer *rest) {
    size_t len = with_length(options_len) + message.payload_len;
    if (len < message.payload_len) return MOTEMQ_TOO_LARGE;
    /* Any bytes will do to take the room, and `sending` is as long as the longest message. */
    message.payload = client->sending;
    message.payload_len = len;
    message.qos = 1;
    message.retain = false;
    motemq_code code = motemq_publish(client, &message);
    if (code) return code;
    *rest = (mmq_writer){end_of(client) - len, 0, len, false};
    uint8_t *record = rest->start - (TOPIC + strlen(message.topic) + 1);
    record[FLAGS] |= HAS_OPTIONS;
    mmq_put_varint(rest, options_len);
    return MOTEMQ_OK;
}

motemq_code motemq_reply(motemq_client *client, const motemq_message *request, const void *payload,
                         size_t payload_len) {
    mmq_reader topic = mmq_find_option(request, MMQ_RESPONSE_TOPIC);
    mmq_reader correlation = mmq_find_option(request, MMQ_CORRELATION);
    if (topic.failed) return MOTEMQ_NOT_FOUND;
    if (memchr(topic.at, 0, topic.len)) return MOTEMQ_INVALID_NAME;

    /* The byte after the topic may belong to the correlation or the payload, so it is put back. */
    uint8_t after = topic.at[topic.len];
    topic.at[topic.len] = 0;
    motemq_message reply = {.topic = (const char *)topic.at, .payload_len = payload_len};
    size_t options_len = correlation.failed ? 0 : mmq_option_size(correlation.len);
    mmq_writer rest;
    motemq_code code = mmq_publish_with_options(client, reply, options_len, &rest);
    topic.at[topic.len] = after;
    if (code) return code;
    if (!correlation.failed) {
        mmq_put_byte(&rest, MMQ_CORRELATION);
        mmq_put_bytes(&rest, correlation.at, correlation.len);
    }
    mmq_put(&rest, payload, payload_len);
    return MOTEMQ_OK;
}
