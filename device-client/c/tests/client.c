/* The client against a scripted peer and a pretend clock, for what a real broker cannot be made to
 * do on cue. */
#include "../src/motemq/internal.h"
#include "check.h"

#include <string.h>

#define TIME_MS UINT64_C(1700000000000)
#define LINK "\xa1\xa2\xa3\xa4\xa5\xa6\xa7\xa8"
/* The arguments for a string literal that may hold zeros. */
#define BYTES(literal) (literal), sizeof(literal) - 1

static motemq_client client;
static motemq_config config;
static uint8_t buffer[MOTEMQ_UDP_BUFFER(256, 100000)], state[1000];
static uint32_t clock_ms;
static uint8_t incoming[MMQ_MAX_DATAGRAM], sent[MMQ_MAX_DATAGRAM];
static size_t incoming_len, sent_len;
static unsigned sends, messages;
static motemq_code last_error;
static bool acks, is_link_dead;
/* The peer's side of the link. */
static mmq_data peer;
/* The QoS 1 publishes that the peer got. */
static struct {
    uint64_t number, behind, taken_at_ms, ttl_ms;
    uint8_t correlation[MMQ_TOKEN];
    char letter;
} got[5000];
static size_t got_len;

static uint32_t now_ms(void *context) {
    (void)context;
    return clock_ms;
}

static void note_publish(mmq_reader frame) {
    if (mmq_take_byte(&frame) != MMQ_PUBLISH || !mmq_take_bool(&frame)) return;
    CHECK(got_len < sizeof got / sizeof *got);
    got[got_len].number = mmq_take_varint(&frame);
    got[got_len].behind = mmq_take_varint(&frame);
    mmq_take(&frame, 2);
    mmq_take_bytes(&frame);
    mmq_reader options = mmq_take_bytes(&frame);
    got[got_len].taken_at_ms = 0;
    while (options.len > 0) {
        uint8_t tag = mmq_take_byte(&options);
        mmq_reader value = mmq_take_bytes(&options);
        CHECK(!options.failed);
        if (tag == 38) got[got_len].taken_at_ms = mmq_take_varint(&value);
        if (tag == MMQ_TTL) got[got_len].ttl_ms = mmq_take_varint(&value);
        if (tag == MMQ_CORRELATION && value.len == MMQ_TOKEN)
            memcpy(got[got_len].correlation, value.at, value.len);
    }
    got[got_len++].letter = (char)mmq_take_byte(&frame);
}

static int send_datagram(void *context, const uint8_t *bytes, size_t len) {
    (void)context;
    memcpy(sent, bytes, len);
    sent_len = len;
    sends++;
    if (sent[1] != MMQ_DATA || is_link_dead) return (int)len;
    mmq_reader in = {sent + 2 + MMQ_TOKEN, len - 2 - MMQ_TOKEN, false};
    mmq_data data;
    mmq_take_data(&in, &data);
    while (data.is_ordered && in.len > 0) {
        mmq_reader frame = mmq_take_bytes(&in);
        CHECK(!in.failed);
        if (data.first++ != peer.ack) continue;
        peer.ack++;
        note_publish(frame);
    }
    return (int)len;
}

static int receive_datagram(void *context, uint8_t *room, size_t size) {
    (void)context;
    size_t len = incoming_len;
    CHECK(len <= size);
    memcpy(room, incoming, len);
    incoming_len = 0;
    return (int)len;
}

static bool on_message(void *context, const motemq_message *message) {
    (void)context;
    CHECK(strcmp(message->topic, "t") == 0 && strcmp(message->payload, "hi") == 0);
    messages++;
    return acks;
}

static void on_error(void *context, motemq_code code, const char *reason) {
    (void)context;
    CHECK(*reason);
    last_error = code;
}

/* A client whose outbox holds `capacity` of publish()'s messages, and whose clock soon wraps. */
static void start(size_t capacity, bool drop_newest) {
    config = (motemq_config){.buffer = buffer,
                             .buffer_size = MOTEMQ_UDP_BUFFER(256, capacity * 14),
                             .drop_newest = drop_newest,
                             .now_ms = now_ms,
                             .send = send_datagram,
                             .receive = receive_datagram,
                             .on_message = on_message,
                             .on_error = on_error};
    clock_ms = UINT32_MAX - 2000;
    got_len = sends = messages = last_error = 0;
    CHECK(motemq_init(&client, &config) == MOTEMQ_OK);
}

