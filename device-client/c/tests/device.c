/* A device for scenarios.py to steer. Its settings are environment variables. It reads one command
 * a line, prints a line for each message and error, and ends its answer with a status line. */
#define _DEFAULT_SOURCE

#include "../src/motemq.h"
#include "check.h"
#include "link.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <time.h>

static motemq_client client;
static motemq_config config;
static lossy_link wire;
static motemq_serial serial;
static uint64_t started_ms, speed;
/* These two outlast a reset, as flash does. */
static uint8_t flash[65536];
static motemq_progress stored;
static motemq_transfer transfer;

static uint64_t number(const char *text) { return text ? strtoull(text, NULL, 10) : 0; }

static uint64_t real_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static uint32_t now_ms(void *context) {
    (void)context;
    return (uint32_t)((real_ms() - started_ms) * speed);
}

static bool on_message(void *context, const motemq_message *message) {
    (void)context;
    printf("message %s %d %d %" PRIu64 " %s\n", message->topic, message->qos, message->retain,
           message->taken_at_ms, (const char *)message->payload);
    motemq_code code = motemq_reply(&client, message, message->payload, message->payload_len);
    CHECK(code == MOTEMQ_OK || code == MOTEMQ_NOT_FOUND);
    return true;
}

static void on_answer(void *context, motemq_code code, const motemq_message *answer) {
    (void)context;
    printf("outcome %s\n", answer ? (const char *)answer->payload : motemq_code_name(code));
}

static bool on_piece(void *context, uint32_t offset, const uint8_t *bytes, size_t len) {
    (void)context;
    CHECK(offset + len <= sizeof flash);
    memcpy(flash + offset, bytes, len);
    stored = transfer.progress;
    printf("piece %" PRIu32 " ", offset);
    for (size_t i = 0; i < len; i++) printf("%02x", bytes[i]);
    puts("");
    return true;
}

static bool read_flash(void *context, uint32_t offset, uint8_t *room, size_t len) {
    (void)context;
    memcpy(room, flash + offset, len);
    return true;
}

static void on_done(void *context, motemq_code code) {
    (void)context;
    printf("outcome %s\n", motemq_code_name(code));
    if (code) return;
    CHECK(motemq_verify(&stored, read_flash, NULL));
    flash[stored.total - 1] ^= 1;
    CHECK(!motemq_verify(&stored, read_flash, NULL));
    flash[stored.total - 1] ^= 1;
}

static bool is_udp(void) { return config.context == &wire && !wire.is_stream; }

static void on_error(void *context, motemq_code code, const char *reason) {
    (void)context;
    printf("error %s %s\n", motemq_code_name(code), reason);
}

static void start(void) {
    started_ms = real_ms();
    config.seed++;
    CHECK(motemq_init(&client, &config) == MOTEMQ_OK);
    if (is_udp()) CHECK(link_open(&wire));
    if (config.context != &serial) return;
    serial = (motemq_serial){.context = &wire, .read_byte = line_read, .write_byte = line_write};
    for (const char *at = "rst:0x5 (DEEPSLEEP_RESET)\r\n\xc0\xff\xdb"; *at; at++) {
        line_write(&wire, (uint8_t)*at);
    }
}

/* As a deep sleep: the RAM is lost, the clock starts again, and the port is new. */
static void reset(uint32_t slept_ms) {
    static uint8_t state[8192];
    CHECK(motemq_save(&client, state, sizeof state) > 0);
    if (is_udp()) link_close(&wire);
    memset(config.buffer, 0xee, config.buffer_size);
    start();
    CHECK(motemq_restore(&client, state, sizeof state, slept_ms));
}

static void poll_once(void) {
    uint64_t wait = motemq_poll(&client) / speed;
    struct pollfd readable = {wire.socket, POLLIN, 0};
    poll(&readable, 1, wait < 5 ? (int)wait : 5);
}

