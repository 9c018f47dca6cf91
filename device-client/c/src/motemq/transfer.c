/* Fetching a retained value in pieces. Reads are not kept: a new connection asks again from
 * `received`. `reads` has the low bits of the numbers that await their answers, oldest first. */
#include "internal.h"

#include <string.h>

/* The most that a Piece adds to its payload, and a Read to its topic. */
enum { PIECE_OVERHEAD = 57, READ_OVERHEAD = 23 };

bool mmq_put_read(mmq_writer *out, uint64_t number, const char *topic, uint32_t offset,
                  uint16_t len) {
    size_t frame = mmq_begin_frame(out, MMQ_READ);
    mmq_put_varint(out, number);
    mmq_put_text(out, topic);
    mmq_put_v32(out, offset);
    mmq_put_v32(out, len);
    return mmq_end_frame(out, frame);
}

bool mmq_parse_piece(mmq_reader rest, mmq_piece *piece) {
    piece->number = mmq_take_varint(&rest);
    piece->offset = mmq_take_v32(&rest);
    piece->total = mmq_take_v32(&rest);
    piece->hash = mmq_take_bytes(&rest);
    piece->payload = rest;
    return !rest.failed;
}

static uint16_t piece_len(const motemq_client *client) {
    return (uint16_t)(client->max_frame - PIECE_OVERHEAD);
}

/* The answers to earlier reads are then ignored. */
static void ask_again(motemq_transfer *transfer) {
    transfer->asked = transfer->progress.received;
    transfer->read_count = 0;
}

static void finish(motemq_client *client, motemq_code code) {
    motemq_transfer *transfer = client->transfer;
    client->transfer = NULL;
    transfer->on_done(client->config->context, code);
}

static void write_reads(motemq_client *client) {
    motemq_transfer *transfer = client->transfer;
    if (client->sending_len > client->max_frame) return;
    mmq_writer out = {client->sending, client->sending_len, client->max_frame, false};
    uint16_t len = piece_len(client);
    while (transfer->read_count < sizeof transfer->reads / sizeof *transfer->reads) {
        /* One read beyond the end learns the length, or that the value is still the same. */
        if (transfer->read_count > 0 && transfer->asked >= transfer->progress.total) break;
        if (!mmq_put_read(&out, client->last_number + 1, transfer->topic, transfer->asked, len)) {
            break;
        }
        transfer->reads[transfer->read_count++] = (uint32_t)++client->last_number;
        transfer->asked = transfer->asked < UINT32_MAX - len ? transfer->asked + len : UINT32_MAX;
    }
    mmq_commit(client, &out);
}

static void handle_piece(motemq_client *client, const mmq_piece *piece) {
    motemq_transfer *transfer = client->transfer;
    motemq_progress *progress = &transfer->progress;
    transfer->read_count--;
    memmove(transfer->reads, transfer->reads + 1, transfer->read_count * sizeof *transfer->reads);
    bool is_replaced = piece->total != progress->total ||
                       memcmp(piece->hash.at, progress->hash, sizeof progress->hash) != 0;
    if (is_replaced) {
        memcpy(progress->hash, piece->hash.at, sizeof progress->hash);
        progress->total = piece->total;
        progress->received = 0;
        ask_again(transfer);
        if (piece->offset > 0) return;
    }
    size_t len = piece->payload.len;
    uint32_t left = progress->total - progress->received;
    if (piece->offset != progress->received || len > left || (len == 0 && left > 0)) {
        finish(client, MOTEMQ_MALFORMED);
        return;
    }
    progress->received += (uint32_t)len;
    /* After a short piece, the reads that are under way would leave a hole. */
    if (is_replaced || len != piece_len(client)) ask_again(transfer);
    void *context = client->config->context;
    if (len > 0 && !transfer->on_piece(context, piece->offset, piece->payload.at, len)) {
        progress->received = piece->offset;
        finish(client, MOTEMQ_DISMISSED);
    } else if (len == left) {
        finish(client, MOTEMQ_OK);
    }
}

static bool awaits(const motemq_transfer *transfer, uint64_t number) {
    for (uint8_t i = 0; i < transfer->read_count; i++) {
        if (transfer->reads[i] == (uint32_t)number) return true;
    }
    return false;
}

static void handle_frame(motemq_client *client, const mmq_frame *frame) {
    motemq_transfer *transfer = client->transfer;
    if (frame->type == MMQ_WELCOME) {
        ask_again(transfer);
    } else if (frame->type == MMQ_REFUSE && awaits(transfer, frame->number)) {
        finish(client, frame->code ? frame->code : MOTEMQ_PROTOCOL);
    } else if (frame->type == MMQ_PIECE) {
        mmq_piece piece;
        if (!mmq_parse_piece(frame->rest, &piece) ||
            piece.hash.len != sizeof transfer->progress.hash) {
            finish(client, MOTEMQ_MALFORMED);
        } else if (awaits(transfer, piece.number)) {
            handle_piece(client, &piece);
        }
    }
}

static void run(motemq_client *client, mmq_frame *frame) {
    if (!client->transfer) return;
    if (frame) {
        handle_frame(client, frame);
    } else if (client->goal <= MMQ_STOPPED) {
        finish(client, MOTEMQ_SHUTTING_DOWN);
    } else if (client->phase == MMQ_ONLINE && !client->said_goodbye) {
        if (client->capabilities & MMQ_PIECES) {
            write_reads(client);
        } else {
            finish(client, MOTEMQ_UNSUPPORTED);
        }
    }
}

motemq_code motemq_fetch(motemq_client *client, motemq_transfer *transfer) {
    if (client->goal <= MMQ_STOPPED) return MOTEMQ_SHUTTING_DOWN;
    if (!transfer->on_piece || !transfer->on_done) return MOTEMQ_UNSUPPORTED;
    if (client->transfer) return MOTEMQ_OVERLOADED;
    if (!mmq_is_name(transfer->topic, MMQ_TOPIC)) return MOTEMQ_INVALID_NAME;
    size_t longest_topic = (size_t)client->max_frame - READ_OVERHEAD;
    if (strlen(transfer->topic) > longest_topic) return MOTEMQ_TOO_LARGE;
    /* Damaged progress starts again. */
    if (transfer->progress.received > transfer->progress.total) transfer->progress.received = 0;
    ask_again(transfer);
    client->transfer = transfer;
    client->parts[MMQ_TRANSFERS] = run;
    return MOTEMQ_OK;
}