static motemq_status status(void) { return motemq_get_status(&client); }

static motemq_code publish(char letter) {
    motemq_message message = {.topic = "t", .payload = &letter, .payload_len = 1, .qos = 1};
    return motemq_publish(&client, &message);
}

static bool got_letters(const char *letters) {
    for (size_t i = 0; i < got_len; i++) {
        if (got[i].letter != letters[i]) return false;
    }
    return letters[got_len] == 0;
}

static bool sent_ends_with(const char *bytes, size_t len) {
    return sent_len >= len && memcmp(sent + sent_len - len, bytes, len) == 0;
}

static uint32_t arrive(uint8_t type, const void *token, const void *rest, size_t len) {
    mmq_writer out = {incoming, 0, sizeof incoming, false};
    mmq_put_datagram(&out, type, token);
    if (type == MMQ_DATA) mmq_put_data(&out, &peer);
    mmq_put(&out, rest, len);
    incoming_len = out.len;
    return motemq_poll(&client);
}

/* Acknowledges everything, with one ordered frame or none. Returns the client's wait. */
static uint32_t say(const void *frame, size_t len) {
    peer.packet++;
    peer.is_ordered = len > 0;
    uint32_t wait = arrive(MMQ_DATA, LINK, frame, len);
    peer.first += peer.is_ordered;
    return wait;
}

/* Confirms, or refuses with `code`. */
static uint32_t answer(uint64_t number, motemq_code code) {
    uint8_t frame[16];
    mmq_writer out = {frame, 1, sizeof frame, false};
    mmq_put_byte(&out, code ? MMQ_REFUSE : MMQ_CONFIRM);
    mmq_put_varint(&out, number);
    mmq_put_byte(&out, code);
    mmq_put(&out, "\1x", code ? 2 : 1);
    frame[0] = (uint8_t)(out.len - 1);
    return say(frame, out.len);
}

/* Plays the broker from the next Knock to a Welcome at TIME_MS, with a keep-alive of 60 s. */
static void welcome(void) {
    unsigned before = sends;
    for (uint32_t wait = motemq_poll(&client); sends == before; wait = motemq_poll(&client)) {
        CHECK(wait <= 8000);
        clock_ms += wait;
    }
    CHECK(sent[1] == MMQ_KNOCK);
    peer = (mmq_data){0};
    got_len = 0;
    arrive(MMQ_INVITE, sent + 2, BYTES(LINK));
    say(BYTES("\x0e\x01\x01\x80\x80\x80\x02\x3c\x00\x80\xd0\x95\xff\xbc\x31"));
    CHECK(status().state == MOTEMQ_CONNECTED);
}

static void reset_device(size_t state_size, uint32_t slept_ms) {
    CHECK(motemq_save(&client, state, state_size) > 0);
    CHECK(publish('x') == MOTEMQ_SHUTTING_DOWN);
    memset(buffer, 0xee, sizeof buffer);
    clock_ms = 0;
    CHECK(motemq_init(&client, &config) == MOTEMQ_OK);
    CHECK(motemq_restore(&client, state, state_size, slept_ms));
}

static void the_chosen_end_gives_way_and_the_rest_are_dated(bool drop_newest) {
    start(3, drop_newest);
    for (int i = 0; i < 5; i++, clock_ms += 2000) {
        CHECK(publish("abcde"[i]) == (drop_newest && i >= 3 ? MOTEMQ_QUEUE_FULL : MOTEMQ_OK));
    }
    CHECK(status().pending == 3 && status().dropped == 2 && status().time_ms == 0);
    welcome();
    CHECK(got_letters(drop_newest ? "abc" : "cde") && status().time_ms == TIME_MS);
    CHECK(got[0].taken_at_ms == TIME_MS - (drop_newest ? 10000 : 6000));
    CHECK(got[2].taken_at_ms == got[0].taken_at_ms + 4000 && got[2].behind == 2);
    answer(got[0].number, MOTEMQ_OK);
    publish('f');
    motemq_poll(&client);
    CHECK(got[3].letter == 'f' && got[3].taken_at_ms == 0 && got[3].behind == 2);
}

static void a_message_that_gave_way_but_arrived_is_not_counted(void) {
    start(1, false);
    publish('a');
    welcome();
    publish('b');
    CHECK(status().dropped == 1);
    answer(got[0].number, MOTEMQ_OK);
    CHECK(status().dropped == 0 && status().pending == 1 && got_letters("ab"));
}

