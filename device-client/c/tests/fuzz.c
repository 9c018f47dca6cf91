/* Feeds the client damaged frames, datagrams and saved states, between random calls. Random bytes
 * would fail the first check, so inputs start out valid for the client's present state.
 * Usage: fuzz FIRST_SEED COUNT */
#include "../src/motemq/internal.h"
#include "check.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { STEPS = 300 };

static uint64_t seed, random_state;
static motemq_client client;
static motemq_config config;
static uint32_t clock_ms;
static bool is_open;
static uint8_t input[MMQ_MAX_DATAGRAM];
static mmq_reader unread;
/* Evidence that the inputs get past the first checks. */
static unsigned long messages, errors, sleeps, restores, sealed_inputs;
static unsigned long replies, answers, pieces, serial_frames;
static motemq_transfer transfer;
static bool is_asking, is_fetching;

static uint32_t below(uint32_t limit) { return random_below(&random_state, limit); }

static uint64_t near(uint64_t value) {
    if (below(30) == 0) return UINT64_MAX >> below(64);
    return below(6) ? value : value + below(5) - 2;
}

static void put_noise(mmq_writer *out, size_t len) {
    while (len-- > 0) mmq_put_byte(out, (uint8_t)below(256));
}

static void put_noisy_text(mmq_writer *out) {
    uint32_t len = below(12);
    mmq_put_varint(out, len);
    put_noise(out, len);
}

static void damage(uint8_t *bytes, size_t *len) {
    while (*len > 0 && below(8) == 0) {
        uint32_t at = below((uint32_t)*len);
        if (below(3) == 0) {
            *len = at;
        } else {
            bytes[at] = (uint8_t)(below(2) ? below(256) : 0xff);
        }
    }
}

static void put_options(mmq_writer *frame) {
    uint8_t options[64];
    mmq_writer out = {options, 0, sizeof options, false};
    mmq_put(&out, "\46\2\377\1", 4);
    if (below(2)) {
        mmq_put_byte(&out, MMQ_CORRELATION);
        mmq_put_bytes(&out, client.correlation, below(4) ? MMQ_TOKEN : below(MMQ_TOKEN));
    }
    if (below(2)) {
        mmq_put_byte(&out, MMQ_RESPONSE_TOPIC);
        below(2) ? mmq_put_text(&out, "a/b") : put_noisy_text(&out);
    }
    mmq_put_bytes(frame, options, out.len);
}

static void put_piece(mmq_writer *out) {
    uint8_t hash[32] = {below(10) == 0};
    mmq_put_varint(out, near(transfer.reads[0]));
    mmq_put_varint(out, near(transfer.progress.received));
    mmq_put_varint(out, near(500));
    mmq_put_bytes(out, hash, below(20) ? sizeof hash : below(sizeof hash));
    put_noise(out, below(2) ? client.max_frame - 57U : below(20));
}

static void put_frame(mmq_writer *frames) {
    static const uint8_t types[] = {MMQ_CONFIRM, MMQ_CONFIRM, MMQ_REFUSE, MMQ_DELIVER, MMQ_DELIVER,
                                    MMQ_DELIVER, MMQ_ASLEEP,  MMQ_ASLEEP, MMQ_PIECE};
    uint8_t type = below(10) ? types[below(sizeof types)] : (uint8_t)below(12);
    if (client.phase == MMQ_GREETING && below(4)) type = MMQ_WELCOME;
    uint8_t body[MMQ_MAX_DATAGRAM];
    mmq_writer out = {body, 0, sizeof body, false};
    mmq_put_byte(&out, type);
    if (type == MMQ_WELCOME) {
        mmq_put_varint(&out, near(MMQ_PIECES));
        mmq_put_byte(&out, 64);
        mmq_put_varint(&out, near(2));
        mmq_put_byte(&out, 0);
    }
    if (type == MMQ_ASLEEP) mmq_put_byte(&out, (uint8_t)near(client.round));
    if (type == MMQ_WELCOME || type == MMQ_ASLEEP) mmq_put_varint(&out, near(1700000000000));
    if (type == MMQ_CONFIRM || type == MMQ_REFUSE) mmq_put_varint(&out, near(client.last_number));
    if (type == MMQ_CONFIRM) mmq_put(&out, below(4) ? "\1\1" : "\1\0", 2);
    if (type == MMQ_PIECE) put_piece(&out);
    if (type == MMQ_CLOSE || type == MMQ_REFUSE) {
        mmq_put_byte(&out, (uint8_t)below(20));
        put_noisy_text(&out);
    }
    if (type == MMQ_DELIVER) {
        for (int i = 0; i < 4; i++) mmq_put_varint(&out, near(below(2)));
        mmq_put_byte(&out, 0);
        below(2) ? mmq_put_text(&out, "a/r") : put_noisy_text(&out);
        put_options(&out);
        put_noise(&out, below(8) ? below(10) : below(1200));
    }
    damage(body, &out.len);
    mmq_put_bytes(frames, body, out.len);
}

