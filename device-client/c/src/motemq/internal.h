/* What the parts of the client know of each other.
 *
 * client.c has the public calls, and connection.c decides which frames to send and acts on those
 * that arrive. datagram.c and stream.c move the frames. The lent buffer has three parts:
 *
 *   inbox    the datagram that is being read or written, or the stream's unfinished frame
 *   sending  frames that the broker has not acknowledged, or that the stream has not taken
 *   outbox   messages, which outlive connections (outbox.c) and resets (state.c)
 */
#ifndef MOTEMQ_INTERNAL_H
#define MOTEMQ_INTERNAL_H

#include "wire.h"

/* The Arduino tools compile every file and take no flags, so there the header decides. */
#if defined(ARDUINO) && defined(__has_include) && !defined(MOTEMQ_PSA)
#if __has_include(<psa/crypto.h>)
#define MOTEMQ_PSA
#endif
#endif

/* `goal`: what the application wants. A zeroed client has ended. */
enum { MMQ_ENDED, MMQ_STOPPED, MMQ_TO_RUN, MMQ_TO_SLEEP, MMQ_TO_CLOSE };
/* `phase`: how far the connection has come. */
enum { MMQ_DOWN, MMQ_KNOCKING, MMQ_OFFERING, MMQ_GREETING, MMQ_ONLINE };
/* `sleep`: what the broker believes. After an outdated sleep it needs a new Sleep, or a Ping. */
enum { MMQ_AWAKE, MMQ_DECLARED, MMQ_GRANTED, MMQ_OUTDATED };

enum {
    /* Deliveries that may await an ack. `sending` has room for their acks beyond `max_frame`. */
    MMQ_WINDOW = 4,
    MMQ_ACK_ROOM = MMQ_WINDOW * MMQ_LONGEST_ACK,
    /* Subscribes take the request numbers up to this, so new firmware can add one without meeting
     * the number of a saved publish. */
    MMQ_MAX_SUBSCRIPTIONS = 32
};

/* `timers`: each counts milliseconds down to 0, unless it is MMQ_NEVER. */
enum {
    /* Connect, or send again. */
    MMQ_RETRY,
    /* The broker has not been heard in time. */
    MMQ_GIVE_UP,
    /* Refused messages get another try. */
    MMQ_RELEASE,
    /* The request times out. */
    MMQ_DEADLINE,
    /* The keep-alive, for each direction: a client that sends only QoS 0 hears nothing unasked. */
    MMQ_NOTHING_SENT,
    MMQ_NOTHING_HEARD,
    MMQ_TIMERS
};
#define MMQ_NEVER UINT32_MAX
/* C99 has no static assertion. */
typedef char mmq_timers_fit[sizeof((motemq_client *)0)->timers / 4 == MMQ_TIMERS ? 1 : -1];

/* `parts`: request.c and transfer.c put a function here when they are first called, so a program
 * that never calls them does not link them. It sees each frame before connection.c does. It gets
 * NULL before anything is sent, and before a save. */
enum { MMQ_REQUESTS, MMQ_TRANSFERS, MMQ_PARTS };

/* names.c */

typedef enum { MMQ_TOPIC, MMQ_FILTER, MMQ_CLIENT_NAME, MMQ_GROUP_NAME } mmq_name_kind;
bool mmq_is_name(const char *name, mmq_name_kind kind);

/* outbox.c */

motemq_code mmq_outbox_add(motemq_client *client, const motemq_message *message);
/* Adds the messages in the copy of an outbox that comes next in `state`. */
void mmq_outbox_restore(motemq_client *client, mmq_reader *state);
/* Drops the message that is the first to give way. The outbox must not be empty. */
void mmq_outbox_drop(motemq_client *client);
/* Writes a Publish for each message of these QoS that is due. Returns false if some must wait. */
bool mmq_outbox_write(motemq_client *client, mmq_writer *out, uint8_t min_qos, uint8_t max_qos);
void mmq_outbox_answer(motemq_client *client, const mmq_frame *frame);
bool mmq_outbox_awaits_answer(const motemq_client *client);
/* Makes refused messages due again, and with `rewind`, unanswered ones too. */
void mmq_outbox_release(motemq_client *client, bool rewind);

/* connection.c */

void mmq_run_parts(motemq_client *client, mmq_frame *frame);
/* Keeps what `out` has added to `sending`. Any such frame cancels a sleep. */
void mmq_commit(motemq_client *client, const mmq_writer *out);
/* Brings `now` and the timers up to date. */
void mmq_tick(motemq_client *client);
uint8_t mmq_random(motemq_client *client);
/* Sets MMQ_RETRY, later with every try. */
void mmq_back_off(motemq_client *client, uint8_t *tries);
/* Gives the broker a limited time to be heard, unless it already has one. */
void mmq_expect_answer(motemq_client *client);
/* Notes that something came from the broker. */
void mmq_hear(motemq_client *client);
bool mmq_write_hello(const motemq_client *client, mmq_writer *out);
/* Starts a connection, whose Hello goes after what `sending` holds. */
void mmq_greet(motemq_client *client);
/* Ends the connection, and plans the next. Without a `reason`, the application is not told. */
void mmq_lose(motemq_client *client, motemq_code code, const char *reason);
/* The byte after `body` must be writable. */
void mmq_handle_frame(motemq_client *client, const mmq_reader *body);
/* Adds the frames that are due to `sending`. */
void mmq_fill(motemq_client *client);
/* Takes `len` bytes off the front of `sending`. */
void mmq_consume(motemq_client *client, size_t len);
uint32_t mmq_until_ping(const motemq_client *client);

/* datagram.c and stream.c. A receive returns false once there is nothing more to read. */

bool mmq_datagram_receive(motemq_client *client);
void mmq_datagram_transmit(motemq_client *client);
bool mmq_stream_receive(motemq_client *client);
void mmq_stream_transmit(motemq_client *client);

/* reply.c */

enum { MMQ_TTL = 3, MMQ_RESPONSE_TOPIC = 34, MMQ_CORRELATION = 35 };

/* The value of a delivery's option. It has failed if there is none. */
mmq_reader mmq_find_option(const motemq_message *message, uint8_t tag);
/* The size of an option whose value has `len` bytes. */
size_t mmq_option_size(size_t len);
/* Adds `message` to the outbox at QoS 1. The caller must then write `options_len` bytes of options
 * to `rest`, and the payload. */
motemq_code mmq_publish_with_options(motemq_client *client, motemq_message message,
                                     size_t options_len, mmq_writer *rest);

/* psa.c. It is reached through pointers, so a program that does not name it does not link it. */

enum { MMQ_KEY = 32, MMQ_TAG = 16, MMQ_HANDSHAKE = MMQ_KEY + MMQ_TAG };

/* During the handshake, `sending` holds the Offer's 48 bytes and then the private key, and `keys`
 * holds Noise's ck and h. After it, `keys` holds the client's and the broker's sending keys. */
struct motemq_encryption {
    bool (*offer)(motemq_client *client);
    /* Changes nothing if the answer is forged. */
    bool (*accept)(motemq_client *client, const uint8_t *answer);
    /* Both work in place, on a header and `len` bytes of frames, which the tag follows. */
    bool (*seal)(const uint8_t *key, uint32_t packet, uint8_t *datagram, size_t header, size_t len);
    bool (*open)(const uint8_t *key, uint32_t packet, uint8_t *datagram, size_t header, size_t len);
};

#endif
