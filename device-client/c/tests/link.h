/* A socket to the broker, with faults that come from a seed. */
#ifndef LINK_H
#define LINK_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint8_t bytes[1200];
    size_t len;
} late_datagram;

typedef struct {
    struct sockaddr_in broker;
    bool is_stream;
    /* Only encryption detects a flipped bit, which UDP's checksum would have caught otherwise. */
    bool flips_bits;
    /* Datagrams are lost this often, and half as often repeated or overtaken. A stream stalls this
     * often, moves a few bytes at a time, and now and then breaks. */
    uint32_t loss_percent;
    uint64_t seed;
    int socket;
    /* The bits that a serial line has flipped. */
    unsigned flipped;
    /* The datagrams that the client has sent and received. */
    unsigned sent, received;
    late_datagram late_out, late_in;
} lossy_link;

/* These have the shapes that motemq_config wants, with a lossy_link as the context. */
bool link_open(void *context);
void link_close(void *context);
int link_send(void *context, const uint8_t *bytes, size_t len);
int link_receive(void *context, uint8_t *room, size_t size);

/* Makes a pseudo-terminal, with the broker's end at `path`. The other two are for a motemq_serial.
 * They flip a bit in one of 200 times as many bytes as `loss_percent` would lose. */
void line_open(lossy_link *link, const char *path);
int line_read(void *context);
bool line_write(void *context, uint8_t byte);

#endif