static void put_datagram(mmq_writer *out) {
    uint8_t type = config.encryption ? MMQ_SEALED : MMQ_DATA;
    if (client.phase == MMQ_KNOCKING) type = MMQ_INVITE;
    if (client.phase == MMQ_OFFERING) type = MMQ_ACCEPT;
    if (below(15) == 0) type = (uint8_t)below(11);
    mmq_put_datagram(out, type, client.link);
    if (type != MMQ_DATA && type != MMQ_SEALED) {
        put_noise(out, below(5) ? MMQ_HANDSHAKE : below(1200));
        return;
    }
    mmq_data data = {(uint32_t)near(client.highest + 1),
                     (uint32_t)near(below(2) ? client.next : client.acked),
                     (uint32_t)near(client.taken), below(2), below(5)};
    mmq_put_data(out, &data);
    size_t header = out->len;
    out->size -= MMQ_TAG;
    for (uint32_t count = below(10) ? below(3) : 40; count > 0; count--) put_frame(out);
    if (type == MMQ_DATA) return;
    CHECK(motemq_psa.seal(client.keys + MMQ_KEY, data.packet, input, header, out->len - header));
    out->len += MMQ_TAG;
    sealed_inputs += client.phase == MMQ_ONLINE;
}

/* No broker is here to make a true Accept, so some are let through after they were examined. */
static bool accept_some(motemq_client *it, const uint8_t *answer) {
    CHECK(!motemq_psa.accept(it, answer));
    return below(4);
}

static void call_something(void);

static void on_answer(void *context, motemq_code code, const motemq_message *answer) {
    (void)context;
    CHECK(is_asking && !answer == (code != MOTEMQ_OK));
    is_asking = false;
    answers += answer != NULL;
    call_something();
}

static bool on_piece(void *context, uint32_t offset, const uint8_t *bytes, size_t len) {
    (void)context;
    CHECK(is_fetching && bytes >= client.inbox && bytes + len < client.sending);
    CHECK(offset + len == transfer.progress.received && offset + len <= transfer.progress.total);
    pieces++;
    call_something();
    return below(20);
}

static void on_done(void *context, motemq_code code) {
    (void)context;
    CHECK(is_fetching && (code || transfer.progress.received == transfer.progress.total));
    is_fetching = false;
    call_something();
}

static void publish(void) {
    static const uint8_t payload[1200];
    motemq_message message = {.topic = "a/b", .payload = payload, .qos = (uint8_t)below(2)};
    message.payload_len = below(4) ? below(20) : below(config.max_frame);
    message.taken_at_ms = below(8) ? 0 : near(1);
    if (below(8)) {
        motemq_publish(&client, &message);
    } else if (!motemq_request(&client, &message, "a/r", (uint32_t)near(2000), on_answer)) {
        CHECK(!is_asking);
        is_asking = true;
    }
}

static void call_something(void) {
    uint32_t choice = below(40);
    if (choice < 12) publish();
    if (choice == 12 || choice == 13) motemq_sleep(&client, (uint32_t)near(60));
    if (choice == 14) motemq_close(&client);
    if (choice == 15 && !motemq_fetch(&client, &transfer)) is_fetching = true;
    if (choice > 34) motemq_resume(&client);
}

static uint32_t now_ms(void *context) {
    (void)context;
    return clock_ms;
}

