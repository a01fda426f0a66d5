// What handlers share: reading a parameter, and turning the service's answers into HTTP's.
#include "server/call.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "proto/json_file.h"
#include "proto/json_parse.h"

bool parameter_read_count(const struct parameter *parameter, int max, int *count,
                          struct status *status) {
    const char *text = parameter->value;
    long number = strtol(text, NULL, 10);
    if (text[strspn(text, "0123456789")] || number < 1 || number > max)
        return FAIL(status, STATUS_INVALID, "%s must be a whole number from 1 to %d, not \"%.40s\"",
                    parameter->name, max, text);
    *count = (int)number;
    return true;
}

const char *call_parameter(const struct call *call, const char *name) {
    for (int i = 0; i < call->parameter_count; i++)
        if (strcmp(call->parameters[i].name, name) == 0)
            return call->parameters[i].value;
    return NULL;
}

bool call_read_count(const struct call *call, const char *name, const char *value, int max,
                     int *count) {
    struct status status;
    if (!value || parameter_read_count(&(struct parameter){name, value}, max, count, &status))
        return true;
    call_refuse(call, &status, "invalid_parameter");
    return false;
}

// Content-Type is not asked: `curl -d` sends a wrong one.
static bool read_options(const struct buffer *body, json_t **changes, struct status *status) {
    const char *text = body->size > 0 ? text_of(body, status) : "";
    if (!text)
        return FAIL_AT(status, "the body");
    if (!text[strspn(text, " \t\r\n")])
        return true;

    json_error_t error;
    if (!json_parse(changes, text, strlen(text), JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &error,
                    status))
        return false;
    if (!*changes)
        return FAIL(status, STATUS_INVALID, "the body is not JSON: %s (line %d, column %d)",
                    json_error_unquoted(&error), error.line, error.column);
    return json_is_object(*changes) ||
           FAIL(status, STATUS_INVALID,
                "the body must be a JSON object of options, such as {\"classes\": [\"person\"]}");
}

bool call_read_options(const struct call *call, json_t **options) {
    struct status status;
    *options = NULL;
    if (read_options(request_body(call->request), options, &status))
        return true;
    json_decref(*options);
    *options = NULL;
    call_refuse_invalid(call, &status, "invalid_json");
    return false;
}

void call_send_json(const struct call *call, json_t *document) {
    request_reply_json(call->request, 200, "application/json", document);
}

void call_refuse(const struct call *call, const struct status *status, const char *code) {
    problem_send(call->request, &(struct problem){.status = status, .code = code});
}

void call_refuse_invalid(const struct call *call, const struct status *status, const char *code) {
    call_refuse(call, status, status->code == STATUS_INVALID ? code : NULL);
}

void *call_allocate(const struct call *call, size_t size) {
    void *memory = malloc(size);
    if (!memory)
        problem_refuse(call->request, STATUS_NO_MEMORY, NULL, "out of memory");
    return memory;
}

struct store_key call_key(const struct call *call) {
    return store_key_of(call->owner, call->id);
}

struct problem problem_of_reply(const struct reply *reply) {
    return (struct problem){
        .status = &reply->status,
        .code = reply->code,
        .last_frame = reply->has_last_frame ? json_frame_number(reply->last_frame) : NULL};
}

bool reply_check(const struct reply *reply, struct request *request) {
    if (reply->status.code == STATUS_OK)
        return true;
    struct problem problem = problem_of_reply(reply);
    problem_send(request, &problem);
    return false;
}

static void send_json(struct request *request, int code, struct buffer *json) {
    buffer_append(json, "\n", 1);
    request_reply(request, code, "application/json", json);
}

static void send_created(struct request *request, struct reply *reply) {
    send_json(request, 201, &reply->json);
    if (reply->id[0]) { // a valid id needs no escaping
        char location[sizeof "/v1/sessions/" + SERVICE_MAX_NAME];
        snprintf(location, sizeof location, "/v1/sessions/%s", reply->id);
        request_add_header(request, "Location", location);
    }
}

static void on_reply(struct reply *reply, void *request) {
    if (!reply_check(reply, request))
        return;
    if (reply->created)
        send_created(request, reply);
    else if (reply->json.size == 0)
        request_reply(request, 204, NULL, NULL);
    else
        send_json(request, 200, &reply->json);
}

struct reply_to call_reply_to(const struct call *call) {
    return (struct reply_to){on_reply, call->request};
}
