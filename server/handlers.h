// What a route's handler is given, and the handlers. Each answers its request, at once or through
// the service.
#pragma once

#include "server/problem.h"
#include "server/routes.h"

enum { CALL_MAX_PARAMETERS = 32, CALL_MAX_TEXT_BYTES = 16 << 10 };

struct parameter {
    const char *name, *value;
};

// A request that has passed the checks. It lasts until the handler returns.
struct call {
    struct request *request;
    const struct api *api;
    const char *owner;
    const char *id;                                   // what stood for the route's {id}, or NULL
    struct parameter parameters[CALL_MAX_PARAMETERS]; // no name comes twice
    int parameter_count;
};

// handle_daemon.c
void handle_health(const struct call *call);
void handle_readiness(const struct call *call);
void handle_info(const struct call *call);
void handle_classes(const struct call *call);

// handle_sessions.c
void handle_session_put(const struct call *call);
void handle_session_get(const struct call *call);
void handle_session_delete(const struct call *call);
void handle_session_list(const struct call *call);
void handle_tracks(const struct call *call);

// handle_images.c
void handle_frame(const struct call *call);
void handle_segment(const struct call *call);

// For handlers, in call.c.

// Passes the service's answer on to the client.
struct reply_to call_reply_to(const struct call *call);

// Refuses the call. `code` may be NULL.
void call_refuse(const struct call *call, const struct status *status, const char *code);

// Reads a whole number from 1 to `max`.
bool parameter_read_count(const struct parameter *parameter, int max, int *count,
                          struct status *status);
