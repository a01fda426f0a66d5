// The routes that make, read and end sessions.
#include <string.h>

#include "server/handlers.h"

void handle_session_put(const struct call *call) {
    json_t *changes = NULL;
    if (call_read_options(call, &changes))
        service_put(call->api->service, call->owner, call->id, changes, call_reply_to(call));
    json_decref(changes);
}

void handle_session_get(const struct call *call) {
    service_get(call->api->service, call->owner, call->id, call_reply_to(call));
}

void handle_session_delete(const struct call *call) {
    service_delete(call->api->service, call->owner, call->id, call_reply_to(call));
}

static void on_exported(struct reply *reply, void *request) {
    if (reply_check(reply, request))
        request_reply(request, 200, "application/octet-stream", &reply->json);
}

void handle_state_get(const struct call *call) {
    service_export(call->api->service, call->owner, call->id,
                   (struct reply_to){on_exported, call->request});
}

void handle_state_put(const struct call *call) {
    service_import(call->api->service, call->owner, call->id, request_body(call->request),
                   call_reply_to(call));
}

void handle_tracks(const struct call *call) {
    service_tracks(call->api->service, call->owner, call->id, call_reply_to(call));
}

void handle_source(const struct call *call) {
    json_t *document;
    if (cameras_describe(call->api->cameras, call->owner, call->id, &document))
        call_send_json(call, document);
    else
        problem_refuse(call->request, STATUS_NOT_FOUND, "no_source",
                       "there is no session \"%.128s\" with a source", call->id);
}

static bool read_page(const struct call *call, const char **cursor, int *limit,
                      struct status *status) {
    for (int i = 0; i < call->parameter_count; i++) {
        const struct parameter *parameter = &call->parameters[i];
        if (strcmp(parameter->name, "cursor") == 0)
            *cursor = parameter->value[0] ? parameter->value : NULL;
        else if (strcmp(parameter->name, "limit") != 0)
            return FAIL(status, STATUS_INVALID,
                        "unknown parameter \"%.100s\": this route takes limit and cursor",
                        parameter->name);
        else if (!parameter_read_count(parameter, SERVICE_MAX_PAGE, limit, status))
            return false;
    }
    return true;
}

void handle_session_list(const struct call *call) {
    struct status status;
    const char *cursor = NULL;
    int limit = 0;
    if (read_page(call, &cursor, &limit, &status))
        service_list(call->api->service, call->owner, cursor, limit, call_reply_to(call));
    else
        call_refuse(call, &status, "invalid_parameter");
}