static int send_some(void *context, const uint8_t *bytes, size_t len) {
    (void)context;
    CHECK(config.open_stream ? is_open : len <= MMQ_MAX_DATAGRAM);
    CHECK(len > 0 && bytes >= client.inbox && bytes + len <= client.outbox);
    return below(100) ? (int)below((uint32_t)len + 1) : -1;
}

static int receive_some(void *context, uint8_t *room, size_t size) {
    (void)context;
    CHECK(size > 0 && (is_open || !config.open_stream));
    size_t len = unread.len < size ? unread.len : size;
    if (config.open_stream && len > 0) len = 1 + below((uint32_t)len);
    memcpy(room, mmq_take(&unread, len), len);
    return below(500) ? (int)len : -1;
}

static bool open_stream(void *context) {
    (void)context;
    CHECK(!is_open);
    unread.len = 0;
    return is_open = below(5);
}

static void close_stream(void *context) {
    (void)context;
    CHECK(is_open);
    is_open = false;
}

/* The parts of the buffer are one allocation, so the sanitizer cannot see a step between them. */
static void check_in_inbox(const void *start, size_t len) {
    const uint8_t *bytes = start;
    CHECK(bytes >= client.inbox && bytes + len < client.sending && bytes[len] == 0);
}

static bool on_message(void *context, const motemq_message *message) {
    (void)context;
    check_in_inbox(message->topic, strlen(message->topic));
    check_in_inbox(message->payload, message->payload_len);
    messages++;
    if (below(2))
        replies += !motemq_reply(&client, message, message->payload, message->payload_len);
    if (below(4) == 0) motemq_publish(&client, message);
    call_something();
    return below(2);
}

static void on_error(void *context, motemq_code code, const char *reason) {
    (void)context;
    errors += strlen(motemq_code_name(code)) + strlen(reason) > 0;
    call_something();
}

static void check_buffers(void) {
    CHECK(client.inbox_len < client.max_frame && client.sending_cursor <= client.sending_len);
    CHECK(client.sending + client.sending_len <= client.outbox);
    CHECK(client.outbox_len <= client.outbox_size);
    size_t at = 0, records = 0;
    for (; at < client.outbox_len; records++) at += (size_t)mmq_load(client.outbox + at, 2);
    CHECK(at == client.outbox_len && records == client.pending);
}

static void reset_device(void) {
    size_t size = MOTEMQ_MIN_STATE + below(300);
    uint8_t *state = calloc(size, 1);
    CHECK(state);
    size_t len = motemq_save(&client, state, size);
    CHECK(!is_asking && !is_fetching);
    uint32_t pending = motemq_get_status(&client).pending;
    CHECK(len > 4 && len <= size && motemq_init(&client, &config) == MOTEMQ_OK);
    bool is_damaged = below(2);
    if (is_damaged) {
        /* With a checksum that fits, so that the damage is read. */
        state[4 + below((uint32_t)len - 4)] = (uint8_t)below(256);
        mmq_store(state, 4, mmq_hash(UINT32_C(2166136261), state + 4, len - 4));
    }
    bool is_restored = motemq_restore(&client, state, size, below(100000));
    CHECK(is_damaged || (is_restored && client.pending == pending));
    restores += is_restored;
    free(state);
}

static void step(void) {
    if (unread.len == 0) {
        mmq_writer out = {input, 0, sizeof input, false};
        if (config.open_stream) {
            put_frame(&out);
        } else {
            put_datagram(&out);
        }
        damage(input, &out.len);
        unread = (mmq_reader){input, out.len, false};
    }
    call_something();
    uint32_t wait = motemq_poll(&client);
    check_buffers();
    sleeps += motemq_get_status(&client).state == MOTEMQ_ASLEEP;
    clock_ms += below(4) && client.phase != MMQ_DOWN ? below(100) : wait;
    if (below(60) == 0) reset_device();
}

