/* A sleeping sensor in C, on encrypted UDP. It follows docs/protocol.md, and needs only libsodium.
 *
 *     cc examples/sleeper.c -lsodium -o sleeper
 *     MOTEMQ_SECRET=... ./sleeper 127.0.0.1 18602 KEY 10
 *
 * Every 10 s it publishes the load average to sensors/KEY, and prints what came to commands/KEY.
 */
#define _DEFAULT_SOURCE

#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <poll.h>
#include <sodium.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { VERSION = 1, MAX_DATAGRAM = 1200, MAX_FRAME = 1142, TOKEN = 8, KEY = 32, TAG = 16 };
enum { KNOCK, INVITE, DATA, RESET, CHALLENGE, RESPONSE, OFFER, ACCEPT, DENY, SEALED };
enum { HELLO = 1, PUBLISH = 4, SUBSCRIBE = 7, ACK = 9, SLEEP = 15 };
enum { CLOSE = 2, CONFIRM = 4, REFUSE = 6, DELIVER = 7, ASLEEP = 8 };
enum { FIRST_TIMEOUT_MS = 250, LAST_TIMEOUT_MS = 8000 };

/* Writing and reading fields. A read past the end gives zeros, and sets `failed`. */

typedef struct {
    uint8_t at[MAX_DATAGRAM];
    size_t len;
} Bytes;

typedef struct {
    const uint8_t *at;
    size_t len;
    bool failed;
} Reader;

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static void put(Bytes *out, const void *bytes, size_t len) {
    if (len > sizeof out->at - out->len) fail("that does not fit a datagram");
    memcpy(out->at + out->len, bytes, len);
    out->len += len;
}

static void put_byte(Bytes *out, uint8_t byte) { put(out, &byte, 1); }

static void put_varint(Bytes *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7) put_byte(out, (uint8_t)(value | 0x80));
    put_byte(out, (uint8_t)value);
}

static void put_text(Bytes *out, const char *prefix, const char *text) {
    put_varint(out, strlen(prefix) + strlen(text));
    put(out, prefix, strlen(prefix));
    put(out, text, strlen(text));
}

static Reader take(Reader *in, uint64_t len) {
    if (len > in->len) in->failed = true;
    Reader part = {in->at, in->failed ? 0 : (size_t)len, in->failed};
    in->at += part.len;
    in->len -= part.len;
    return part;
}

static uint8_t take_byte(Reader *in) {
    Reader byte = take(in, 1);
    return byte.failed ? 0 : *byte.at;
}

static uint64_t take_varint(Reader *in) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint8_t byte = take_byte(in);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return value;
    }
    in->failed = true;
    return 0;
}

static bool take_token(Reader *in, const uint8_t *expected) {
    Reader token = take(in, TOKEN);
    return !token.failed && memcmp(token.at, expected, TOKEN) == 0;
}

/* Prints a peer's text on one line. */
static void print(FILE *out, const char *label, Reader text) {
    fputs(label, out);
    for (size_t i = 0; i < text.len; i++) fputc(text.at[i] < ' ' ? '?' : text.at[i], out);
    fputc('\n', out);
}

/* The Noise handshake. */

typedef struct {
    uint8_t ck[KEY], h[KEY], k[KEY];
} Noise;

static void hmac(uint8_t *out, const uint8_t *key, const uint8_t *before, size_t len, uint8_t n) {
    uint8_t input[KEY + 1];
    memcpy(input, before, len);
    input[len] = n;
    crypto_auth_hmacsha256(out, input, len + 1, key);
}

static void hkdf(const uint8_t *ck, const uint8_t *x, size_t len, uint8_t out[3][KEY]) {
    uint8_t t[KEY];
    crypto_auth_hmacsha256(t, x, len, ck);
    hmac(out[0], t, t, 0, 1);
    hmac(out[1], t, out[0], KEY, 2);
    hmac(out[2], t, out[1], KEY, 3);
}

static void mix(Noise *noise, const uint8_t *x, size_t len) {
    Bytes joined = {0};
    put(&joined, noise->h, KEY);
    put(&joined, x, len);
    crypto_hash_sha256(noise->h, joined.at, joined.len);
}

static void mix_key(Noise *noise, const uint8_t *x) {
    uint8_t out[3][KEY];
    hkdf(noise->ck, x, KEY, out);
    memcpy(noise->ck, out[0], KEY);
    memcpy(noise->k, out[1], KEY);
}

