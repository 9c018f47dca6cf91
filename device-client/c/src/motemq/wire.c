#include "wire.h"

#include <string.h>

enum { ACCESS_KEY = 7, SECRET = 8, TAKEN_AT = 38 };

/* Leaves a byte for the length of what follows, and returns where that is. */
static size_t begin_length(mmq_writer *out) {
    size_t at = out->len;
    mmq_put_byte(out, 0);
    return at;
}

static void end_length(mmq_writer *out, size_t at) {
    size_t len = out->len - at - 1;
    if (len >= 0x80) mmq_put_byte(out, 0);
    if (out->failed) return;
    uint8_t *start = out->start + at;
    if (len >= 0x80) memmove(start + 2, start + 1, len);
    mmq_writer prefix = {start, 0, 2, false};
    mmq_put_varint(&prefix, len);
}

size_t mmq_begin_frame(mmq_writer *out, uint8_t type) {
    size_t at = begin_length(out);
    mmq_put_byte(out, type);
    return at;
}

bool mmq_end_frame(mmq_writer *out, size_t at) {
    end_length(out, at);
    if (!out->failed) return true;
    out->len = at;
    out->failed = false;
    return false;
}

bool mmq_put_hello(mmq_writer *out, const mmq_hello *hello) {
    const motemq_config *config = hello->config;
    const motemq_message *will = config->will;
    size_t frame = mmq_begin_frame(out, MMQ_HELLO);
    mmq_put_byte(out, hello->capabilities);
    mmq_put(out, hello->epoch, MMQ_TOKEN);
    mmq_put_v32(out, hello->max_frame);
    mmq_put_v32(out, hello->window);
    mmq_put_v32(out, hello->keep_alive_s);
    mmq_put_text(out, config->name);
    mmq_put_byte(out, config->session);
    mmq_put_byte(out, will != NULL);
    if (will) {
        mmq_put_byte(out, will->qos);
        mmq_put_byte(out, will->retain);
        mmq_put_text(out, will->topic);
        mmq_put_bytes(out, will->payload, will->payload_len);
    }
    size_t options = begin_length(out);
    if (config->access_key && config->open_stream) {
        mmq_put_byte(out, ACCESS_KEY);
        mmq_put_text(out, config->access_key);
        mmq_put_byte(out, SECRET);
        mmq_put_text(out, config->secret);
    }
    end_length(out, options);
    return mmq_end_frame(out, frame);
}

static void put_time_taken(mmq_writer *out, uint64_t taken_at_ms) {
    size_t options = begin_length(out);
    if (taken_at_ms) {
        mmq_put_byte(out, TAKEN_AT);
        size_t value = begin_length(out);
        mmq_put_varint(out, taken_at_ms);
        end_length(out, value);
    }
    end_length(out, options);
}

bool mmq_put_publish(mmq_writer *out, const motemq_message *message, uint64_t number,
                     uint16_t behind, bool has_options) {
    size_t frame = mmq_begin_frame(out, MMQ_PUBLISH);
    mmq_put_byte(out, message->qos);
    if (message->qos) {
        mmq_put_varint(out, number);
        mmq_put_v32(out, behind);
    }
    mmq_put_byte(out, message->retain);
    mmq_put_byte(out, 0); /* a topic, not an alias */
    mmq_put_text(out, message->topic);
    if (!has_options) put_time_taken(out, message->taken_at_ms);
    mmq_put(out, message->payload, message->payload_len);
    return mmq_end_frame(out, frame);
}

bool mmq_put_subscribe(mmq_writer *out, const motemq_subscription *subscription, uint8_t number) {
    size_t frame = mmq_begin_frame(out, MMQ_SUBSCRIBE);
    mmq_put_varint(out, number);
    mmq_put_byte(out, subscription->qos);
    mmq_put_text(out, subscription->filter);
    mmq_put_byte(out, subscription->group != NULL);
    if (subscription->group) mmq_put_text(out, subscription->group);
    mmq_put_byte(out, 0); /* options */
    return mmq_end_frame(out, frame);
}

