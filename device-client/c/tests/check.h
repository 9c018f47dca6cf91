/* What all the tests share. */
#ifndef CHECK_H
#define CHECK_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Unlike assert, no flag turns it off. */
#define CHECK(holds) ((holds) ? (void)0 : check_failed(__FILE__, __LINE__, #holds))

__attribute__((noreturn)) static inline void check_failed(const char *file, int line,
                                                          const char *text) {
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, text);
    abort();
}

/* A number below `limit`, the same on every machine for the same seed. */
static inline uint32_t random_below(uint64_t *seed, uint32_t limit) {
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)(*seed >> 33) % limit;
}

#endif
