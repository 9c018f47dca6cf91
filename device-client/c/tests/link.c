#define _DEFAULT_SOURCE

#include "link.h"
#include "check.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pty.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* True once in `rarity` times as many cases as a loss. */
static bool happens(lossy_link *link, uint32_t rarity) {
    return random_below(&link->seed, 100 * rarity) < link->loss_percent;
}

bool link_open(void *context) {
    lossy_link *link = context;
    int on = 1;
    link->socket = socket(AF_INET, link->is_stream ? SOCK_STREAM : SOCK_DGRAM, 0);
    CHECK(link->socket >= 0);
    if (link->is_stream) setsockopt(link->socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (connect(link->socket, (struct sockaddr *)&link->broker, sizeof link->broker) == 0) {
        return true;
    }
    link_close(link);
    return false;
}

void link_close(void *context) {
    lossy_link *link = context;
    CHECK(close(link->socket) == 0);
    link->socket = -1;
}

/* Returns how many of `len` bytes a stream moves now, or -1 if it breaks. */
static int stream_allows(lossy_link *link, size_t len) {
    if (happens(link, 1)) return 0;
    if (happens(link, 60)) return -1;
    return (int)(link->loss_percent ? 1 + random_below(&link->seed, (uint32_t)len) : len);
}

/* Damages a datagram, perhaps keeps it for later, and returns whether it arrives now. */
static bool passes(lossy_link *link, uint8_t *bytes, size_t len, late_datagram *late) {
    /* Not in the link id, which an Invite carries unprotected. */
    if (link->flips_bits && len > 18 && happens(link, 4)) {
        bytes[10 + random_below(&link->seed, (uint32_t)len - 10)] ^= 0x10;
    }
    if (happens(link, 1)) return false;
    if (!happens(link, 1)) return true;
    memcpy(late->bytes, bytes, len);
    late->len = len;
    return random_below(&link->seed, 2);
}

int link_send(void *context, const uint8_t *bytes, size_t len) {
    lossy_link *link = context;
    if (link->is_stream) {
        int allowed = stream_allows(link, len);
        if (allowed <= 0) return allowed;
        ssize_t sent = send(link->socket, bytes, (size_t)allowed, MSG_DONTWAIT | MSG_NOSIGNAL);
        return sent < 0 && errno == EAGAIN ? 0 : (int)sent;
    }
    late_datagram late = link->late_out;
    uint8_t copy[sizeof late.bytes];
    CHECK(len <= sizeof copy);
    memcpy(copy, bytes, len);
    link->late_out.len = 0;
    link->sent++;
    if (passes(link, copy, len, &link->late_out)) send(link->socket, copy, len, MSG_DONTWAIT);
    if (late.len > 0) send(link->socket, late.bytes, late.len, MSG_DONTWAIT);
    return (int)len;
}

int link_receive(void *context, uint8_t *room, size_t size) {
    lossy_link *link = context;
    if (link->is_stream) {
        if (recv(link->socket, room, 1, MSG_DONTWAIT | MSG_PEEK) < 0 && errno == EAGAIN) return 0;
        int allowed = stream_allows(link, size);
        if (allowed <= 0) return allowed;
        ssize_t len = recv(link->socket, room, (size_t)allowed, MSG_DONTWAIT);
        return len > 0 ? (int)len : -1;
    }
    if (link->late_in.len > 0 && happens(link, 1)) {
        size_t len = link->late_in.len;
        memcpy(room, link->late_in.bytes, len);
        link->late_in.len = 0;
        return (int)len;
    }
    ssize_t len = recv(link->socket, room, size, MSG_DONTWAIT);
    if (len <= 0) return (int)len;
    link->received++;
    return passes(link, room, (size_t)len, &link->late_in) ? (int)len : 0;
}

void line_open(lossy_link *link, const char *path) {
    struct termios raw = {0};
    cfmakeraw(&raw);
    /* The other end stays open here too, so that this one outlasts a broker. */
    int other_end;
    CHECK(openpty(&link->socket, &other_end, NULL, &raw, NULL) == 0);
    const char *name = ttyname(other_end);
    CHECK(name && symlink(name, path) == 0 && fcntl(link->socket, F_SETFL, O_NONBLOCK) == 0);
}

static uint8_t with_noise(lossy_link *link, uint8_t byte) {
    if (!happens(link, 200)) return byte;
    link->flipped++;
    return (uint8_t)(byte ^ 1 << random_below(&link->seed, 8));
}

int line_read(void *context) {
    lossy_link *link = context;
    uint8_t byte;
    return read(link->socket, &byte, 1) == 1 ? with_noise(link, byte) : -1;
}

bool line_write(void *context, uint8_t byte) {
    lossy_link *link = context;
    byte = with_noise(link, byte);
    return write(link->socket, &byte, 1) == 1;
}
