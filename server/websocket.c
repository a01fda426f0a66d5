// libmicrohttpd sends the handshake and lends the socket; wslay does the framing. Messages are
// gathered here rather than by wslay, so that their bytes are counted as they come and one that is
// too large costs only itself.
#include "server/websocket.h"

#include <errno.h>
#include <libavutil/base64.h>
#include <libavutil/mem.h>
#include <libavutil/sha.h>
#include <math.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <wslay/wslay.h>

#include "base/clock.h"
#include "base/macros.h"
#include "server/problem.h"
#include "server/transport.h"
#include "sessions/service.h"

enum {
    KEY_LENGTH = 24,
    SHA1_BYTES = 20,
    READ_BYTES = 16 << 10, // at most this much is parsed after a pause
    READS_PER_TURN = 16,
    MAX_BACKLOG_BYTES = 1 << 20,
    MAX_BACKLOG_MESSAGES = 1024, // pongs may have no bytes
};

struct websocket {
    struct lasting lasting; // first, so that one stands for the other
    struct request *request;
    struct websocket_app app;
    wslay_event_context_ptr framer;
    struct MHD_UpgradeResponseHandle *loan; // NULL before the handshake has left, and once closed
    uv_poll_t poll;                         // its data is set once it must be closed

    const char *unread; // what the framer has yet to be given
    size_t unread_bytes;
    bool in_control; // the frame being read is no part of the message
    struct websocket_message message;
    size_t backlog_bytes; // as counted

    double heard_ms, message_began_ms; // the second is infinite between messages
    bool pinged, paused;
    bool abandoned; // by the application
};

static void on_poll(uv_poll_t *poll, int error, int events);

static struct service *budget_of(const struct websocket *socket) {
    return socket->request->http->budget;
}

static void drop_message(struct websocket *socket) {
    service_release(budget_of(socket), socket->message.bytes.size);
    buffer_fini(&socket->message.bytes);
}

static void abandon(struct websocket *socket) {
    if (!socket->abandoned)
        socket->app.closed(socket->app.context);
    socket->abandoned = true;
    socket->paused = false;
}

// Gives the socket back to the daemon, which closes it and completes the request.
static void hang_up(struct websocket *socket) {
    abandon(socket);
    if (socket->poll.data)
        uv_poll_stop(&socket->poll);
    MHD_upgrade_action(socket->loan, MHD_UPGRADE_ACTION_CLOSE);
    socket->loan = NULL;
    http_wake(socket->request->http);
}

static ssize_t give_bytes(wslay_event_context_ptr framer, uint8_t *bytes, size_t room, int flags,
                          void *context) {
    (void)flags;
    struct websocket *socket = context;
    size_t size = MIN(room, socket->unread_bytes);
    if (size == 0) {
        wslay_event_set_error(framer, WSLAY_ERR_WOULDBLOCK);
        return -1;
    }
    memcpy(bytes, socket->unread, size);
    socket->unread += size;
    socket->unread_bytes -= size;
    return (ssize_t)size;
}

static ssize_t send_bytes(wslay_event_context_ptr framer, const uint8_t *bytes, size_t size,
                          int flags, void *context) {
    struct websocket *socket = context;
    ssize_t sent = send(socket->request->connection->socket, bytes, size,
                        flags & WSLAY_MSG_MORE ? MSG_MORE : 0);
    if (sent < 0)
        wslay_event_set_error(framer,
                              errno == EAGAIN ? WSLAY_ERR_WOULDBLOCK : WSLAY_ERR_CALLBACK_FAILURE);
    return sent;
}

static void on_frame_start(wslay_event_context_ptr framer,
                           const struct wslay_event_on_frame_recv_start_arg *frame, void *context) {
    (void)framer;
    struct websocket *socket = context;
    socket->in_control = wslay_is_ctrl_frame(frame->opcode);
    if (!socket->in_control && frame->opcode != WSLAY_CONTINUATION_FRAME) {
        socket->message.is_text = frame->opcode == WSLAY_TEXT_FRAME;
        socket->message_began_ms = clock_steady_ms();
    }
}

static void on_chunk(wslay_event_context_ptr framer,
                     const struct wslay_event_on_frame_recv_chunk_arg *chunk, void *context) {
    (void)framer;
    struct websocket *socket = context;
    struct websocket_message *message = &socket->message;
    if (socket->in_control || socket->abandoned || message->status.code != STATUS_OK ||
        chunk->data_length == 0)
        return;
    struct body_limit limit = message->is_text ? socket->app.text_limit : socket->app.binary_limit;
    if (!body_limit_check(limit, message->bytes.size + chunk->data_length, &message->status)) {
        drop_message(socket);
    } else if (!service_reserve(budget_of(socket), chunk->data_length, &message->status)) {
        message->code = "too_many_bytes";
        drop_message(socket);
    } else if (!buffer_reserve(&message->bytes, chunk->data_length)) {
        FAIL_MEMORY(&message->status);
        service_release(budget_of(socket), chunk->data_length);
        drop_message(socket);
    } else {
        buffer_append(&message->bytes, chunk->data, chunk->data_length);
    }
}

