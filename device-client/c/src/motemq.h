/* MoteMQ's client for C99. It uses no heap, and owns no socket and no clock. The manual is
 * docs/c.md.
 *
 * Fill in a motemq_config, call motemq_init, and then call motemq_poll in a loop. Zero every struct
 * before you set its fields: zero is each field's default, and later versions add fields at the
 * end. Use a client from one thread at a time, and never from an interrupt.
 */
#ifndef MOTEMQ_H
#define MOTEMQ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The broker's codes, which this library's functions also return. A later broker may send more. */
typedef uint8_t motemq_code;
enum {
    MOTEMQ_OK = 0,
    MOTEMQ_MALFORMED = 1,
    MOTEMQ_PROTOCOL = 2,
    MOTEMQ_UNSUPPORTED = 3,
    MOTEMQ_NOT_ALLOWED = 4,
    MOTEMQ_TAKEN_OVER = 5,
    MOTEMQ_INVALID_NAME = 6,
    MOTEMQ_TOO_LARGE = 7,
    MOTEMQ_NOT_FOUND = 8,
    MOTEMQ_GROUP_DELETED = 9,
    MOTEMQ_QUEUE_FULL = 10,
    MOTEMQ_OVERLOADED = 11,
    MOTEMQ_STORAGE = 12,
    MOTEMQ_TIMED_OUT = 13,
    MOTEMQ_NOT_READING = 14,
    MOTEMQ_SHUTTING_DOWN = 15,
    MOTEMQ_ACCESS_CHANGED = 16,
    MOTEMQ_DISMISSED = 17,
    MOTEMQ_OUT_OF_ORDER = 18
};

/* Such as "queue-full", or "unknown". */
const char *motemq_code_name(motemq_code code);

typedef struct {
    const char *topic;
    /* In a delivery, a zero byte follows the payload, so that text can be used as a string. */
    const void *payload;
    size_t payload_len;
    /* 0 is sent once. 1 is kept until the broker confirms it. */
    uint8_t qos;
    bool retain;
    /* Milliseconds since 1970, or 0. If a publish has 0 and is sent late, the library sets it. */
    uint64_t taken_at_ms;
    /* Only in a delivery: the broker's id, which a repeat has too. */
    uint64_t id;
} motemq_message;

typedef struct {
    const char *filter;
    /* The group to join, or NULL for the client's own queue. */
    const char *group;
    uint8_t qos;
} motemq_subscription;

/* Encryption for UDP through the PSA Crypto API. It exists if the library was built with that. */
extern const struct motemq_encryption motemq_psa;

/* The size of a buffer that leaves `outbox_bytes` for waiting messages. Each of those takes 12
 * bytes, its topic and its payload. */
#define MOTEMQ_UDP_BUFFER(max_frame, outbox_bytes) (1249 + (max_frame) + (outbox_bytes))
#define MOTEMQ_STREAM_BUFFER(max_frame, outbox_bytes) (49 + 2 * (max_frame) + (outbox_bytes))

/* The config, and all that it points to, must last as long as the client and stay unchanged. */
typedef struct {
    /* A later client of the same name takes over, so a device that resets ends its old link. */
    const char *name;
    /* Whether the broker keeps messages for this name while the device is away. */
    bool session;
    /* At most 32. They are made again on every connection. */
    const motemq_subscription *subscriptions;
    size_t subscription_count;
    /* What the broker publishes if the device vanishes. */
    const motemq_message *will;
    /* 30 by default. */
    uint16_t keep_alive_s;

    /* An account. A stream sends the secret as it is. UDP needs `encryption = &motemq_psa`. */
    const char *access_key;
    const char *secret;
    const struct motemq_encryption *encryption;
    /* A random number that is new at every start, or else the broker takes new messages for
     * repeats. Over UDP it may be 0, since the broker supplies one there. */
    uint64_t seed;

    void *buffer;
    size_t buffer_size;
    /* The largest frame in either direction: a publish's topic and payload may add up to 32 bytes
     * less. 256 by default, at least 64, and at most 1,142 over UDP and 16,383 on a stream. */
    uint16_t max_frame;
    /* Whether a full outbox turns new messages away. By default the oldest give way. */
    bool drop_newest;

    /* Passed to every function below. */
    void *context;
    /* Counts milliseconds from any start, and may wrap around. */
    uint32_t (*now_ms)(void *context);
    /* These move one datagram, or any part of a stream, without waiting. They return how many bytes
     * they moved, perhaps 0, or -1 after an error or at the end of a stream. */
    int (*send)(void *context, const uint8_t *bytes, size_t len);
    int (*receive)(void *context, uint8_t *room, size_t size);
    /* Both NULL for UDP. The library closes each stream that was opened, and then opens another. */
    bool (*open_stream)(void *context);
    void (*close_stream)(void *context);

    /* The next two are optional. Their pointers last until they return. They may call any function
     * but motemq_init, motemq_poll, motemq_save and motemq_restore. */

    /* Returns true to ack the message, or false to have it delivered again later. */
    bool (*on_message)(void *context, const motemq_message *message);
    /* The broker refused a request or the connection, or the connection failed. */
    void (*on_error)(void *context, motemq_code code, const char *reason);
} motemq_config;