bool mmq_put_ack(mmq_writer *out, uint8_t type, uint64_t tag) {
    size_t frame = mmq_begin_frame(out, type);
    mmq_put_varint(out, tag);
    return mmq_end_frame(out, frame);
}

bool mmq_put_sleep(mmq_writer *out, uint8_t round, uint32_t seconds) {
    size_t frame = mmq_begin_frame(out, MMQ_SLEEP);
    mmq_put_byte(out, round);
    mmq_put_v32(out, seconds);
    return mmq_end_frame(out, frame);
}

bool mmq_put_empty(mmq_writer *out, uint8_t type) {
    return mmq_end_frame(out, mmq_begin_frame(out, type));
}

/* The zero byte overwrites the next field, so call this once that has been read. */
static const char *terminate(const mmq_reader *text) {
    text->at[text->len] = 0;
    return (const char *)text->at;
}

static void take_delivery(mmq_reader *in, mmq_frame *frame) {
    motemq_message *message = &frame->message;
    frame->number = mmq_take_varint(in);
    message->qos = frame->number != 0;
    mmq_take_varint(in); /* subscription */
    message->id = mmq_take_varint(in);
    mmq_take_varint(in); /* attempt */
    message->retain = mmq_take_bool(in);
    mmq_reader topic = mmq_take_bytes(in);
    mmq_reader options = mmq_take_bytes(in);
    message->options = options.at;
    message->options_len = options.len;
    /* Options come from the publisher, so a bad one must not cost this client its connection. */
    while (options.len > 0 && !options.failed) {
        uint8_t tag = mmq_take_byte(&options);
        mmq_reader value = mmq_take_bytes(&options);
        if (tag == TAKEN_AT) message->taken_at_ms = mmq_take_varint(&value);
    }
    message->topic = terminate(&topic);
    message->payload = terminate(in);
    message->payload_len = in->len;
}

bool mmq_parse_frame(const mmq_reader *body, mmq_frame *frame) {
    memset(frame, 0, sizeof *frame);
    frame->rest = *body;
    mmq_reader *in = &frame->rest;
    uint8_t type = frame->type = mmq_take_byte(in);
    if (type == MMQ_CONFIRM || type == MMQ_REFUSE) frame->number = mmq_take_varint(in);
    if (type == MMQ_CLOSE || type == MMQ_REFUSE) {
        frame->code = mmq_take_byte(in);
        mmq_reader reason = mmq_take_bytes(in);
        frame->reason = terminate(&reason);
    }
    if (type == MMQ_WELCOME) {
        frame->capabilities = (uint8_t)mmq_take_varint(in);
        mmq_take_varint(in); /* max_message */
        frame->keep_alive_s = (uint16_t)mmq_take_varint(in);
        mmq_take_bool(in); /* session_present */
    }
    if (type == MMQ_ASLEEP) frame->round = mmq_take_byte(in);
    if (type == MMQ_WELCOME || type == MMQ_ASLEEP) frame->time_ms = mmq_take_varint(in);
    if (type == MMQ_DELIVER) take_delivery(in, frame);
    return !in->failed;
}

void mmq_put_datagram(mmq_writer *out, uint8_t type, const uint8_t *token) {
    mmq_put_byte(out, MMQ_VERSION);
    mmq_put_byte(out, type);
    mmq_put(out, token, MMQ_TOKEN);
}

void mmq_put_data(mmq_writer *out, const mmq_data *data) {
    mmq_put_v32(out, data->packet);
    mmq_put_v32(out, data->ack);
    mmq_put_byte(out, data->gap);
    mmq_put_byte(out, data->is_ordered);
    if (data->is_ordered) mmq_put_v32(out, data->first);
}

void mmq_take_data(mmq_reader *in, mmq_data *data) {
    data->packet = mmq_take_v32(in);
    data->ack = mmq_take_v32(in);
    data->gap = mmq_take_bool(in);
    data->is_ordered = mmq_take_bool(in);
    data->first = data->is_ordered ? mmq_take_v32(in) : 0;
}