static void make_tag(const Noise *noise, uint8_t *tag) {
    const uint8_t zeros[12] = {0};
    crypto_aead_chacha20poly1305_ietf_encrypt(tag, NULL, zeros, 0, noise->h, KEY, NULL, zeros,
                                              noise->k);
}

static Noise start_noise(const char *key, const char *secret, const uint8_t *link) {
    static const uint8_t name[] = "Noise_NNpsk0_25519_ChaChaPoly_SHA256";
    Noise noise;
    crypto_hash_sha256(noise.h, name, sizeof name - 1);
    memcpy(noise.ck, noise.h, KEY);
    Bytes prologue = {{VERSION}, 1}, account = {0};
    put(&prologue, link, TOKEN);
    mix(&noise, prologue.at, prologue.len);

    put(&account, "motemq-psk", sizeof "motemq-psk");
    put(&account, key, strlen(key) + 1);
    put(&account, secret, strlen(secret));
    uint8_t psk[KEY], out[3][KEY];
    crypto_hash_sha256(psk, account.at, account.len);
    hkdf(noise.ck, psk, KEY, out);
    memcpy(noise.ck, out[0], KEY);
    mix(&noise, out[1], KEY);
    return noise;
}

/* The link. On a microcontroller, this is what RTC memory keeps. */

static struct {
    bool is_up;
    uint8_t id[TOKEN], keys[3][KEY];
    uint64_t packet, highest, taken, acked;
} state;

static uint8_t epoch[TOKEN], sleep_round;
static uint64_t last_number;
/* The ordered frames from position `acked` on. */
static Bytes unacked;
static int udp;

static void transmit(const Bytes *datagram) {
    /* A failure is a lost datagram, as could happen anywhere. */
    (void)send(udp, datagram->at, datagram->len, 0);
}

/* Waits for a datagram of our version. On silence it doubles the timeout, and returns false. */
static bool receive(Bytes *datagram, int *timeout_ms) {
    struct pollfd readable = {udp, POLLIN, 0};
    while (poll(&readable, 1, *timeout_ms) > 0) {
        ssize_t len = recv(udp, datagram->at, sizeof datagram->at, 0);
        if (len < 2 || datagram->at[0] != VERSION) continue;
        datagram->len = (size_t)len;
        return true;
    }
    *timeout_ms = *timeout_ms < LAST_TIMEOUT_MS ? 2 * *timeout_ms : LAST_TIMEOUT_MS;
    return false;
}

static Bytes begin(uint8_t type, const uint8_t *token) {
    Bytes datagram = {{VERSION, type}, 2};
    put(&datagram, token, TOKEN);
    return datagram;
}

static Reader fields(const Bytes *datagram) {
    return (Reader){datagram->at + 2, datagram->len - 2, false};
}

static void knock(void) {
    uint8_t nonce[TOKEN];
    randombytes_buf(nonce, TOKEN);
    Bytes datagram = begin(KNOCK, nonce), reply;
    for (int timeout_ms = FIRST_TIMEOUT_MS;;) {
        transmit(&datagram);
        while (receive(&reply, &timeout_ms)) {
            Reader in = fields(&reply);
            if (reply.at[1] != INVITE || !take_token(&in, nonce) || in.len < TOKEN) continue;
            memset(&state, 0, sizeof state);
            memcpy(state.id, in.at, TOKEN);
            return;
        }
    }
}

/* Takes the offer's state by value, so that a forged answer changes nothing. */
static bool finish_noise(Noise noise, const uint8_t *private_key, Reader answer) {
    uint8_t shared[KEY], tag[TAG];
    if (answer.len != KEY + TAG || crypto_scalarmult(shared, private_key, answer.at)) return false;
    mix(&noise, answer.at, KEY);
    mix_key(&noise, answer.at);
    mix_key(&noise, shared);
    make_tag(&noise, tag);
    if (sodium_memcmp(tag, answer.at + KEY, TAG)) return false;
    hkdf(noise.ck, tag, 0, state.keys);
    return true;
}

