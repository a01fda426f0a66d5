// HTTP/1.1 on a libuv loop, with no knowledge of routes. Everything here belongs to the loop's
// thread, and nothing blocks.
//
// The application sees a request twice. `admit` gets the headers, and either answers (a refusal)
// or says how large a body it takes. `handle` gets the whole body and must answer, at once or
// later: the request and its body live until it does, even if the client has left.
#pragma once

#include <uv.h>

#include "base/buffer.h"
#include "base/status.h"

struct http;
struct request;
struct service;

#define REQUEST_ID_HEADER "X-Request-Id"
enum { REQUEST_ID_SIZE = 65 };

// Which requests are logged at the level info. The others are at debug.
enum request_logging { LOG_NO_REQUESTS, LOG_FAILED_REQUESTS, LOG_ALL_REQUESTS };

struct http_limits {
    int max_connections;    // a further client takes a stalled one's place, or else waits
    int idle_timeout_s;     // of silence, and for the headers of the next request
    int transfer_timeout_s; // for a whole body to arrive, or a whole reply to leave
    int max_files;          // requests at a time whose body is on disk
    enum request_logging logging;
};

struct body_limit {
    size_t max_bytes;
    const char *flag; // static; names the limit to a client that passes it
};

struct http_app {
    void (*admit)(struct request *request, void *context);
    void (*handle)(struct request *request, void *context);
    // Any answer is about to leave, and may still be given headers.
    void (*sending)(struct request *request, int code, void *context);
    // Asked twice a second about a reply that lasts. If it is false, the connection is dropped.
    bool (*may_go_on)(const struct request *request, void *context);
    // The request is about to be freed. Only its attachment may be asked for.
    void (*ended)(struct request *request, void *context);
    void *context;
};

// Serves on a listening socket, and takes it over. SIGPIPE must be ignored.
struct http *http_create(uv_loop_t *loop, int socket, const struct http_limits *limits,
                         struct http_app app, struct status *status);

// From now on, bodies and unsent replies count towards this service's bytes in flight. No body
// may be admitted before, and the service must outlive the server.
void http_count_bytes(struct http *http, struct service *service);

// From now on, each reply ends its connection.
void http_end_keep_alive(struct http *http);

// Call it once every handled request has been answered. Those replies get until `deadline_ms` (on
// the steady clock) to leave; then all connections are dropped, `closed` runs and `http` is freed.
// Streams are told to stop first.
void http_close(struct http *http, double deadline_ms, void (*closed)(void *context),
                void *context);

const char *request_method(const struct request *request);
// Still percent-encoded, so that an encoded slash or NUL cannot pass for a real one.
const char *request_path(const struct request *request);
// NULL if there is none.
const char *request_header(const struct request *request, const char *name);

// The application's own, and NULL at first.
void request_attach(struct request *request, void *attachment);
void *request_attachment(const struct request *request);

// What the log says of a request. The application may set the texts, which must outlast the reply.
struct request_label {
    char id[REQUEST_ID_SIZE]; // also in the reply's headers
    const char *owner, *code;
};

struct request_label *request_label(struct request *request);
void request_log_failure(const struct request *request, const char *detail);

// Visits the query's parameters, still percent-encoded, until `visit` returns false. Returns
// whether it saw them all. A parameter with no "=" has an empty value.
bool request_each_parameter(const struct request *request,
                            bool (*visit)(const char *name, const char *value, void *context),
                            void *context);

// For `admit`; without it the body must be empty. `flag` is static, and names the limit to a
// client that passes it; it is empty if no flag raises the limit.
void request_take_body(struct request *request, size_t max_bytes, const char *flag);
// For `handle`. Valid until the request is answered.
const struct buffer *request_body(const struct request *request);

// The same two for a body that goes to disk, each megabyte of which has the transfer timeout. The
// first may refuse the request. The file is the caller's to close; it is -1 for an empty body.
void request_take_file(struct request *request, size_t max_bytes, const char *flag);
int request_file(struct request *request);
// For `admit`: the body waits until the request is answered or request_take_file is called.
void request_defer(struct request *request);

// Answers, once. Takes over `body` and leaves it zeroed; both it and `content_type` may be NULL.
// If `body` has failed or memory runs out, the connection is dropped.
void request_reply(struct request *request, int code, const char *content_type,
                   struct buffer *body);
// Adds to the answer just given, before returning to the loop.
void request_add_header(struct request *request, const char *name, const char *value);