static void run(void) {
    static const motemq_subscription subscriptions[] = {{"a/#", NULL, 0}, {"b/+", "g", 1}};
    static struct motemq_encryption encryption;
    random_state = seed;
    uint16_t max_frame = (uint16_t)(64 + below(below(2) ? 100 : 1079));
    size_t outbox = below(1500);
    config = (motemq_config){.name = "fuzz",
                             .subscriptions = subscriptions,
                             .subscription_count = below(3),
                             .seed = seed + 1,
                             .buffer_size = MOTEMQ_UDP_BUFFER(max_frame, outbox),
                             .max_frame = max_frame,
                             .drop_newest = below(2),
                             .now_ms = now_ms,
                             .send = send_some,
                             .receive = receive_some,
                             .on_message = on_message,
                             .on_error = on_error};
    /* Few are encrypted, since a handshake takes as long as many other runs. */
    if (seed % 200 == 0) {
        encryption = motemq_psa;
        encryption.accept = accept_some;
        config.encryption = &encryption;
        config.access_key = config.secret = "fuzz";
    } else if (seed % 2 == 0) {
        config.open_stream = open_stream;
        config.close_stream = close_stream;
        config.buffer_size = MOTEMQ_STREAM_BUFFER((size_t)max_frame, outbox);
    }
    config.buffer = calloc(config.buffer_size, 1);
    transfer = (motemq_transfer){.topic = "a/f", .on_piece = on_piece, .on_done = on_done};
    is_open = is_asking = is_fetching = false;
    unread.len = 0;
    clock_ms = UINT32_MAX - below(100000);
    CHECK(motemq_init(&client, &config) == MOTEMQ_OK);
    for (int i = 0; i < STEPS; i++) step();
    free(config.buffer);
}

static int read_byte(void *context) {
    (void)context;
    return unread.len > 0 ? mmq_take_byte(&unread) : -1;
}

static bool write_byte(void *context, uint8_t byte) {
    mmq_put_byte(context, byte);
    return true;
}

/* Whatever came before it, a whole frame arrives if it fits. A damaged one never arrives changed.
 */
static void run_serial(void) {
    uint8_t bytes[4000], datagram[MMQ_MAX_DATAGRAM + 8], room[MMQ_MAX_DATAGRAM];
    mmq_writer out = {bytes, 0, sizeof bytes, false};
    motemq_serial line = {.context = &out, .read_byte = read_byte, .write_byte = write_byte};
    for (int i = 0; i < 3; i++) {
        size_t len = below(8) ? 1 + below(40) : sizeof datagram - below(16);
        for (size_t at = 0; at < len; at++) datagram[at] = (uint8_t)(0xc0 + below(32));
        out.len = 0;
        put_noise(&out, below(20));
        CHECK(motemq_serial_send(&line, datagram, len) == (int)len && !out.failed);
        bool is_damaged = below(2);
        /* Not the closing byte, or this frame could rightly arrive with the next one's opening. */
        if (is_damaged) bytes[below((uint32_t)out.len - 1)] = (uint8_t)(0xc0 + below(32));
        unread = (mmq_reader){bytes, out.len, false};
        size_t got = 0;
        while (unread.len > 0 && !got)
            got = (size_t)motemq_serial_receive(&line, room, sizeof room);
        CHECK(got ? got == len && memcmp(room, datagram, len) == 0
                  : is_damaged || len > sizeof room);
        serial_frames += got > 0;
    }
}

static char replay[64];
static size_t replay_len;

static void name_seed(int signal_number) {
    (void)signal_number;
    _exit(write(STDERR_FILENO, replay, replay_len) < 0 ? 2 : 1);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    CHECK(signal(SIGABRT, name_seed) != SIG_ERR);
    uint64_t first = strtoull(argv[1], NULL, 10), count = strtoull(argv[2], NULL, 10);
    for (seed = first; seed < first + count; seed++) {
        replay_len = (size_t)sprintf(replay, "to replay this: fuzz %" PRIu64 " 1\n", seed);
        run();
        run_serial();
    }
    printf("fuzzed %" PRIu64 " inputs: %lu deliveries, %lu errors, %lu sleeps, %lu restores\n",
           count * STEPS, messages, errors, sleeps, restores);
    CHECK(count < 1000 || (messages && errors && sleeps && restores && sealed_inputs));
    printf("and %lu replies, %lu answers, %lu pieces, %lu serial frames\n", replies, answers,
           pieces, serial_frames);
    CHECK(count < 1000 || (replies && answers && pieces && serial_frames));
    return 0;
}
