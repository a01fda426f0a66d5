// One request, from its headers to its reply.
//
// libmicrohttpd takes a reply only before the body or after all of it, and a reply given before
// closes the socket at once, so a client that is still writing sees a broken pipe in its place.
// A refusal therefore waits here while the rest of the body is read and thrown away, unless the
// client is waiting to be asked for it (Expect) or the body is beyond reason.
//
// A request that the application answers later is suspended. The daemon does not look at it then,
// so it cannot end under the application's hands and needs no reference count.
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/macros.h"
#include "server/problem.h"
#include "server/transport.h"
#include "sessions/service.h"

enum { MAX_DISCARD_BYTES = 1 << 30, FIRST_BODY_BYTES = 256 << 10, SPOOL_BYTES = 1 << 20 };

// How the headers say that the body ends.
struct framing {
    int lengths, codings; // headers of each kind
    uint64_t length;
    bool odd;
};

static struct connection *connection_of(struct MHD_Connection *peer) {
    return MHD_get_connection_info(peer, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void uncount(struct request *request) {
    if (request->counted_bytes > 0)
        service_release(request->http->budget, request->counted_bytes);
    request->counted_bytes = 0;
}

const char *request_method(const struct request *request) {
    return request->method;
}

const char *request_path(const struct request *request) {
    return request->path;
}

const char *request_header(const struct request *request, const char *name) {
    return MHD_lookup_connection_value(request->peer, MHD_HEADER_KIND, name);
}

void request_attach(struct request *request, void *attachment) {
    request->attachment = attachment;
}

void *request_attachment(const struct request *request) {
    return request->attachment;
}

struct visitor {
    bool (*visit)(const char *name, const char *value, void *context);
    void *context;
    bool ok;
};

static enum MHD_Result visit_parameter(void *context, enum MHD_ValueKind kind, const char *name,
                                       const char *value) {
    (void)kind;
    struct visitor *visitor = context;
    if (name[0] || value) // "?" and "&&" hold no parameter
        visitor->ok = visitor->visit(name, value ? value : "", visitor->context);
    return visitor->ok ? MHD_YES : MHD_NO;
}

bool request_each_parameter(const struct request *request,
                            bool (*visit)(const char *name, const char *value, void *context),
                            void *context) {
    struct visitor visitor = {visit, context, true};
    MHD_get_connection_values(request->peer, MHD_GET_ARGUMENT_KIND, visit_parameter, &visitor);
    return visitor.ok;
}

struct body_limit body_limit_within(struct body_limit limit, const struct service *budget) {
    struct body_limit whole = {service_limits(budget)->max_bytes, "--max-flight-bytes"};
    return limit.max_bytes < whole.max_bytes ? limit : whole;
}

bool body_limit_check(struct body_limit limit, uint64_t size, struct status *status) {
    return size <= limit.max_bytes ||
           FAIL(status, STATUS_TOO_LARGE, "the body is larger than %zu bytes; send less%s%s",
                limit.max_bytes, *limit.flag ? ", or raise " : "", limit.flag);
}

void request_take_body(struct request *request, size_t max_bytes, const char *flag) {
    assert(request->http->budget);
    request->limit = body_limit_within((struct body_limit){max_bytes, flag}, request->http->budget);
}

void request_defer(struct request *request) {
    request->deferred = true;
}

const struct buffer *request_body(const struct request *request) {
    return &request->body;
}

void request_suspend(struct request *request) {
    request->suspended = true;
    MHD_suspend_connection(request->peer);
}

void request_resume(struct request *request) {
    if (!request->suspended)
        return;
    request->suspended = false;
    request->connection->moved_ms = clock_steady_ms(); // the wait was ours
    MHD_resume_connection(request->peer);
    http_wake(request->http);
}

bool request_may_last(struct request *request) {
    int most = (request->http->limits.max_connections + 1) / 2;
    if (request->http->lasting_count >= most)
        problem_refuse(request, STATUS_UNAVAILABLE, "too_many_streams",
                       "%d streams are open, which is half of --max-connections; close one", most);
    return request->code == 0;
}

void request_respond(struct request *request, int code, struct MHD_Response *response,
                     struct lasting *lasting) {
    assert(request->code == 0);
    request->code = code;
    request->response = response;
    request->connection->lasting = lasting;
    request->http->lasting_count += lasting != NULL;
    buffer_fini(&request->body);
    uncount(request);
    request->connection->answered = request->suspended && !request->deferred;
    request_resume(request);
}

void request_reply(struct request *request, int code, const char *content_type,
                   struct buffer *body) {
    struct buffer reply = {0};
    if (body) {
        reply = *body;
        *body = (struct buffer){0};
    }
    struct MHD_Response *response =
        reply.failed
            ? NULL
            : MHD_create_response_from_buffer(reply.size, reply.data, MHD_RESPMEM_MUST_FREE);
    request_respond(request, code, response, NULL);
    if (request->http->budget) {
        service_charge(request->http->budget, reply.size);
        request->counted_bytes = reply.size;
    }
    if (!response)
        buffer_fini(&reply);
    if (content_type)
        request_add_header(request, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
}

void request_add_header(struct request *request, const char *name, const char *value) {
    if (request->response)
        MHD_add_response_header(request->response, name, value);
}

static enum MHD_Result send_reply(struct request *request) {
    request->http->app.sending(request, request->code, request->http->app.context);
    request_log_answer(request);
    request_add_header(request, REQUEST_ID_HEADER, request->label.id);
    if (!request->http->keep_alive)
        request_add_header(request, MHD_HTTP_HEADER_CONNECTION, "close");
    request->connection->uploading = false;
    request->connection->answered = true;
    connection_wait(request->connection, request->connection->lasting
                                             ? INFINITY
                                             : request->http->limits.transfer_timeout_s);
    if (!request->response)
        return MHD_NO;
    return MHD_queue_response(request->peer, (unsigned)request->code, request->response);
}

// Counts `size` more bytes of the body, or refuses the request.
static bool count_body(struct request *request, uint64_t size) {
    struct status status;
    if (!request->limit.flag) {
        problem_refuse(request, STATUS_INVALID, "unexpected_body", "%s takes no body here",
                       request->method);
    } else if (!body_limit_check(request->limit, request->spooled_bytes + request->body.size + size,
                                 &status)) {
        problem_send(request, &(struct problem){.status = &status});
    } else if (request->spool) {
        return true; // it holds no memory to speak of
    } else if (!service_reserve(request->http->budget, size, &status)) {
        problem_send(request, &(struct problem){.status = &status, .code = "too_many_bytes"});
    } else {
        request->counted_bytes += size;
    }
    return request->code == 0;
}

// libmicrohttpd 0.9 leaves a space before the colon in a header's name, and adds a folded line to
// it. It then overlooks a header that a proxy may have obeyed.
static bool is_framing_header(const char *name, const char *wanted, struct framing *framing) {
    bool begins_so = strncasecmp(name, wanted, strlen(wanted)) == 0;
    framing->odd |= begins_so && name[strlen(wanted)];
    return begins_so;
}

static enum MHD_Result read_framing(void *context, enum MHD_ValueKind kind, const char *name,
                                    const char *value) {
    (void)kind;
    struct framing *framing = context;
    if (is_framing_header(name, MHD_HTTP_HEADER_CONTENT_LENGTH, framing)) {
        framing->lengths++;
        framing->length = strtoull(value, NULL, 10);
        framing->odd |= !value[0] || value[strspn(value, "0123456789")];
    } else if (is_framing_header(name, MHD_HTTP_HEADER_TRANSFER_ENCODING, framing)) {
        framing->codings++;
        framing->odd |= strcasecmp(value, "chunked") != 0;
    }
    return MHD_YES;
}

static enum MHD_Result on_admitted(struct request *request) {
    uint64_t length = request->promised_bytes;
    request->deferred = false;
    if (request->code == 0 && length > 0 && count_body(request, length)) {
        // There is room now. Bytes are counted as they come, so that a promise holds none.
        uncount(request);
        buffer_reserve(&request->body, MIN(length, FIRST_BODY_BYTES));
    }
    if (request->code != 0 &&
        (request_header(request, MHD_HTTP_HEADER_EXPECT) || length > MAX_DISCARD_BYTES))
        return send_reply(request);

    request->connection->uploading = request->connection->progressed = true;
    connection_wait(request->connection, request->http->limits.transfer_timeout_s);
    return MHD_YES;
}

static enum MHD_Result on_headers(struct request *request) {
    // Old versions of the daemon guess where such a body ends, and a proxy may guess otherwise.
    struct framing framing = {0};
    MHD_get_connection_values(request->peer, MHD_HEADER_KIND, read_framing, &framing);
    if (framing.odd || framing.lengths + framing.codings > 1) {
        problem_refuse(request, STATUS_INVALID, "invalid_framing",
                       "send either one Content-Length or Transfer-Encoding: chunked");
        return send_reply(request);
    }

    request->http->app.admit(request, request->http->app.context);
    request->promised_bytes = framing.length;
    if (request->code != 0 || !request->deferred)
        return on_admitted(request);
    request_suspend(request); // the daemon repeats this call when it is resumed
    return MHD_YES;
}

static enum MHD_Result on_chunk(struct request *request, const char *chunk, size_t size) {
    request->connection->progressed = true;
    if (request->code != 0 || !count_body(request, size)) {
        request->discarded_bytes += size;
        return request->discarded_bytes > MAX_DISCARD_BYTES ? MHD_NO : MHD_YES;
    }
    buffer_append(&request->body, chunk, size);
    if (request->body.failed)
        problem_refuse(request, STATUS_NO_MEMORY, NULL, "out of memory");
    return MHD_YES;
}

// Runs when the body is whole, and again after a late answer.
static enum MHD_Result on_end(struct request *request) {
    if (request->code == 0)
        request->http->app.handle(request, request->http->app.context);
    if (request->code != 0)
        return send_reply(request);

    request->connection->uploading = false;
    connection_wait(request->connection, INFINITY);
    request_suspend(request);
    return MHD_YES;
}

enum MHD_Result request_advance(void *context, struct MHD_Connection *peer, const char *path,
                                const char *method, const char *version, const char *chunk,
                                size_t *chunk_size, void **slot) {
    (void)version;
    struct request *request = *slot;
    if (request && request->deferred)
        return on_admitted(request);
    if (request) {
        size_t size = *chunk_size;
        if (request->spool && request->body.size > (size > 0 ? SPOOL_BYTES : 0)) {
            connection_wait(request->connection, request->http->limits.transfer_timeout_s);
            spool_write(request);
            return MHD_YES; // this call comes again, with the same chunk
        }
        *chunk_size = 0;
        return size > 0 ? on_chunk(request, chunk, size) : on_end(request);
    }

    *slot = request = connection_of(peer) ? malloc(sizeof *request) : NULL;
    if (!request)
        return MHD_NO;
    *request = (struct request){.http = context,
                                .peer = peer,
                                .connection = connection_of(peer),
                                .method = method,
                                .path = path,
                                .started_ms = clock_steady_ms()};
    request->connection->request = request;
    request_name(request);
    return on_headers(request);
}

void request_complete(void *context, struct MHD_Connection *peer, void **slot,
                      enum MHD_RequestTerminationCode how) {
    (void)peer, (void)how; // even a reply that "completed" may have gone to a client that left
    struct http *http = context;
    struct request *request = *slot;
    if (!request)
        return;
    *slot = NULL;

    struct connection *connection = request->connection;
    if (connection->lasting) {
        connection->lasting->destroy(connection->lasting);
        connection->lasting = NULL;
        http->lasting_count--;
    }
    http->app.ended(request, http->app.context);
    connection->request = NULL;
    connection->uploading = connection->answered = connection->owed = false;
    connection_wait(connection, http->limits.idle_timeout_s);
    uncount(request);
    spool_destroy(request);
    buffer_fini(&request->body);
    if (request->response)
        MHD_destroy_response(request->response);
    free(request);
}
