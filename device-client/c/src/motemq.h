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
    /* Only in a delivery, and private: what motemq_reply reads. */
    uint8_t *options;
    size_t options_len;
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

/* How a request ended. `answer` is NULL unless `code` is OK. It is called as `on_message` is. */
typedef void motemq_on_answer(void *context, motemq_code code, const motemq_message *answer);

struct mmq_frame;

/* Its fields are private, and change between versions. */
typedef struct motemq_client {
    const motemq_config *config;
    uint8_t goal, phase, sleep, round, subscribed, connect_tries, resend_tries, capabilities;
    bool owes_ack, owes_ping, has_gap, said_goodbye;
    uint16_t max_frame, keep_alive_s;
    uint8_t *inbox, *sending, *outbox;
    size_t inbox_len, sending_len, sending_cursor, outbox_len, outbox_size;
    uint32_t sleep_s, ticks, random, setup_hash, pending, dropped, rejected, seen;
    uint32_t packet, highest, taken, acked, next, timers[6];
    uint64_t now, wall_offset, last_number, withdrawn;
    uint8_t epoch[8], link[8], keys[64];
    void (*parts[2])(struct motemq_client *client, struct mmq_frame *frame);
    struct motemq_transfer *transfer;
    motemq_on_answer *on_answer;
    uint32_t response_hash;
    uint8_t correlation[8];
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

/* The rest is optional. A program pays no flash for a part that it does not call. */

/* Request and reply */

/* Answers a request at QoS 1. Call it in the `on_message` that got the request. It fails with
 * NOT_FOUND if that has no response topic, and otherwise as motemq_publish does. */
motemq_code motemq_reply(motemq_client *client, const motemq_message *request, const void *payload,
                         size_t payload_len);

/* Publishes `message` at QoS 1 and not retained, and asks for the answer on `response_topic`, which
 * one of the config's subscriptions must match. It fails with OVERLOADED while another request
 * waits, with UNSUPPORTED without `on_answer` or a subscription, with SHUTTING_DOWN if the client
 * is stopped, and otherwise as motemq_publish does.
 *
 * If it returns OK, `on_answer` is called once: with the answer, NOT_FOUND if the request reached
 * no queue, the code of a refusal, TIMED_OUT, or SHUTTING_DOWN if the client stops or is saved. */
motemq_code motemq_request(motemq_client *client, const motemq_message *message,
                           const char *response_topic, uint32_t timeout_ms,
                           motemq_on_answer *on_answer);

/* Large transfers */

/* How far a transfer has come. All zeros is the start. */
typedef struct {
    /* The SHA-256 and the length of the whole value. */
    uint8_t hash[32];
    uint32_t total, received;
} motemq_progress;

typedef struct motemq_transfer {
    const char *topic;
    /* Store it after the piece that it follows, and set it again to resume after a reset. */
    motemq_progress progress;
    /* Both are called as `on_message` is. Pieces come in order, but start again at offset 0 if the
     * value is replaced. `progress` already counts the piece. Return false to take that back and
     * end the transfer, which then has the code DISMISSED. */
    bool (*on_piece)(void *context, uint32_t offset, const uint8_t *bytes, size_t len);
    /* OK once every byte has arrived. Otherwise UNSUPPORTED if the broker is too old, NOT_FOUND if
     * the topic has no retained value, the code of another refusal, MALFORMED for a bad piece, or
     * SHUTTING_DOWN if the client stops or is saved. */
    void (*on_done)(void *context, motemq_code code);

    /* The rest is private. */
    uint32_t asked, reads[8];
    uint8_t read_count;
} motemq_transfer;

/* Fetches the topic's retained value in pieces that fit `max_frame`, through any reconnects. With
 * complete progress, it fetches the value only if that has changed. `transfer` and its topic must
 * last until `on_done`. It fails with INVALID_NAME, TOO_LARGE for the topic, UNSUPPORTED without
 * both functions, OVERLOADED during another transfer, or SHUTTING_DOWN if the client is stopped. */
motemq_code motemq_fetch(motemq_client *client, motemq_transfer *transfer);

/* Whether the stored value is complete and has the right hash. `read` fills `room` from an offset,
 * so this checks the device's flash too. It exists if motemq_psa does. */
bool motemq_verify(const motemq_progress *progress,
                   bool (*read)(void *context, uint32_t offset, uint8_t *room, size_t len),
                   void *context);

/* Serial lines */

typedef struct {
    /* Passed to the next two. */
    void *context;
    /* Returns the next byte without waiting, or -1 if there is none. */
    int (*read_byte)(void *context);
    /* It may wait for room. Returning false gives up the datagram, which counts as lost. */
    bool (*write_byte)(void *context, uint8_t byte);

    /* The rest is private, and starts as zeros. */
    size_t len;
    bool is_escaped;
    uint8_t frame[1204];
} motemq_serial;

/* A config's `send` and `receive`, with a motemq_serial as its `context`. All else is as for UDP.
 */
int motemq_serial_send(void *serial, const uint8_t *bytes, size_t len);
int motemq_serial_receive(void *serial, uint8_t *room, size_t size);

#ifdef __cplusplus
}
#endif

#endif