static void a_refused_message_is_tried_again_unless_that_is_hopeless(void) {
    start(3, true);
    publish('a');
    publish('b');
    publish('c');
    welcome();
    answer(got[0].number, MOTEMQ_TOO_LARGE);
    answer(got[1].number, MOTEMQ_QUEUE_FULL);
    uint32_t wait = answer(got[2].number, MOTEMQ_NOT_ALLOWED);
    CHECK(wait == 5000 && last_error == MOTEMQ_NOT_ALLOWED);
    CHECK(status().pending == 2 && status().rejected == 1 && status().dropped == 0);
    CHECK(publish('d') == MOTEMQ_OK && publish('e') == MOTEMQ_OK && status().dropped == 1);
    clock_ms += wait;
    motemq_poll(&client);
    CHECK(got_letters("abcbde") && got[3].taken_at_ms == TIME_MS);
}

static void a_resend_keeps_its_number_through_a_reset_of_either_side(void) {
    start(3, false);
    publish('a');
    welcome();
    uint64_t number = got[0].number;
    arrive(MMQ_RESET, LINK, NULL, 0);
    welcome();
    CHECK(got_letters("a") && got[0].number == number);
    reset_device(sizeof state, 60000);
    publish('b');
    welcome();
    CHECK(got_letters("ab") && got[0].number == number && got[1].number == number + 1);
}

static void numbers_stay_within_the_window(void) {
    start(5000, false);
    for (int i = 0; i < 5000; i++) publish('a');
    welcome();
    for (int i = 0; i < 300; i++) say(NULL, 0);
    CHECK(got_len == 4096 && got[4095].behind == 4095);
    answer(got[0].number, MOTEMQ_OK);
    CHECK(got_len == 4097);
}

static void numbers_outgrow_their_stored_bytes(void) {
    start(2, false);
    publish('a');
    welcome();
    for (int i = 0; i < 70000; i++) {
        uint64_t number = got[0].number;
        got_len = 0;
        publish('a');
        answer(number, MOTEMQ_OK);
        CHECK(got_len == 1 && got[0].number == number + 1 && status().pending == 1);
    }
}

static void a_link_is_replaced_before_its_packet_number_wraps(void) {
    start(1, false);
    welcome();
    client.packet = INT32_MAX;
    publish('a');
    motemq_poll(&client);
    welcome();
    CHECK(got_letters("a"));
}

static void a_silent_broker_is_pinged_and_then_given_up(void) {
    start(1, false);
    welcome();
    CHECK(motemq_poll(&client) == 60000);
    clock_ms += 60000;
    uint32_t pinged_at = clock_ms, wait = motemq_poll(&client);
    CHECK(sent_ends_with(BYTES("\1\3")));
    for (sends = 0; !last_error; wait = motemq_poll(&client)) clock_ms += wait;
    CHECK(last_error == MOTEMQ_TIMED_OUT && clock_ms - pinged_at == 15000);
    CHECK(sends >= 5 && sends <= 6 && status().state == MOTEMQ_CONNECTING);
}

static void a_final_close_stops_the_client_until_it_resumes(void) {
    start(1, false);
    publish('a');
    welcome();
    say(BYTES("\4\2\13\1x"));
    CHECK(last_error == MOTEMQ_OVERLOADED && status().state == MOTEMQ_CONNECTING);
    welcome();
    say(BYTES("\4\2\4\1x"));
    CHECK(last_error == MOTEMQ_NOT_ALLOWED && status().state == MOTEMQ_STOPPED);
    sends = 0;
    clock_ms += motemq_poll(&client);
    motemq_poll(&client);
    CHECK(sends == 0);
    motemq_resume(&client);
    welcome();
    CHECK(got_letters("a"));
}

#define DELIVERY "\x0b\7\7\0\1\1\0\1t\0hi"

static void a_delivery_is_acted_on_once_and_in_order(void) {
    start(1, false);
    welcome();
    acks = true;
    say(BYTES(DELIVERY));
    CHECK(messages == 1 && sent_ends_with(BYTES("\2\11\7")));
    peer.first--;
    say(BYTES(DELIVERY));
    peer.first++;
    say(BYTES(DELIVERY));
    CHECK(messages == 1);
    peer.first -= 2;
    acks = false;
    say(BYTES(DELIVERY));
    CHECK(messages == 2 && sent_ends_with(BYTES("\2\12\7")));

    peer.packet++;
    peer.is_ordered = false;
    for (int i = 0; i < 2; i++) arrive(MMQ_DATA, LINK, BYTES("\x0b\7\0\0\1\1\0\1t\0hi"));
    CHECK(messages == 3);
}

