// The routes that make, read and end sessions.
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

void handle_session_list(const struct call *call) {
    const char *cursor = call_parameter(call, "cursor");
    int limit = 0;
    if (call_read_count(call, "limit", call_parameter(call, "limit"), SERVICE_MAX_PAGE, &limit))
        service_list(call->api->service, call->owner, cursor && *cursor ? cursor : NULL, limit,
                     call_reply_to(call));
}
