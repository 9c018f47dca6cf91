/* Writing and reading the protocol's field types. A step past the end does nothing but set
 * `failed`, so callers check once, after the last field. */
#ifndef MOTEMQ_FIELDS_H
#define MOTEMQ_FIELDS_H

#include "../motemq.h"

typedef struct {
    uint8_t *start;
    size_t len, size;
    bool failed;
} mmq_writer;

typedef struct {
    uint8_t *at;
    size_t len;
    bool failed;
} mmq_reader;

void mmq_put(mmq_writer *out, const void *bytes, size_t len);
void mmq_put_byte(mmq_writer *out, uint8_t byte);
void mmq_put_varint(mmq_writer *out, uint64_t value);
void mmq_put_v32(mmq_writer *out, uint32_t value);
void mmq_put_bytes(mmq_writer *out, const void *bytes, size_t len);
/* NULL is the empty text. */
void mmq_put_text(mmq_writer *out, const char *text);

/* Returns the start of the next `len` bytes, which may be read only if `in` has not failed. */
uint8_t *mmq_take(mmq_reader *in, size_t len);
uint8_t mmq_take_byte(mmq_reader *in);
bool mmq_take_bool(mmq_reader *in);
uint64_t mmq_take_varint(mmq_reader *in);
uint32_t mmq_take_v32(mmq_reader *in);
/* A length and that many bytes, which is also the shape of a frame. */
mmq_reader mmq_take_bytes(mmq_reader *in);

/* Numbers of a fixed length, lowest byte first. */
void mmq_store(uint8_t *at, size_t len, uint64_t value);
uint64_t mmq_load(const uint8_t *at, size_t len);

uint32_t mmq_hash(uint32_t hash, const uint8_t *bytes, size_t len);
/* As memset to zero, but never optimised away. */
void mmq_wipe(void *memory, size_t len);

#endif
