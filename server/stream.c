// libmicrohttpd pulls a reply through `give`. With nothing to give, the connection is suspended,
// and whatever changes that resumes it. The daemon does not watch a suspended socket, so the sweep
// looks for readers that have left.
#include "server/stream.h"

#include <assert.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "server/problem.h"
#include "server/transport.h"
#include "sessions/service.h"

enum { BLOCK_BYTES = 16 << 10 }; // only for HTTP/1.0, which has no chunks

struct stream {
    struct lasting lasting; // first, so that one stands for the other
    struct request *request;
    struct stream_writer writer;
    struct buffer backlog;
    size_t given_bytes; // at its front
    bool ended, left;
};

static size_t waiting_bytes(const struct stream *stream) {
    return stream->backlog.size - stream->given_bytes;
}

// Drops what has been given once that is half, so each byte moves once on average.
static void trim(struct stream *stream) {
    struct buffer *backlog = &stream->backlog;
    size_t waiting = waiting_bytes(stream);
    if (stream->given_bytes < waiting)
        return;
    memmove(backlog->data, backlog->data + stream->given_bytes, waiting);
    backlog->size = waiting;
    stream->given_bytes = 0;
    if (waiting == 0)
        buffer_fini(backlog);
}

static ssize_t give(void *context, uint64_t position, char *bytes, size_t room) {
    (void)position;
    struct stream *stream = context;
    if (stream->left || stream->backlog.failed)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size = MIN(room, waiting_bytes(stream));
    if (size == 0 && stream->ended)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (size == 0) {
        request_suspend(stream->request);
        return 0;
    }
    memcpy(bytes, stream->backlog.data + stream->given_bytes, size);
    stream->given_bytes += size;
    service_release(stream->request->http->budget, size);
    trim(stream);
    if (waiting_bytes(stream) == 0 && !stream->ended && stream->writer.emptied)
        stream->writer.emptied(stream->writer.context);
    return (ssize_t)size;
}

static void stop(struct lasting *lasting) {
    struct stream *stream = (struct stream *)lasting;
    if (!stream->ended)
        stream->writer.stop(stream->writer.context);
    assert(stream->ended);
}

static void sweep(struct lasting *lasting) {
    struct stream *stream = (struct stream *)lasting;
    struct pollfd socket = {.fd = stream->request->connection->socket, .events = POLLRDHUP};
    if (stream->request->suspended && poll(&socket, 1, 0) > 0) {
        stream->left = true;
        request_resume(stream->request);
    }
}

static void destroy(struct lasting *lasting) {
    struct stream *stream = (struct stream *)lasting;
    stop(lasting);
    service_release(stream->request->http->budget, waiting_bytes(stream));
    buffer_fini(&stream->backlog);
    free(stream);
}

static size_t held_bytes(const struct lasting *lasting) {
    return waiting_bytes((const struct stream *)lasting);
}

struct stream *stream_open(struct request *request, const char *content_type,
                           struct stream_writer writer) {
    if (!request_may_last(request))
        return NULL;
    struct stream *stream = malloc(sizeof *stream);
    struct MHD_Response *response =
        stream
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, give, stream, NULL)
            : NULL;
    if (!response) {
        free(stream);
        problem_refuse(request, STATUS_NO_MEMORY, NULL, "out of memory");
        return NULL;
    }
    *stream = (struct stream){
        .lasting = {sweep, stop, destroy, held_bytes}, .request = request, .writer = writer};
    // libmicrohttpd 0.9 would send a last chunk even so, and spoil the connection's next reply.
    if (strcmp(request_method(request), "HEAD") == 0)
        MHD_set_response_options(response, MHD_RF_HTTP_1_0_COMPATIBLE_STRICT, MHD_RO_END);
    request_respond(request, 200, response, &stream->lasting);
    request_add_header(request, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
    request_add_header(request, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    request_add_header(request, "X-Accel-Buffering", "no"); // or nginx holds the reply back
    return stream;
}

bool stream_has_room(const struct stream *stream) {
    return waiting_bytes(stream) == 0 || waiting_bytes(stream) < stream->writer.max_backlog_bytes;
}

void stream_add(struct stream *stream, const void *bytes, size_t size) {
    assert(!stream->ended);
    size_t before = stream->backlog.size;
    if (size > 0)
        buffer_append(&stream->backlog, bytes, size);
    service_charge(stream->request->http->budget, stream->backlog.size - before);
    request_resume(stream->request);
}

bool stream_write(struct stream *stream, const void *bytes, size_t size) {
    if (!stream_has_room(stream))
        return false;
    stream_add(stream, bytes, size);
    return true;
}

void stream_end(struct stream *stream, const void *last, size_t size) {
    stream_add(stream, last, size);
    stream->ended = true;
}

void stream_cut(struct stream *stream) {
    stream->backlog.failed = true;
    stream_end(stream, NULL, 0);
}
