// Frames over a WebSocket. Each binary message gets one answer, in the order of sending, so a
// client needs no ids to pair them. Where HTTP would answer 429, the socket is not read instead.
#include <stdlib.h>
#include <sys/queue.h>

#include "proto/json_parse.h"
#include "server/handlers.h"
#include "server/websocket.h"

// A frame and its answer. Their bytes count as in flight.
struct exchange {
    TAILQ_ENTRY(exchange) link;
    struct channel *channel;
    struct websocket_message text, binary; // either may be zeroed
    bool answered;
    struct buffer answer;
};

struct channel {
    const struct api *api;
    struct store_key key;
    struct request *request;
    struct websocket *socket; // NULL once it has closed

    TAILQ_HEAD(, exchange) exchanges;
    struct exchange *waiting;      // the first that has not been begun, or NULL
    struct websocket_message text; // for the next frame
    int unanswered;                // at the service
    size_t held_bytes;             // of answers that wait for an earlier one
};

enum { MAX_HELD_BYTES = 1 << 20 };

static void advance(struct channel *channel);

static void release(const struct channel *channel, struct buffer *bytes) {
    service_release(channel->api->service, bytes->size);
    buffer_fini(bytes);
}

// Takes over `json`.
static void answer(struct exchange *exchange, struct buffer *json) {
    struct channel *channel = exchange->channel;
    release(channel, &exchange->text.bytes);
    release(channel, &exchange->binary.bytes);
    exchange->answered = true;
    exchange->answer = *json;
    *json = (struct buffer){0};
    service_charge(channel->api->service, exchange->answer.size);
    channel->held_bytes += exchange->answer.size + sizeof *exchange;
}

static void refuse(struct exchange *exchange, struct problem problem) {
    struct buffer json = {0};
    struct status ignored;
    json.failed = !json_write(problem_describe(problem), &json, &ignored);
    answer(exchange, &json);
}

static void on_tracked(struct reply *reply, void *context) {
    struct exchange *exchange = context;
    if (reply->status.code == STATUS_OK)
        answer(exchange, &reply->json);
    else
        refuse(exchange, problem_of_reply(reply));
    exchange->channel->unanswered--;
    advance(exchange->channel);
}

// The parameters are a query's, but that numbers need no quotes. `frame` borrows from `object`.
static bool read_parameters(const struct buffer *text, json_t **object, struct frame_request *frame,
                            struct status *status) {
    if (!json_parse(object, text->data, text->size, JSON_REJECT_DUPLICATES, NULL, status))
        return false;
    if (!json_is_object(*object))
        return FAIL(status, STATUS_INVALID,
                    "a text message must be a JSON object of the next frame's parameters, such as "
                    "{\"time_ms\": 40}");
    struct parameter parameters[CALL_MAX_PARAMETERS];
    int count = 0;
    for (void *item = json_object_iter(*object); item && count < CALL_MAX_PARAMETERS;
         item = json_object_iter_next(*object, item)) {
        const char *words = json_member_as_text(*object, item, status);
        if (!words)
            return false;
        parameters[count++] = (struct parameter){json_object_iter_key(item), words};
    }
    return parameters_read_frame(parameters, count, frame, status);
}

static void begin(struct exchange *exchange) {
    struct channel *channel = exchange->channel;
    const struct websocket_message *text = &exchange->text, *binary = &exchange->binary;
    const struct websocket_message *lost = text->status.code != STATUS_OK ? text : binary;
    struct frame_request frame = {
        .image = {.bytes = binary->bytes.data, .size = binary->bytes.size}};
    struct status status;
    json_t *parameters = NULL;
    if (lost->status.code != STATUS_OK) {
        refuse(exchange, (struct problem){.status = &lost->status, .code = lost->code});
    } else if (channel->api->phase == API_DRAINING) { // or a flood could keep the service busy
        refuse(exchange, problem_draining());
    } else if (text->is_text && !read_parameters(&text->bytes, &parameters, &frame, &status)) {
        const char *code = status.code == STATUS_NO_MEMORY ? NULL : "invalid_parameter";
        refuse(exchange, (struct problem){.status = &status, .code = code});
    } else {
        channel->unanswered++;
        service_frame(channel->api->service, channel->key.owner, channel->key.id, &frame,
                      (struct reply_to){on_tracked, exchange});
    }
    json_decref(parameters);
}

static void send_answers(struct channel *channel) {
    for (struct exchange *oldest = TAILQ_FIRST(&channel->exchanges), *next;
         oldest && oldest->answered; oldest = next) {
        next = TAILQ_NEXT(oldest, link);
        if (channel->socket)
            websocket_send(channel->socket, &oldest->answer);
        channel->held_bytes -= oldest->answer.size + sizeof *oldest;
        release(channel, &oldest->answer);
        TAILQ_REMOVE(&channel->exchanges, oldest, link);
        free(oldest);
    }
}

static bool is_full(const struct channel *channel) {
    return channel->unanswered >= service_limits(channel->api->service)->max_waiting;
}

// It may free the channel.
static void advance(struct channel *channel) {
    while (channel->waiting && !(channel->socket && is_full(channel))) {
        struct exchange *exchange = channel->waiting;
        channel->waiting = TAILQ_NEXT(exchange, link);
        if (channel->socket)
            begin(exchange);
        else
            answer(exchange, &(struct buffer){0});
    }
    send_answers(channel);
    if (channel->socket)
        websocket_pause(channel->socket, is_full(channel) || channel->held_bytes > MAX_HELD_BYTES);
    else if (TAILQ_EMPTY(&channel->exchanges))
        free(channel);
}

static void on_received(struct websocket_message *message, void *context) {
    struct channel *channel = context;
    if (message->is_text && !channel->text.is_text) {
        channel->text = *message;
        return;
    }
    struct exchange *exchange = malloc(sizeof *exchange);
    if (!exchange) {
        release(channel, &message->bytes);
        websocket_send(channel->socket, &(struct buffer){.failed = true});
        return;
    }
    *exchange = (struct exchange){.channel = channel, .text = channel->text};
    channel->text = message->is_text ? *message : (struct websocket_message){0};
    if (message->is_text)
        status_set(&exchange->binary.status, STATUS_INVALID,
                   "a text message came with no frame after it; send a frame as a binary message");
    else
        exchange->binary = *message;
    TAILQ_INSERT_TAIL(&channel->exchanges, exchange, link);
    if (!channel->waiting)
        channel->waiting = exchange;
    advance(channel);
}

static void on_closed(void *context) {
    struct channel *channel = context;
    channel->socket = NULL;
    release(channel, &channel->text.bytes);
    advance(channel);
}

static void on_session_found(struct reply *reply, void *context) {
    struct channel *channel = context;
    const struct server_config *config = channel->api->config;
    struct websocket_app app = {.text_limit = {config->max_json_bytes, "--max-json-bytes"},
                                .binary_limit = {config->max_image_bytes, "--max-image-bytes"},
                                .received = on_received,
                                .closed = on_closed,
                                .context = channel};
    if (reply_check(reply, channel->request))
        channel->socket = websocket_open(channel->request, app);
    if (!channel->socket)
        free(channel);
}

void handle_socket(const struct call *call) {
    struct channel *channel = call_allocate(call, sizeof *channel);
    if (!channel)
        return;
    *channel = (struct channel){.api = call->api, .key = call_key(call), .request = call->request};
    TAILQ_INIT(&channel->exchanges);
    service_get(call->api->service, call->owner, call->id,
                (struct reply_to){on_session_found, channel});
}
