// The handshake's headers, an empty line, and then a step on each line, by its first letter:
//
//     T B C   the rest of the line as the last frame of a text, a binary message or either
//     t b c   the same as a frame that is not the last
//     P O X   a ping, a pong or a close
//     F       a real picture
//     !       raw bytes
//     .       wait for the daemon
//
// While the socket is open, each picture and each text that no picture follows gets one answer.
#include <libavutil/intreadwrite.h>
#include <string.h>

#include "server/websocket.h"
#include "sessions/values/order.h"
#include "tests/fuzz/daemon.h"

enum { FINAL = 0x80, MASKED = 0x80, LONG = 126, TEXT = 1, BINARY = 2, FIRST_CONTROL = 8 };

struct talk {
    struct client client;
    struct buffer unsent;
    int opcode; // of the message under way
    bool has_text, is_raw;
    int owed;
};

static void add_frame(struct talk *talk, int first_byte, const uint8_t *payload, size_t size) {
    uint8_t head[] = {first_byte, MASKED | MIN(size, LONG), size >> 8, size & 255};
    buffer_append(&talk->unsent, head, size < LONG ? 2 : 4);
    buffer_append(&talk->unsent, &(uint32_t){0}, 4); // the mask
    buffer_append(&talk->unsent, payload, size);

    int opcode = first_byte & ~FINAL;
    talk->opcode = opcode == TEXT || opcode == BINARY ? opcode : talk->opcode;
    if (first_byte & FINAL && opcode < FIRST_CONTROL) {
        talk->owed += talk->opcode == BINARY || talk->has_text;
        talk->has_text = talk->opcode == TEXT;
    }
}

static void take_step(struct talk *talk, struct fuzz_input line) {
    static const char letters[] = "ctbCTBXPO";
    static const uint8_t first_bytes[] = {0, 1, 2, 0x80, 0x81, 0x82, 0x88, 0x89, 0x8a};
    int step = line.size > 0 ? line.data[0] : '.';
    const char *letter = memchr(letters, step, sizeof first_bytes);
    if (letter)
        add_frame(talk, first_bytes[letter - letters], line.data + 1, line.size - 1);
    else if (step == 'F')
        add_frame(talk, FINAL | BINARY, daemon_picture()->data, daemon_picture()->size);
    else if (step == '!')
        buffer_append(&talk->unsent, line.data + 1, line.size - 1);
    else if (step == '.')
        client_send(&talk->client, &talk->unsent);
    talk->is_raw |= step == '!';
}

static int count_answers(struct fuzz_input frames) {
    int count = 0;
    for (const uint8_t *at = frames.data; at < frames.data + frames.size;) {
        size_t size = at[1] == LONG ? AV_RB16(at + 2) : at[1];
        const uint8_t *payload = at + (at[1] == LONG ? 4 : 2);
        if (at[0] == (FINAL | TEXT)) {
            json_t *answer = json_loadb((const char *)payload, size, 0, NULL);
            REQUIRE(answer && (json_integer_value(json_object_get(answer, "status")) != 500 ||
                               daemon_is_excused(payload, size)));
            json_decref(answer);
            count++;
        }
        at = payload + size;
    }
    return count;
}

FUZZ_TARGET(websocket) {
    struct service *service = daemon_service();
    json_t *options = json_pack("{s:i, s:s}", "size", 32, "mode", size % 2 ? "live" : "ordered");
    service_put(service, SERVICE_DEFAULT_OWNER, "s", options, daemon_ignore());
    json_decref(options);
    daemon_settle();

    struct talk talk = {.client = client_open()};
    struct fuzz_input steps = {data, size}, headers = fuzz_take(&steps, "\n\n");
    buffer_printf(&talk.unsent, "GET /v1/sessions/s/ws HTTP/1.1\r\nHost: localhost\r\n");
    while (headers.size > 0) {
        struct fuzz_input line = fuzz_take(&headers, "\n");
        buffer_append(&talk.unsent, line.data, line.size);
        buffer_printf(&talk.unsent, "\r\n");
        talk.is_raw |= line.size == 0 || memchr(line.data, '\r', line.size) ||
                       memchr(line.data, 0, line.size); // the headers may end early
    }
    buffer_printf(&talk.unsent, "\r\n");
    while (steps.size > 0)
        take_step(&talk, fuzz_take(&steps, "\n"));
    client_send(&talk.client, &talk.unsent);

    bool ok = client_status(&talk.client) == 101 && !talk.client.dropped;
    if (ok) {
        struct fuzz_input frames = {talk.client.received.data, talk.client.received.size};
        fuzz_take(&frames, "\r\n\r\n");
        REQUIRE(count_answers(frames) == talk.owed || talk.is_raw);
    }
    service_delete(service, SERVICE_DEFAULT_OWNER, "s", daemon_ignore());
    client_close(&talk.client);
    return ok;
}
