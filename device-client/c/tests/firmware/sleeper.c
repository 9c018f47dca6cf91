/* Publishes a count and the first letter of the latest command, and then resets. */
#include "../../src/motemq.h"
#include "board.h"

enum { AWAKE_MS = 1500, ASLEEP_MS = 50 };

/* QEMU starts with this zeroed. */
extern struct {
    uint32_t count;
    char command;
    uint8_t state[1024];
} kept;

static bool on_message(void *context, const motemq_message *message) {
    (void)context;
    kept.command = *(const char *)message->payload;
    return true;
}

static void publish(motemq_client *client) {
    char text[] = "00000 -";
    uint32_t rest = kept.count;
    for (int i = 4; i >= 0; i--, rest /= 10) text[i] = (char)('0' + rest % 10);
    if (kept.command) text[6] = kept.command;
    motemq_message reading = {.topic = "readings", .payload = text, .payload_len = 7, .qos = 1};
    if (motemq_publish(client, &reading) == MOTEMQ_OK) kept.count++;
}

void board_main(void) {
    static uint8_t buffer[MOTEMQ_UDP_BUFFER(128, 1024)];
    static const motemq_subscription commands = {"commands", "board", 1};
    static const motemq_config config = {.name = "board",
                                         .subscriptions = &commands,
                                         .subscription_count = 1,
                                         .buffer = buffer,
                                         .buffer_size = sizeof buffer,
                                         .max_frame = 128,
                                         .now_ms = board_now_ms,
                                         .send = board_send,
                                         .receive = board_receive,
                                         .on_message = on_message};
    static motemq_client client;
    if (motemq_init(&client, &config) != MOTEMQ_OK) return;
    motemq_restore(&client, kept.state, sizeof kept.state, ASLEEP_MS);
    publish(&client);
    motemq_sleep(&client, 1);
    while (board_now_ms(NULL) < AWAKE_MS && motemq_get_status(&client).state != MOTEMQ_ASLEEP) {
        motemq_poll(&client);
    }
    motemq_save(&client, kept.state, sizeof kept.state);
    for (uint32_t since = board_now_ms(NULL); board_now_ms(NULL) - since < ASLEEP_MS;) board_idle();
}