static void on_message(wslay_event_context_ptr framer,
                       const struct wslay_event_on_msg_recv_arg *received, void *context) {
    (void)framer;
    struct websocket *socket = context;
    if (wslay_is_ctrl_frame(received->opcode))
        return;
    if (socket->abandoned)
        drop_message(socket);
    else
        socket->app.received(&socket->message, socket->app.context);
    socket->message = (struct websocket_message){0};
    socket->message_began_ms = INFINITY;
}

static bool is_backed_up(const struct websocket *socket) {
    return wslay_event_get_queued_msg_length(socket->framer) >= MAX_BACKLOG_BYTES ||
           wslay_event_get_queued_msg_count(socket->framer) >= MAX_BACKLOG_MESSAGES;
}

static bool wants_to_read(const struct websocket *socket) {
    return !socket->paused && !is_backed_up(socket) && wslay_event_want_read(socket->framer);
}

// Call it after every change.
static void watch(struct websocket *socket) {
    size_t backlog_bytes = wslay_event_get_queued_msg_length(socket->framer);
    service_release(budget_of(socket), socket->backlog_bytes);
    service_charge(budget_of(socket), backlog_bytes);
    socket->backlog_bytes = backlog_bytes;
    if (!socket->loan)
        return;
    // A close would overtake the answers in wslay's queue. Queuing a second one does nothing.
    if (socket->abandoned && !wslay_event_want_write(socket->framer))
        wslay_event_queue_close(socket->framer, WSLAY_CODE_GOING_AWAY, NULL, 0);
    int events = wants_to_read(socket) ? UV_READABLE : UV_DISCONNECT;
    uv_poll_start(&socket->poll,
                  events | (wslay_event_want_write(socket->framer) ? UV_WRITABLE : 0), on_poll);
}

static bool parse(struct websocket *socket, const char *bytes, size_t size) {
    socket->unread = bytes;
    socket->unread_bytes = size;
    socket->heard_ms = clock_steady_ms();
    socket->pinged = false;
    bool ok = wslay_event_recv(socket->framer) == 0;
    socket->unread = NULL;
    return ok;
}

static bool read_some(struct websocket *socket) {
    char bytes[READ_BYTES];
    for (int i = 0; i < READS_PER_TURN && wants_to_read(socket); i++) {
        ssize_t size = recv(socket->request->connection->socket, bytes, sizeof bytes, 0);
        if (size <= 0)
            return size < 0 && errno == EAGAIN;
        if (!parse(socket, bytes, (size_t)size))
            return false;
    }
    return true;
}

static void on_poll(uv_poll_t *poll, int error, int events) {
    struct websocket *socket = poll->data;
    bool ok = error == 0 && !(events & UV_DISCONNECT) &&
              (!(events & UV_READABLE) || read_some(socket)) &&
              wslay_event_send(socket->framer) == 0;
    if (ok && (wslay_event_want_read(socket->framer) || wslay_event_want_write(socket->framer)))
        watch(socket);
    else
        hang_up(socket);
}

static void on_upgraded(void *context, struct MHD_Connection *peer, void *request,
                        const char *early, size_t early_bytes, MHD_socket descriptor,
                        struct MHD_UpgradeResponseHandle *loan) {
    (void)peer, (void)request;
    struct websocket *socket = context;
    socket->loan = loan;
    // Or an answer waits for the one before to be acknowledged, which takes 40 ms.
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (uv_poll_init(socket->request->http->events.loop, &socket->poll, descriptor) == 0)
        socket->poll.data = socket;
    if (socket->poll.data && parse(socket, early, early_bytes))
        watch(socket);
    else
        hang_up(socket);
}

static void sweep(struct lasting *lasting) {
    struct websocket *socket = (struct websocket *)lasting;
    const struct http_limits *limits = &socket->request->http->limits;
    double now_ms = clock_steady_ms();
    if (!socket->loan)
        return;
    if (socket->paused && !is_backed_up(socket)) { // the silence is ours
        socket->heard_ms = now_ms;
        socket->message_began_ms = fmax(socket->message_began_ms, now_ms);
    }
    double silent_s = (now_ms - socket->heard_ms) / 1e3;
    if ((socket->pinged && silent_s > limits->idle_timeout_s) ||
        now_ms - socket->message_began_ms > limits->transfer_timeout_s * 1e3) {
        hang_up(socket);
    } else if (!socket->pinged && silent_s > limits->idle_timeout_s / 2.) {
        socket->pinged = true;
        wslay_event_queue_msg(socket->framer, &(struct wslay_event_msg){.opcode = WSLAY_PING});
        watch(socket);
    }
}

