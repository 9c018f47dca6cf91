#include "fields.h"

#include <string.h>

void mmq_put(mmq_writer *out, const void *bytes, size_t len) {
    if (len > out->size - out->len) out->failed = true;
    if (out->failed || len == 0) return;
    memcpy(out->start + out->len, bytes, len);
    out->len += len;
}

void mmq_put_byte(mmq_writer *out, uint8_t byte) { mmq_put(out, &byte, 1); }

void mmq_put_varint(mmq_writer *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7) mmq_put_byte(out, (uint8_t)(value | 0x80));
    mmq_put_byte(out, (uint8_t)value);
}

/* A call with 32 bits takes less code than one with 64. */
void mmq_put_v32(mmq_writer *out, uint32_t value) { mmq_put_varint(out, value); }

void mmq_put_bytes(mmq_writer *out, const void *bytes, size_t len) {
    mmq_put_varint(out, len);
    mmq_put(out, bytes, len);
}

void mmq_put_text(mmq_writer *out, const char *text) {
    mmq_put_bytes(out, text, text ? strlen(text) : 0);
}

uint8_t *mmq_take(mmq_reader *in, size_t len) {
    uint8_t *start = in->at;
    if (len > in->len) in->failed = true;
    if (in->failed) return start;
    in->at += len;
    in->len -= len;
    return start;
}

uint8_t mmq_take_byte(mmq_reader *in) {
    const uint8_t *byte = mmq_take(in, 1);
    return in->failed ? 0 : *byte;
}

bool mmq_take_bool(mmq_reader *in) {
    uint8_t byte = mmq_take_byte(in);
    if (byte > 1) in->failed = true;
    return byte == 1;
}

uint64_t mmq_take_varint(mmq_reader *in) {
    uint64_t value = 0;
    for (unsigned shift = 0;; shift += 7) {
        uint8_t byte = mmq_take_byte(in);
        if (shift == 63 && byte > 1) in->failed = true;
        if (in->failed) return 0;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return value;
    }
}

uint32_t mmq_take_v32(mmq_reader *in) {
    uint64_t value = mmq_take_varint(in);
    if (value > UINT32_MAX) in->failed = true;
    return (uint32_t)value;
}

mmq_reader mmq_take_bytes(mmq_reader *in) {
    uint32_t len = mmq_take_v32(in);
    /* Before the cast, which on an 8-bit chip would cut a huge length down to a plausible one. */
    if (len > in->len) in->failed = true;
    mmq_reader part = {in->at, in->failed ? 0 : (size_t)len, in->failed};
    mmq_take(in, part.len);
    return part;
}

void mmq_store(uint8_t *at, size_t len, uint64_t value) {
    for (size_t i = 0; i < len; i++, value >>= 8) at[i] = (uint8_t)value;
}

uint64_t mmq_load(const uint8_t *at, size_t len) {
    uint64_t value = 0;
    while (len > 0) value = value << 8 | at[--len];
    return value;
}

/* The step of FNV-1a. */
uint32_t mmq_hash(uint32_t hash, const uint8_t *bytes, size_t len) {
    for (size_t i = 0; i < len; i++) hash = (hash ^ bytes[i]) * UINT32_C(16777619);
    return hash;
}

void mmq_wipe(void *memory, size_t len) {
    volatile uint8_t *bytes = memory;
    while (len > 0) bytes[--len] = 0;
}
