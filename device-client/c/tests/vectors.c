/* Holds the codec to the vectors and codes in docs/protocol.md, as the Rust wire crate is held.
 * Usage: vectors PROTOCOL_MD */
#include "../src/motemq/wire.h"
#include "check.h"

#include <string.h>

static const uint8_t T[] = {1, 2, 3, 4, 5, 6, 7, 8};
static const uint8_t L[] = {0xa1, 0xa2, 0xa3, 0xa4, 0xa5, 0xa6, 0xa7, 0xa8};
#define TIME_MS UINT64_C(1700000000000)

static char page[1 << 17];
static uint8_t vector[128], written[128];
static mmq_writer out = {written, 0, sizeof written, false};
static unsigned checked;

static mmq_reader read_hex(const char *at) {
    mmq_reader bytes = {vector, 0, false};
    for (char *end; *at != '`' && *at != '\n'; at = end) {
        CHECK(bytes.len < sizeof vector - 1);
        vector[bytes.len++] = (uint8_t)strtoul(at, &end, 16);
    }
    checked++;
    return bytes;
}

/* The bytes in the last cell of a table's row. */
static mmq_reader find(const char *table, const char *name) {
    char start[64];
    snprintf(start, sizeof start, "\n| %s |", table);
    const char *at = strstr(strstr(page, "\n## Vectors"), start);
    CHECK(at);
    snprintf(start, sizeof start, "\n| %s |", name);
    at = strstr(at, start);
    CHECK(at);
    at = strstr(at, "` |\n");
    CHECK(at);
    while (at[-1] != '`') at--;
    return read_hex(at);
}

static void expect_written(const char *table, const char *name) {
    mmq_reader expected = find(table, name);
    if (out.len != expected.len || memcmp(written, vector, out.len) != 0) {
        check_failed(__FILE__, __LINE__, name);
    }
    out.len = 0;
}

static void expect_frame(bool was_written, const char *name) {
    CHECK(was_written);
    expect_written("From the client", name);
}

/* The other rows are frames and options that this client never sends. */
static void client_frames(void) {
    motemq_config config = {0};
    mmq_hello hello = {&config, T, 1142, 16, 60, 0};
    expect_frame(mmq_put_hello(&out, &hello), "Hello");
    expect_frame(mmq_put_empty(&out, MMQ_GOODBYE), "Goodbye");
    expect_frame(mmq_put_empty(&out, MMQ_PING), "Ping");
    motemq_message message = {.topic = "a/b", .payload = "hi", .payload_len = 2};
    expect_frame(mmq_put_publish(&out, &message, 0, 0, false), "Publish at QoS 0");
    message.qos = 1;
    expect_frame(mmq_put_publish(&out, &message, 1, 0, false), "Publish at QoS 1");
    motemq_subscription own = {"a/#", NULL, 0}, group = {"a/+", "g", 1};
    expect_frame(mmq_put_subscribe(&out, &own, 2), "Subscribe");
    expect_frame(mmq_put_subscribe(&out, &group, 3), "Subscribe to a group");
    expect_frame(mmq_put_ack(&out, MMQ_ACK, 7), "Ack");
    expect_frame(mmq_put_ack(&out, MMQ_NACK, 128), "Nack");
    expect_frame(mmq_put_sleep(&out, 7, 600), "Sleep");
    expect_frame(mmq_put_read(&out, 8, "a/b", 300, 199), "Read");

    message.taken_at_ms = TIME_MS;
    CHECK(mmq_put_publish(&out, &message, 1, 0, false));
    mmq_reader option = find("Option", "`TAKEN_AT`");
    CHECK(out.len <= sizeof written && out.len > message.payload_len + option.len);
    const uint8_t *options = written + out.len - message.payload_len - option.len;
    CHECK(options[-1] == option.len && memcmp(options, vector, option.len) == 0);
    out.len = 0;
}

static mmq_frame parse(const char *name) {
    mmq_reader in = find("From the broker", name);
    mmq_frame frame;
    mmq_reader body = mmq_take_bytes(&in);
    CHECK(mmq_parse_frame(&body, &frame) && in.len == 0);
    return frame;
}

static bool is_hi(const motemq_message *message) {
    return strcmp(message->topic, "a/b") == 0 && strcmp(message->payload, "hi") == 0 &&
           message->payload_len == 2 && message->id == 1000 && message->taken_at_ms == 0;
}

