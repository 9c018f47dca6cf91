/* All that the library needs of a C library. Debian's build of newlib is slow to install. */
#include <string.h>

/* `volatile` keeps the compiler from turning these loops into calls to themselves. */

void *memmove(void *to, const void *from, size_t len) {
    volatile unsigned char *out = to;
    const unsigned char *in = from;
    if (out < in) {
        for (size_t i = 0; i < len; i++) out[i] = in[i];
    } else {
        while (len-- > 0) out[len] = in[len];
    }
    return to;
}

void *memcpy(void *to, const void *from, size_t len) {
    for (size_t i = 0; i < len; i++) ((volatile char *)to)[i] = ((const char *)from)[i];
    return to;
}

void *memset(void *to, int byte, size_t len) {
    while (len-- > 0) ((volatile char *)to)[len] = (char)byte;
    return to;
}

int memcmp(const void *left, const void *right, size_t len) {
    for (const unsigned char *a = left, *b = right; len > 0; len--, a++, b++) {
        if (*a != *b) return *a - *b;
    }
    return 0;
}

void *memchr(const void *bytes, int byte, size_t len) {
    for (const unsigned char *at = bytes; len > 0; len--, at++) {
        if (*at == (unsigned char)byte) return (void *)at;
    }
    return NULL;
}

size_t strlen(const char *text) {
    size_t len = 0;
    while (((const volatile char *)text)[len]) len++;
    return len;
}