static void stop(struct lasting *lasting) {
    struct websocket *socket = (struct websocket *)lasting;
    abandon(socket);
    watch(socket);
}

static void release(uv_handle_t *poll) {
    free(poll->data);
}

static void destroy(struct lasting *lasting) {
    struct websocket *socket = (struct websocket *)lasting;
    abandon(socket);
    drop_message(socket);
    service_release(budget_of(socket), socket->backlog_bytes);
    wslay_event_context_free(socket->framer);
    if (socket->poll.data)
        uv_close((uv_handle_t *)&socket->poll, release);
    else
        free(socket);
}

static size_t held_bytes(const struct lasting *lasting) {
    const struct websocket *socket = (const struct websocket *)lasting;
    return socket->backlog_bytes + (socket->paused ? 0 : socket->message.bytes.size);
}

static bool header_has(const struct request *request, const char *name, const char *word) {
    const char *value = request_header(request, name);
    return value && strcasestr(value, word);
}

// Returns the client's key, or refuses the request.
static const char *read_handshake(struct request *request) {
    const char *key = request_header(request, "Sec-WebSocket-Key");
    const char *version = request_header(request, "Sec-WebSocket-Version");
    if (strcmp(request_method(request), "GET") == 0 &&
        header_has(request, "Upgrade", "websocket") &&
        header_has(request, "Connection", "upgrade") && version && strcmp(version, "13") == 0 &&
        key && strlen(key) == KEY_LENGTH)
        return key;
    struct status status = {STATUS_INVALID,
                            "this route needs a WebSocket client (version 13), and any proxy must "
                            "pass on the Upgrade and Connection headers"};
    problem_send(request, &(struct problem){
                              .status = &status, .code = "upgrade_required", .http_status = 426});
    request_add_header(request, "Upgrade", "websocket");
    request_add_header(request, "Sec-WebSocket-Version", "13");
    return NULL;
}

static bool accept_key(const char *key, char accepted[AV_BASE64_SIZE(SHA1_BYTES)]) {
    static const char salt[] = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
    struct AVSHA *sha = av_sha_alloc();
    if (!sha)
        return false;
    uint8_t digest[SHA1_BYTES];
    av_sha_init(sha, 8 * SHA1_BYTES);
    av_sha_update(sha, (const uint8_t *)key, KEY_LENGTH);
    av_sha_update(sha, (const uint8_t *)salt, strlen(salt));
    av_sha_final(sha, digest);
    av_free(sha);
    return av_base64_encode(accepted, AV_BASE64_SIZE(SHA1_BYTES), digest, SHA1_BYTES) != NULL;
}

struct websocket *websocket_open(struct request *request, struct websocket_app app) {
    static const struct wslay_event_callbacks callbacks = {
        .recv_callback = give_bytes,
        .send_callback = send_bytes,
        .on_frame_recv_start_callback = on_frame_start,
        .on_frame_recv_chunk_callback = on_chunk,
        .on_msg_recv_callback = on_message,
    };
    const char *key = read_handshake(request);
    if (!key || !request_may_last(request))
        return NULL;
    char accepted[AV_BASE64_SIZE(SHA1_BYTES)];
    wslay_event_context_ptr framer = NULL;
    struct websocket *socket = malloc(sizeof *socket);
    if (!socket || !accept_key(key, accepted) ||
        wslay_event_context_server_init(&framer, &callbacks, socket) != 0) {
        free(socket);
        problem_refuse(request, STATUS_NO_MEMORY, NULL, "out of memory");
        return NULL;
    }
    wslay_event_config_set_no_buffering(framer, 1);
    wslay_event_config_set_max_recv_msg_length(framer, UINT64_MAX); // the limits are ours
    *socket = (struct websocket){.lasting = {sweep, stop, destroy, held_bytes},
                                 .request = request,
                                 .app = app,
                                 .framer = framer,
                                 .message_began_ms = INFINITY};
    socket->app.text_limit = body_limit_within(app.text_limit, budget_of(socket));
    socket->app.binary_limit = body_limit_within(app.binary_limit, budget_of(socket));
    request_respond(request, 101, MHD_create_response_for_upgrade(on_upgraded, socket),
                    &socket->lasting);
    request_add_header(request, "Upgrade", "websocket");
    request_add_header(request, "Sec-WebSocket-Accept", accepted);
    return socket;
}

void websocket_send(struct websocket *socket, const struct buffer *text) {
    struct wslay_event_msg message = {WSLAY_TEXT_FRAME, text->data, text->size};
    // A client counts on one answer for each message, so it must notice a lost one.
    if (text->failed || wslay_event_queue_msg(socket->framer, &message) != 0)
        wslay_event_queue_close(socket->framer, WSLAY_CODE_INTERNAL_SERVER_ERROR, NULL, 0);
    watch(socket);
}

void websocket_pause(struct websocket *socket, bool paused) {
    socket->paused = paused;
    watch(socket);
}
