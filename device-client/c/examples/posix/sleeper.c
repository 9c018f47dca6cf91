/* A sleeping sensor on encrypted UDP. It publishes the load average to sensors/KEY, prints what
 * came to commands/KEY, and sleeps. Only `kept` lasts from one wake to the next, as on a board.
 *
 *     MOTEMQ_SECRET=... ./sleeper 127.0.0.1 18602 KEY SECONDS
 */
#define _DEFAULT_SOURCE

#include <motemq.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

/* With the broker away, a wake ends after this long, and its reading waits for a later one. */
enum { AWAKE_MS = 3000 };

static uint8_t kept[4096];
static int udp;

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static uint32_t now_ms(void *context) {
    (void)context;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)now.tv_sec * 1000 + (uint32_t)(now.tv_nsec / 1000000);
}

static int send_datagram(void *context, const uint8_t *bytes, size_t len) {
    (void)context;
    return (int)send(udp, bytes, len, MSG_DONTWAIT);
}

static int receive_datagram(void *context, uint8_t *room, size_t size) {
    (void)context;
    return (int)recv(udp, room, size, MSG_DONTWAIT);
}

static bool on_message(void *context, const motemq_message *message) {
    (void)context;
    printf("command: %s\n", (const char *)message->payload);
    return fflush(stdout) == 0;
}

static void on_error(void *context, motemq_code code, const char *reason) {
    (void)context;
    fprintf(stderr, "%s: %s\n", motemq_code_name(code), reason);
}

static void open_socket(const char *host, const char *port) {
    struct addrinfo wanted = {.ai_socktype = SOCK_DGRAM}, *found;
    int error = getaddrinfo(host, port, &wanted, &found);
    if (error) fail(gai_strerror(error));
    udp = socket(found->ai_family, SOCK_DGRAM, 0);
    if (udp < 0 || connect(udp, found->ai_addr, found->ai_addrlen)) fail("no route to the broker");
    freeaddrinfo(found);
}

static void wake(const motemq_config *config, const char *topic, uint32_t seconds) {
    motemq_client client;
    motemq_code code = motemq_init(&client, config);
    if (code) fail(motemq_code_name(code));
    motemq_restore(&client, kept, sizeof kept, seconds * 1000);

    double load;
    char text[32];
    if (getloadavg(&load, 1) != 1) fail("the load average cannot be read");
    snprintf(text, sizeof text, "%.2f", load);
    motemq_message reading = {
        .topic = topic, .payload = text, .payload_len = strlen(text), .qos = 1};
    code = motemq_publish(&client, &reading);
    if (code) fail(motemq_code_name(code));

    motemq_sleep(&client, seconds);
    for (uint32_t start = now_ms(NULL), spent = 0; spent < AWAKE_MS; spent = now_ms(NULL) - start) {
        uint32_t wait = motemq_poll(&client), left = AWAKE_MS - spent;
        motemq_state state = motemq_get_status(&client).state;
        if (state == MOTEMQ_ASLEEP || state == MOTEMQ_STOPPED) break;
        struct pollfd readable = {udp, POLLIN, 0};
        poll(&readable, 1, (int)(wait < left ? wait : left));
    }
    motemq_save(&client, kept, sizeof kept);
}

int main(int argc, char **argv) {
    const char *secret = getenv("MOTEMQ_SECRET");
    uint32_t seconds = argc == 5 ? (uint32_t)strtoul(argv[4], NULL, 10) : 0;
    if (!secret || !seconds) fail("usage: MOTEMQ_SECRET=... sleeper HOST PORT KEY SECONDS");
    open_socket(argv[1], argv[2]);

    static uint8_t buffer[MOTEMQ_UDP_BUFFER(256, sizeof kept)];
    char topic[128], filter[128];
    snprintf(topic, sizeof topic, "sensors/%s", argv[3]);
    snprintf(filter, sizeof filter, "commands/%s", argv[3]);
    motemq_subscription commands = {.filter = filter, .qos = 1};
    motemq_config config = {
        .name = argv[3],
        .session = true,
        .subscriptions = &commands,
        .subscription_count = 1,
        .access_key = argv[3],
        .secret = secret,
        .encryption = &motemq_psa,
        .buffer = buffer,
        .buffer_size = sizeof buffer,
        .now_ms = now_ms,
        .send = send_datagram,
        .receive = receive_datagram,
        .on_message = on_message,
        .on_error = on_error,
    };
    for (;; sleep(seconds)) wake(&config, topic, seconds);
}