static void obey(char *line) {
    const char *command = strtok(line, " \n"), *argument = strtok(NULL, " \n");
    CHECK(command);
    if (strcmp(command, "publish") == 0) {
        motemq_message message = {.topic = argument, .qos = (uint8_t)number(strtok(NULL, " "))};
        message.payload = strtok(NULL, "\n");
        CHECK(message.payload);
        message.payload_len = strlen(message.payload);
        motemq_code code = motemq_publish(&client, &message);
        CHECK(code == MOTEMQ_OK || (code == MOTEMQ_QUEUE_FULL && config.drop_newest));
    } else if (strcmp(command, "ask") == 0) {
        uint32_t timeout_ms = (uint32_t)number(strtok(NULL, " "));
        motemq_message message = {.topic = argument, .payload = strtok(NULL, "\n")};
        CHECK(message.payload);
        message.payload_len = strlen(message.payload);
        CHECK(!motemq_request(&client, &message, "commands/answer", timeout_ms, on_answer));
    } else if (strcmp(command, "fetch") == 0) {
        transfer = (motemq_transfer){
            .topic = "firmware", .progress = stored, .on_piece = on_piece, .on_done = on_done};
        CHECK(motemq_fetch(&client, &transfer) == MOTEMQ_OK);
    } else if (strcmp(command, "sleep") == 0) {
        CHECK(motemq_sleep(&client, (uint32_t)number(argument)) == MOTEMQ_OK);
    } else if (strcmp(command, "reset") == 0) {
        reset((uint32_t)number(argument));
    } else if (strcmp(command, "close") == 0) {
        motemq_close(&client);
    } else if (strcmp(command, "resume") == 0) {
        motemq_resume(&client);
    } else {
        CHECK(strcmp(command, "poll") == 0);
        poll_once();
    }
}

static void configure(void) {
    static const motemq_subscription commands = {"commands/#", NULL, 1};
    static const motemq_message will = {
        .topic = "will", .payload = "gone", .payload_len = 4, .qos = 1};
    const char *host = getenv("HOST");
    CHECK(host && inet_pton(AF_INET, host, &wire.broker.sin_addr) == 1);
    wire.broker.sin_family = AF_INET;
    wire.broker.sin_port = htons((uint16_t)number(getenv("PORT")));
    wire.is_stream = getenv("STREAM");
    wire.loss_percent = (uint32_t)number(getenv("LOSS"));
    wire.seed = number(getenv("SEED"));
    wire.socket = -1;
    speed = getenv("SPEED") ? number(getenv("SPEED")) : 1;
    size_t outbox = number(getenv("OUTBOX"));
    CHECK(outbox <= 65536);
    config = (motemq_config){.name = "device",
                             .session = true,
                             .subscriptions = &commands,
                             .subscription_count = 1,
                             .will = &will,
                             .keep_alive_s = (uint16_t)number(getenv("KEEP_ALIVE")),
                             .access_key = getenv("KEY"),
                             .secret = getenv("SECRET"),
                             .buffer_size = MOTEMQ_UDP_BUFFER(256, outbox),
                             .drop_newest = getenv("DROP_NEWEST"),
                             .context = &wire,
                             .now_ms = now_ms,
                             .send = link_send,
                             .receive = link_receive,
                             .on_message = on_message,
                             .on_error = on_error};
    if (wire.is_stream) {
        config.open_stream = link_open;
        config.close_stream = link_close;
        config.buffer_size = MOTEMQ_STREAM_BUFFER(256, outbox);
    } else if (config.access_key) {
        config.encryption = &motemq_psa;
        wire.flips_bits = true;
    }
    const char *port = getenv("SERIAL");
    if (port) {
        line_open(&wire, port);
        config.context = &serial;
        config.send = motemq_serial_send;
        config.receive = motemq_serial_receive;
    }
    config.buffer = malloc(config.buffer_size);
}

int main(void) {
    static const char *const states[] = {"stopped", "connecting", "connected", "asleep"};
    configure();
    start();
    for (char line[512]; fgets(line, sizeof line, stdin);) {
        obey(line);
        motemq_status status = motemq_get_status(&client);
        printf("status %s %" PRIu32 " %" PRIu32 " %" PRIu32 " %u %u %u\n", states[status.state],
               status.pending, status.dropped, status.rejected, wire.sent, wire.received,
               wire.flipped);
        CHECK(fflush(stdout) == 0);
    }
    free(config.buffer);
    return 0;
}