static void an_ack_outdates_a_sleep(void) {
    start(1, false);
    welcome();
    motemq_sleep(&client, 60);
    motemq_poll(&client);
    say(BYTES(DELIVERY));
    CHECK(sent_ends_with(BYTES("\3\17\2\74")));
    say(BYTES("\3\10\1\0"));
    CHECK(status().state == MOTEMQ_CONNECTED);
    sends = 0;
    CHECK(say(BYTES("\3\10\2\0")) > 3600000 && status().state == MOTEMQ_ASLEEP && sends == 0);
    clock_ms += 600000;
    motemq_resume(&client);
    motemq_poll(&client);
    CHECK(sent_ends_with(BYTES("\1\3")) && status().state == MOTEMQ_CONNECTED && !last_error);
}

static void a_state_is_taken_once_and_only_whole(void) {
    start(50, false);
    for (int i = 0; i < 50; i++) publish((char)('A' + i));
    CHECK(motemq_save(&client, state, MOTEMQ_MIN_STATE - 1) == 0 && status().pending == 50);
    size_t len = motemq_save(&client, state, MOTEMQ_MIN_STATE);
    CHECK(len <= MOTEMQ_MIN_STATE && status().pending == 12 && status().dropped == 38);
    start(10, false);
    for (size_t bit = 0; bit < 8 * len; bit++) {
        state[bit / 8] ^= (uint8_t)(1 << bit % 8);
        CHECK(!motemq_restore(&client, state, sizeof state, 0));
        state[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
    CHECK(motemq_restore(&client, state, sizeof state, 5000) && status().dropped == 40);
    welcome();
    CHECK(got_letters("ijklmnopqr") && got[0].taken_at_ms == TIME_MS - 5000);
    start(10, false);
    CHECK(!motemq_restore(&client, state, sizeof state, 0));
}

/* Later versions must read this. It holds `a`, taken 2 s before the save. */
static void a_state_of_the_first_format_is_read(void) {
    uint8_t saved[] = {0x32, 0x69, 0xff, 0xa0, 0x26, 0x00, 0x00, 0x00, 0x01, 0x01, 0x02, 0x03, 0x04,
                       0x05, 0x06, 0x07, 0x08, 0x20, 0xb8, 0x17, 0x00, 0x00, 0x00, 0x0e, 0x0e, 0x00,
                       0x01, 0x00, 0x00, 0xe8, 0x03, 0x00, 0x00, 0x00, 0x00, 0x74, 0x00, 0x61};
    start(1, false);
    CHECK(motemq_restore(&client, saved, sizeof saved, 5000));
    welcome();
    CHECK(got_letters("a") && got[0].taken_at_ms == TIME_MS - 7000);
}

static void new_firmware_keeps_the_messages_but_not_the_link(void) {
    start(3, false);
    welcome();
    publish('a');
    reset_device(sizeof state, 0);
    CHECK(status().state == MOTEMQ_CONNECTED);
    motemq_subscription added = {"t", NULL, 1};
    CHECK(motemq_save(&client, state, sizeof state) > 0);
    config.subscriptions = &added;
    config.subscription_count = 1;
    CHECK(!motemq_init(&client, &config) && motemq_restore(&client, state, sizeof state, 0));
    welcome();
    CHECK(got_letters("a"));
}

static void bad_messages_are_turned_away(void) {
    start(100, false);
    const char *bad[] = {NULL, "", "a/+", "#", "\xff", "\xc3", "\xc0\x80", "\xed\xa0\x80"};
    motemq_message message = {0};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        message.topic = bad[i];
        CHECK(motemq_publish(&client, &message) == MOTEMQ_INVALID_NAME);
    }
    message = (motemq_message){.topic = "\xc3\xa9/\xf0\x9f\x8c\xa1", .payload = state, .qos = 2};
    CHECK(motemq_publish(&client, &message) == MOTEMQ_UNSUPPORTED);
    message.qos = 1;
    message.payload_len = SIZE_MAX;
    CHECK(motemq_publish(&client, &message) == MOTEMQ_TOO_LARGE);
    message.payload_len = 256 - 32 - strlen(message.topic) + 1;
    CHECK(motemq_publish(&client, &message) == MOTEMQ_TOO_LARGE);
    message.payload_len--;
    message.taken_at_ms = 5;
    CHECK(motemq_publish(&client, &message) == MOTEMQ_OK);
    welcome();
    CHECK(got_len == 1 && got[0].taken_at_ms == 5);
}

static void bad_configs_are_turned_away(void) {
    start(1, false);
    const motemq_config good = config;
    config.access_key = config.secret = "in the clear";
    CHECK(motemq_init(&client, &config) == MOTEMQ_UNSUPPORTED);
    motemq_poll(&client);
    CHECK(sends == 0 && status().state == MOTEMQ_STOPPED);
    config = good;
    config.buffer_size = MOTEMQ_UDP_BUFFER(256, 0) - 1;
    CHECK(motemq_init(&client, &config) == MOTEMQ_TOO_LARGE);
    config = good;
    config.session = true;
    CHECK(motemq_init(&client, &config) == MOTEMQ_INVALID_NAME);
    config = good;
    config.subscription_count = 1;
    const motemq_subscription bad[] = {{"a+", NULL, 1}, {"#/a", NULL, 1}, {"a", "g/h", 1}};
    for (config.subscriptions = bad; config.subscriptions < bad + 3; config.subscriptions++) {
        CHECK(motemq_init(&client, &config) == MOTEMQ_INVALID_NAME);
    }
}

static unsigned outcomes;
static motemq_code outcome;

static void on_done(void *context, motemq_code code) {
    (void)context;
    outcomes++;
    outcome = code;
}

static void on_answer(void *context, motemq_code code, const motemq_message *reply) {
    CHECK(code || strcmp(reply->payload, "hi") == 0);
    on_done(context, code);
}

static bool ended_with(motemq_code code) {
    bool has_ended = outcomes == 1 && outcome == code;
    outcomes = 0;
    return has_ended;
}

static void start_asking(void) {
    static const motemq_subscription all = {"#", NULL, 1};
    start(20, false);
    config.subscriptions = &all;
    config.subscription_count = 1;
    CHECK(motemq_init(&client, &config) == MOTEMQ_OK);
}

static motemq_code ask(char letter, uint32_t timeout_ms) {
    motemq_message message = {.topic = "t", .payload = &letter, .payload_len = 1};
    return motemq_request(&client, &message, "r", timeout_ms, on_answer);
}

static void a_request_carries_the_time_that_is_left(void) {
    start_asking();
    CHECK(ask('a', 10000) == MOTEMQ_OK && ask('b', 10000) == MOTEMQ_OVERLOADED);
    clock_ms += 3000;
    welcome();
    CHECK(got_letters("a") && got[0].ttl_ms == 7000);
    CHECK(mmq_load(got[0].correlation, MMQ_TOKEN) >> 32 == 0xa8a7a6a5);
    CHECK(answer(got[0].number, MOTEMQ_OK) == 7000 && outcomes == 0 && status().pending == 0);
    clock_ms += 7000;
    motemq_poll(&client);
    CHECK(ended_with(MOTEMQ_TIMED_OUT));

    is_link_dead = true;
    CHECK(ask('b', 10000) == MOTEMQ_OK);
    motemq_poll(&client);
    is_link_dead = false;
    clock_ms += 4000;
    motemq_poll(&client);
    CHECK(got_letters("ab") && got[1].ttl_ms == 6000);
    CHECK(memcmp(got[0].correlation, got[1].correlation, MMQ_TOKEN) != 0);
    answer(got[1].number, MOTEMQ_QUEUE_FULL);
    CHECK(ended_with(MOTEMQ_QUEUE_FULL) && status().pending == 0);
}

static void a_request_that_ended_is_never_sent(void) {
    start_asking();
    CHECK(ask('a', 1000) == MOTEMQ_OK && publish('b') == MOTEMQ_OK);
    clock_ms += 1000;
    motemq_poll(&client);
    CHECK(ended_with(MOTEMQ_TIMED_OUT) && ask('c', 60000) == MOTEMQ_OK);
    reset_device(sizeof state, 0);
    CHECK(ended_with(MOTEMQ_SHUTTING_DOWN));
    welcome();
    answer(got[0].number, MOTEMQ_OK);

    /* This one is already among the frames that are resent. */
    is_link_dead = true;
    CHECK(ask('d', 1000) == MOTEMQ_OK && publish('e') == MOTEMQ_OK);
    motemq_poll(&client);
    is_link_dead = false;
    clock_ms += 1000;
    motemq_poll(&client);
    CHECK(ended_with(MOTEMQ_TIMED_OUT) && got_letters("be"));

    /* Its first copy may have arrived, which must not undo the count of another message's loss. */
    client.dropped = 1;
    answer(got[1].number - 1, MOTEMQ_OK);
    CHECK(status().dropped == 1);
}

static bool open_stream(void *context) {
    (void)context;
    return true;
}

static void close_stream(void *context) { (void)context; }

static int send_nothing(void *context, const uint8_t *bytes, size_t len) {
    (void)context;
    (void)bytes;
    return is_link_dead ? 0 : (int)len;
}

static void a_stream_that_holds_an_ended_request_is_closed(void) {
    start_asking();
    config.open_stream = open_stream;
    config.close_stream = close_stream;
    config.send = send_nothing;
    config.seed = 1;
    CHECK(motemq_init(&client, &config) == MOTEMQ_OK);
    motemq_poll(&client);
    incoming_len = 7;
    memcpy(incoming, "\6\1\0\100\74\0\0", incoming_len);
    is_link_dead = true;
    CHECK(ask('a', 1000) == MOTEMQ_OK);
    motemq_poll(&client);
    CHECK(status().state == MOTEMQ_CONNECTED && client.sending_len > 0);
    clock_ms += 1000;
    motemq_poll(&client);
    CHECK(ended_with(MOTEMQ_TIMED_OUT) && client.sending_len == 0 && status().pending == 0);
    is_link_dead = false;
}

static void deliver_with_correlation(char topic, const uint8_t *correlation) {
    uint8_t frame[] = "\x15\7\1\0\1\1\0\1?\12\43\10????????hi";
    frame[8] = (uint8_t)topic;
    memcpy(frame + 12, correlation, MMQ_TOKEN);
    say(BYTES(frame));
}

static void only_the_answer_ends_a_request(void) {
    start_asking();
    welcome();
    CHECK(ask('a', 1000) == MOTEMQ_OK);
    motemq_poll(&client);
    deliver_with_correlation('t', got[0].correlation);
    CHECK(outcomes == 0 && messages == 1);
    acks = false;
    deliver_with_correlation('r', got[0].correlation);
    CHECK(ended_with(MOTEMQ_OK) && messages == 1 && sent_ends_with(BYTES("\2\11\1")));
    CHECK(status().pending == 0);
}

static bool on_piece(void *context, uint32_t offset, const uint8_t *bytes, size_t len) {
    (void)context;
    (void)bytes;
    check_failed(__FILE__, __LINE__, offset + len ? "a piece came" : "an empty piece came");
}

static void a_broker_without_pieces_is_unsupported(void) {
    start(3, false);
    motemq_transfer transfer = {.topic = "f", .on_piece = on_piece, .on_done = on_done};
    CHECK(motemq_fetch(&client, &transfer) == MOTEMQ_OK);
    CHECK(motemq_fetch(&client, &transfer) == MOTEMQ_OVERLOADED);
    welcome();
    CHECK(ended_with(MOTEMQ_UNSUPPORTED));
}

int main(void) {
    the_chosen_end_gives_way_and_the_rest_are_dated(false);
    the_chosen_end_gives_way_and_the_rest_are_dated(true);
    a_message_that_gave_way_but_arrived_is_not_counted();
    a_refused_message_is_tried_again_unless_that_is_hopeless();
    a_resend_keeps_its_number_through_a_reset_of_either_side();
    numbers_stay_within_the_window();
    numbers_outgrow_their_stored_bytes();
    a_link_is_replaced_before_its_packet_number_wraps();
    a_silent_broker_is_pinged_and_then_given_up();
    a_final_close_stops_the_client_until_it_resumes();
    a_delivery_is_acted_on_once_and_in_order();
    an_ack_outdates_a_sleep();
    a_state_is_taken_once_and_only_whole();
    a_state_of_the_first_format_is_read();
    new_firmware_keeps_the_messages_but_not_the_link();
    bad_messages_are_turned_away();
    bad_configs_are_turned_away();
    a_request_carries_the_time_that_is_left();
    a_request_that_ended_is_never_sent();
    a_stream_that_holds_an_ended_request_is_closed();
    only_the_answer_ends_a_request();
    a_broker_without_pieces_is_unsupported();
    puts("the scripted tests pass");
    return 0;
}
