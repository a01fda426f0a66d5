// What a route's handler is given, and its ways to read and answer that.
#pragma once

#include "server/problem.h"
#include "server/routes.h"
#include "sessions/store/store.h"

enum { CALL_MAX_PARAMETERS = 32, CALL_MAX_TEXT_BYTES = 16 << 10 };

struct parameter {
    const char *name, *value;
};

// A request that has passed the checks. It lasts until the handler returns.
struct call {
    struct request *request;
    const struct api *api;
    const struct grant *grant; // NULL on a public route, as is the owner
    const char *owner;
    const char *id;                                   // what stood for the route's {id}, or NULL
    const char *item;                                 // likewise for a second such segment
    struct parameter parameters[CALL_MAX_PARAMETERS]; // no name comes twice
    int parameter_count;
};

// The value, or NULL if the query has no such parameter.
const char *call_parameter(const struct call *call, const char *name);

// Reads a parameter as parameter_read_count does, or refuses the call. Leaves `count` alone if the
// value is NULL.
bool call_read_count(const struct call *call, const char *name, const char *value, int max,
                     int *count);

// Passes the service's answer on to the client.
struct reply_to call_reply_to(const struct call *call);

// Whether the service's answer is a success. If not, it refuses the request with it.
bool reply_check(const struct reply *reply, struct request *request);
struct problem problem_of_reply(const struct reply *reply);

// For what outlasts the handler: memory, or else a refusal and NULL; and the session's name, which
// is whole if the service accepts the call's id.
void *call_allocate(const struct call *call, size_t size);
struct store_key call_key(const struct call *call);

// Answers 200 with `document`, as request_reply_json does.
void call_send_json(const struct call *call, json_t *document);

// Refuses the call. `code` may be NULL.
void call_refuse(const struct call *call, const struct status *status, const char *code);
// The same, but `code` is only for STATUS_INVALID: want of memory, say, keeps its own.
void call_refuse_invalid(const struct call *call, const struct status *status, const char *code);

// Reads a body that is a JSON object, or refuses the call. Leaves `options` NULL for a blank one.
bool call_read_options(const struct call *call, json_t **options);

// Reads a whole number from 1 to `max`.
bool parameter_read_count(const struct parameter *parameter, int max, int *count,
                          struct status *status);