static void broker_frames(void) {
    CHECK(parse("Padding").type == 0 && parse("Pong").type == 3 && parse("Done").type == 5);
    mmq_frame it = parse("Welcome");
    CHECK(it.type == MMQ_WELCOME && it.keep_alive_s == 60 && it.time_ms == TIME_MS);
    CHECK(it.capabilities == 1);
    it = parse("Close");
    CHECK(it.type == MMQ_CLOSE && it.code == MOTEMQ_TIMED_OUT && strcmp(it.reason, "late") == 0);
    it = parse("Confirm");
    CHECK(it.type == MMQ_CONFIRM && it.number == 2);
    it = parse("Refuse");
    CHECK(it.type == MMQ_REFUSE && it.number == 1 && it.code == MOTEMQ_QUEUE_FULL);
    CHECK(strcmp(it.reason, "full") == 0);
    it = parse("Deliver at QoS 0");
    CHECK(it.type == MMQ_DELIVER && is_hi(&it.message) && !it.message.qos && it.message.retain);
    it = parse("Deliver at QoS 1");
    CHECK(is_hi(&it.message) && it.number == 7 && it.message.qos == 1 && !it.message.retain);
    it = parse("Asleep");
    CHECK(it.type == MMQ_ASLEEP && it.round == 7 && it.time_ms == TIME_MS);
    it = parse("Piece");
    mmq_piece piece;
    CHECK(it.type == MMQ_PIECE && mmq_parse_piece(it.rest, &piece));
    CHECK(piece.number == 8 && piece.offset == 300 && piece.total == 302);
    CHECK(piece.hash.len == 2 && memcmp(piece.hash.at, "\xaa\xbb", 2) == 0);
    CHECK(piece.payload.len == 2 && memcmp(piece.payload.at, "hi", 2) == 0);
}

/* Checks a Data in both directions. `out` gets its frames from `frames`. */
static void expect_data(const char *name, mmq_data data, const char *frames, size_t len) {
    mmq_put_datagram(&out, MMQ_DATA, L);
    mmq_put_data(&out, &data);
    mmq_put(&out, frames, len);
    mmq_reader in = {written + 2 + MMQ_TOKEN, out.len - 2 - MMQ_TOKEN, false};
    expect_written("Datagram", name);
    mmq_data read;
    mmq_take_data(&in, &read);
    CHECK(!in.failed && in.len == len && read.packet == data.packet && read.ack == data.ack);
    CHECK(read.first == data.first && read.gap == data.gap && read.is_ordered == data.is_ordered);
}

static void expect_datagram(const char *name, uint8_t type, const uint8_t *token, const void *rest,
                            size_t len) {
    mmq_put_datagram(&out, type, token);
    mmq_put(&out, rest, len);
    expect_written("Datagram", name);
}

static void datagrams(void) {
    expect_datagram("Knock", MMQ_KNOCK, T, NULL, 0);
    expect_datagram("Invite", MMQ_INVITE, T, L, sizeof L);
    expect_datagram("Reset", MMQ_RESET, L, NULL, 0);
    expect_datagram("Challenge", MMQ_CHALLENGE, L, T, sizeof T);
    expect_datagram("Response", MMQ_RESPONSE, L, T, sizeof T);
    expect_datagram("Deny", MMQ_DENY, L, "\4no", 3);
    expect_data("Ordered Data", (mmq_data){300, 2, 5, false, true}, "\1\3\2\11\7", 5);
    expect_data("Loose Data", (mmq_data){3, 1, 0, false, false}, "\4\5\310hi", 5);
    expect_data("Bare Data", (mmq_data){4, 2, 0, true, false}, NULL, 0);
}

static int read_byte(void *context) {
    mmq_reader *in = context;
    return in->len > 0 ? mmq_take_byte(in) : -1;
}

static bool write_byte(void *context, uint8_t byte) {
    (void)context;
    mmq_put_byte(&out, byte);
    return true;
}

static void serial_line(void) {
    static const uint8_t knock[] = {1, 0, 0xc0, 0xdb, 3, 4, 5, 6, 7, 8};
    const char *section = strstr(page, "\n## Serial lines");
    CHECK(section && strstr(section, "```text\n"));
    const mmq_reader framed = read_hex(strstr(section, "```text\n") + strlen("```text\n"));
    mmq_reader in = framed;
    motemq_serial line = {.context = &in, .read_byte = read_byte, .write_byte = write_byte};
    CHECK(motemq_serial_send(&line, knock, sizeof knock) == sizeof knock);
    CHECK(out.len == framed.len && memcmp(written, vector, out.len) == 0);
    out.len = 0;

    /* No flipped bit gets through, and none costs the frame after it. */
    uint8_t room[sizeof knock];
    for (size_t bit = 8; bit < 8 * (framed.len - 1); bit++) {
        vector[bit / 8] ^= (uint8_t)(1 << bit % 8);
        in = framed;
        CHECK(motemq_serial_receive(&line, room, sizeof room) == 0);
        vector[bit / 8] ^= (uint8_t)(1 << bit % 8);
        in = framed;
        CHECK(motemq_serial_receive(&line, room, sizeof room) == sizeof knock);
        CHECK(memcmp(room, knock, sizeof knock) == 0);
    }
}

static void codes(void) {
    const char *table = strstr(page, "\n## Codes");
    CHECK(table);
    for (int code = 1; code <= MOTEMQ_OUT_OF_ORDER; code++) {
        char row[64];
        snprintf(row, sizeof row, "\n| %d | `%s` |", code, motemq_code_name((motemq_code)code));
        CHECK(strstr(table, row));
    }
    CHECK(strcmp(motemq_code_name(255), "unknown") == 0);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    FILE *file = fopen(argv[1], "r");
    CHECK(file && fread(page, 1, sizeof page - 1, file) > 0 && feof(file) && fclose(file) == 0);
    CHECK(strstr(page, "\n## Vectors"));
    client_frames();
    broker_frames();
    datagrams();
    serial_line();
    codes();
    printf("%u vectors match\n", checked);
    return 0;
}