static bool shake_hands(const char *key, const char *secret) {
    uint8_t private_key[KEY], public_key[KEY], tag[TAG];
    randombytes_buf(private_key, KEY);
    crypto_scalarmult_base(public_key, private_key);
    Noise noise = start_noise(key, secret, state.id);
    mix(&noise, public_key, KEY);
    mix_key(&noise, public_key);
    make_tag(&noise, tag);
    mix(&noise, tag, TAG);

    Bytes offer = begin(OFFER, state.id), reply;
    put(&offer, public_key, KEY);
    put(&offer, tag, TAG);
    put(&offer, key, strlen(key));
    for (int timeout_ms = FIRST_TIMEOUT_MS;;) {
        transmit(&offer);
        while (receive(&reply, &timeout_ms)) {
            Reader in = fields(&reply);
            if (!take_token(&in, state.id)) continue;
            if (reply.at[1] == ACCEPT && finish_noise(noise, private_key, in)) return true;
            if (reply.at[1] == DENY && take_byte(&in)) print(stderr, "denied: ", in);
            if (reply.at[1] == DENY || reply.at[1] == RESET) return false;
        }
    }
}

static void make_nonce(uint8_t nonce[12], uint64_t packet) {
    memset(nonce, 0, 4);
    for (int i = 0; i < 8; i++) nonce[4 + i] = (uint8_t)(packet >> 8 * i);
}

static void send_sealed(void) {
    Bytes datagram = begin(SEALED, state.id);
    put_varint(&datagram, ++state.packet);
    put_varint(&datagram, state.taken);
    put_byte(&datagram, false); /* gap */
    put_byte(&datagram, unacked.len > 0);
    if (unacked.len > 0) put_varint(&datagram, state.acked);
    uint8_t nonce[12], sealed[MAX_DATAGRAM + TAG];
    make_nonce(nonce, state.packet);
    crypto_aead_chacha20poly1305_ietf_encrypt(sealed, NULL, unacked.at, unacked.len, datagram.at,
                                              datagram.len, NULL, nonce, state.keys[0]);
    put(&datagram, sealed, unacked.len + TAG);
    transmit(&datagram);
}

static void forget_acked(uint64_t ack) {
    Reader rest = {unacked.at, unacked.len, false};
    for (; state.acked < ack && rest.len > 0; state.acked++) take(&rest, take_varint(&rest));
    memmove(unacked.at, rest.at, rest.len);
    unacked.len = rest.len;
}

/* The frames. */

static void queue(const Bytes *body) {
    put_varint(&unacked, body->len);
    put(&unacked, body->at, body->len);
}

static void queue_hello(const char *key) {
    Bytes hello = {{HELLO, 0}, 2}, subscribe = {{SUBSCRIBE}, 1};
    put(&hello, epoch, TOKEN);
    put_varint(&hello, MAX_FRAME);
    put(&hello, (uint8_t[]){4, 30}, 2); /* window, keep_alive_s */
    put_text(&hello, "", key);
    put(&hello, (uint8_t[]){true, 0, 0}, 3); /* session, no will, no options */
    queue(&hello);
    put_varint(&subscribe, ++last_number);
    put_byte(&subscribe, 1); /* qos */
    put_text(&subscribe, "commands/", key);
    put(&subscribe, (uint8_t[]){0, 0}, 2); /* no group, no options */
    queue(&subscribe);
}

static void queue_publish(uint64_t number, const char *key, const char *reading) {
    Bytes publish = {{PUBLISH, 1}, 2};
    put_varint(&publish, number);
    put(&publish, (uint8_t[]){0, false, 0}, 3); /* behind, retain, a spelled-out topic */
    put_text(&publish, "sensors/", key);
    put_byte(&publish, 0); /* no options */
    put(&publish, reading, strlen(reading));
    queue(&publish);
}

static void queue_sleep(unsigned seconds) {
    Bytes frame = {{SLEEP, ++sleep_round}, 2};
    put_varint(&frame, seconds);
    queue(&frame);
}

/* What one wake has come to. */
typedef struct {
    bool must_redeclare, may_sleep;
} Wake;