/* Its fields are private, and change between versions. */
typedef struct {
    const motemq_config *config;
    uint8_t goal, phase, sleep, round, subscribed, connect_tries, resend_tries;
    bool owes_ack, owes_ping, has_gap, said_goodbye;
    uint16_t max_frame, keep_alive_s;
    uint8_t *inbox, *sending, *outbox;
    size_t inbox_len, sending_len, sending_cursor, outbox_len, outbox_size;
    uint32_t sleep_s, ticks, random, setup_hash, pending, dropped, rejected, seen;
    uint32_t packet, highest, taken, acked, next, timers[5];
    uint64_t now, wall_offset, last_number;
    uint8_t epoch[8], link[8], keys[64];
} motemq_client;

typedef enum {
    /* Closed, saved, or turned away with a final code such as `not-allowed`. */
    MOTEMQ_STOPPED,
    MOTEMQ_CONNECTING,
    MOTEMQ_CONNECTED,
    /* The broker has granted the sleep, and there is nothing left to do. */
    MOTEMQ_ASLEEP
} motemq_state;

/* The counts last through motemq_save and motemq_restore. */
typedef struct {
    motemq_state state;
    /* Messages in the outbox. */
    uint32_t pending;
    /* Messages that gave way, or were turned away, for lack of room. */
    uint32_t dropped;
    /* Messages given up because they can never be accepted: `too-large` or `invalid-name`. */
    uint32_t rejected;
    /* Milliseconds since 1970, counted from what the broker last said. 0 until it has said. */
    uint64_t time_ms;
} motemq_status;

/* Fails with INVALID_NAME for a bad name, filter or will, with TOO_LARGE if those do not fit
 * `max_frame` or that does not fit the buffer, and with UNSUPPORTED if a setting is missing or out
 * of range. The client then does nothing. */
motemq_code motemq_init(motemq_client *client, const motemq_config *config);

/* Connects, receives, sends and resends. Call it after any other call, when bytes arrive, and at
 * the latest after the number of milliseconds that it returns, which is at most a day. */
uint32_t motemq_poll(motemq_client *client);

/* Copies the message to the outbox, connected or not. Fails with INVALID_NAME, TOO_LARGE,
 * UNSUPPORTED for a QoS above 1, QUEUE_FULL under `drop_newest`, or SHUTTING_DOWN after a save. */
motemq_code motemq_publish(motemq_client *client, const motemq_message *message);

motemq_status motemq_get_status(motemq_client *client);

/* Sends what is pending, takes what waited, and tells the broker that the device will be silent for
 * `seconds`. Poll until the state is ASLEEP. It fails with UNSUPPORTED on a stream, and with
 * SHUTTING_DOWN if the client is stopped. */
motemq_code motemq_sleep(motemq_client *client, uint32_t seconds);

/* Waits for the answers to what is pending, and says goodbye. Poll until the state is STOPPED. */
void motemq_close(motemq_client *client);

/* Ends a sleep, or connects again after a close or a final code. */
void motemq_resume(motemq_client *client);

#define MOTEMQ_MIN_STATE 192

/* Writes the outbox and the link to `memory`, returns their length, and ends the client. It works
 * at any moment. Messages that do not fit give way as in a full outbox. It returns 0, and changes
 * nothing, if `size` is below MOTEMQ_MIN_STATE or the client has already ended.
 *
 * The state holds the link's keys. Keep one copy, in RAM: restoring it twice would reuse nonces. */
size_t motemq_save(motemq_client *client, void *memory, size_t size);

/* Call this straight after motemq_init, with the time since the save. It takes over the state and
 * wipes `memory`, or returns false if that holds none. If the config has changed, the messages are
 * kept and the client connects anew. */
bool motemq_restore(motemq_client *client, void *memory, size_t size, uint32_t slept_ms);

#ifdef __cplusplus
}
#endif

#endif