static void handle_frame(Reader frame, Wake *wake) {
    uint8_t type = take_byte(&frame);
    if (type == CONFIRM) {
        take_varint(&frame);
        printf("confirmed as %" PRIu64 "\n", take_varint(&frame));
    } else if (type == DELIVER) {
        Bytes ack = {{ACK}, 1};
        put_varint(&ack, take_varint(&frame));
        for (int i = 0; i < 4; i++) take_varint(&frame); /* subscription, id, attempt, retained */
        for (int i = 0; i < 2; i++) take(&frame, take_varint(&frame)); /* topic, options */
        print(stdout, "command: ", frame);
        queue(&ack);
        wake->must_redeclare = true;
    } else if (type == ASLEEP && take_byte(&frame) == sleep_round && !wake->must_redeclare) {
        printf("asleep at %" PRIu64 "\n", take_varint(&frame));
        wake->may_sleep = true;
    } else if (type == REFUSE || type == CLOSE) {
        if (type == REFUSE) take_varint(&frame);
        take_byte(&frame);
        print(stderr, type == REFUSE ? "refused: " : "closed: ", take(&frame, take_varint(&frame)));
        state.is_up = state.is_up && type == REFUSE;
    }
}

/* Taking only the newest datagram needs no bitmap: the broker resends what came too late. */
static void handle_sealed(const Bytes *datagram, Reader in, Wake *wake) {
    uint64_t packet = take_varint(&in), ack = take_varint(&in);
    take_byte(&in); /* gap */
    bool ordered = take_byte(&in);
    uint64_t position = ordered ? take_varint(&in) : 0;
    uint8_t nonce[12], plain[MAX_DATAGRAM];
    make_nonce(nonce, packet);
    if (in.failed || packet <= state.highest ||
        crypto_aead_chacha20poly1305_ietf_decrypt(plain, NULL, NULL, in.at, in.len, datagram->at,
                                                  datagram->len - in.len, nonce, state.keys[1]))
        return;
    state.highest = packet;
    forget_acked(ack);
    for (Reader frames = {plain, in.len - TAG, false}; frames.len > 0 && !frames.failed;) {
        Reader frame = take(&frames, take_varint(&frames));
        if (ordered && position++ != state.taken) continue;
        state.taken += ordered;
        handle_frame(frame, wake);
    }
}

/* Sends what is queued until the broker grants the sleep, or the link ends. */
static void talk(unsigned seconds) {
    Wake wake = {.must_redeclare = true};
    Bytes reply;
    for (int timeout_ms = FIRST_TIMEOUT_MS; state.is_up && !wake.may_sleep;) {
        if (wake.must_redeclare) queue_sleep(seconds);
        wake.must_redeclare = false;
        send_sealed();
        while (state.is_up && !wake.may_sleep && !wake.must_redeclare &&
               receive(&reply, &timeout_ms)) {
            Reader in = fields(&reply);
            if (!take_token(&in, state.id)) continue;
            if (reply.at[1] == SEALED) handle_sealed(&reply, in, &wake);
            if (reply.at[1] == RESET) state.is_up = false;
            if (reply.at[1] == CHALLENGE) {
                reply.at[1] = RESPONSE;
                transmit(&reply);
            }
        }
    }
}

static void open_socket(const char *host, const char *port) {
    struct addrinfo wanted = {.ai_socktype = SOCK_DGRAM}, *found;
    int error = getaddrinfo(host, port, &wanted, &found);
    if (error) fail(gai_strerror(error));
    udp = socket(found->ai_family, SOCK_DGRAM, 0);
    if (udp < 0 || connect(udp, found->ai_addr, found->ai_addrlen)) fail(strerror(errno));
    freeaddrinfo(found);
}

int main(int argc, char **argv) {
    const char *secret = getenv("MOTEMQ_SECRET");
    unsigned seconds = argc == 5 ? (unsigned)strtoul(argv[4], NULL, 10) : 0;
    if (!secret || !seconds) fail("usage: MOTEMQ_SECRET=... sleeper HOST PORT KEY SECONDS");
    if (sodium_init() < 0) fail("libsodium cannot start");
    setvbuf(stdout, NULL, _IOLBF, 0);
    open_socket(argv[1], argv[2]);
    randombytes_buf(epoch, TOKEN);
    for (const char *key = argv[3];; sleep(seconds)) {
        double load;
        char reading[32];
        if (getloadavg(&load, 1) != 1) fail("the load average cannot be read");
        snprintf(reading, sizeof reading, "%.2f", load);
        /* The number stays through a reconnect, so that the broker queues the reading once. */
        uint64_t number = ++last_number;
        do {
            while (!state.is_up) {
                knock();
                state.is_up = shake_hands(key, secret);
                unacked.len = 0;
                if (state.is_up) queue_hello(key);
                else sleep(seconds);
            }
            queue_publish(number, key, reading);
            talk(seconds);
            if (!state.is_up) sleep(1);
        } while (!state.is_up);
    }
}
