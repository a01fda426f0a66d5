// The routes of /v1/classes. An example is a picture if its query has a box, and else JSON that
// names a track.
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "proto/json_parse.h"
#include "server/handlers.h"

void handle_classes(const struct call *call) {
    service_classes(call->api->service, call->owner, call_reply_to(call));
}

void handle_examples(const struct call *call) {
    service_examples(call->api->service, call->owner, call->id, call_reply_to(call));
}

void handle_forget(const struct call *call) {
    int example_id = 0;
    if (call_read_count(call, "the example's id", call->item, INT_MAX, &example_id))
        service_forget(call->api->service, call->owner, call->id, example_id, call_reply_to(call));
}

static bool read_box(void *target, const struct parameter *parameter, struct status *status) {
    double *box = target;
    if (strcmp(parameter->name, "box") != 0)
        return FAIL(status, STATUS_INVALID, "unknown parameter \"%.100s\": an example takes a box",
                    parameter->name);
    const char *text = parameter->value;
    for (int i = 0; i < 4; i++) {
        char *end;
        box[i] = strtod(text, &end);
        if (end == text || !isfinite(box[i]) || *end != (i < 3 ? ',' : '\0'))
            return FAIL(status, STATUS_INVALID,
                        "box must be four numbers, x,y,width,height, not \"%.60s\"",
                        parameter->value);
        text = end + 1;
    }
    return true;
}

static void teach_track(const struct call *call) {
    const struct buffer *body = request_body(call->request);
    struct status status;
    bool fits = body->size > 0 && body->size <= call->api->config->max_json_bytes;
    const char *text = fits ? text_of(body, &status) : NULL;
    json_t *named = NULL;
    if (text && !json_parse(&named, text, strlen(text), JSON_REJECT_DUPLICATES, NULL, &status)) {
        call_refuse(call, &status, NULL);
        return;
    }
    const json_t *track_id = json_object_get(named, "track_id");
    struct example_request example = {json_string_value(json_object_get(named, "session")),
                                      .track_id = json_integer_value(track_id)};
    if (example.session && json_is_integer(track_id) && json_object_size(named) == 2) {
        service_teach(call->api->service, call->owner, call->id, &example, call_reply_to(call));
    } else {
        problem_refuse(call->request, STATUS_INVALID, NULL,
                       "an example is an image with ?box=x,y,width,height, or JSON such as "
                       "{\"session\": \"door\", \"track_id\": 3}");
    }
    json_decref(named);
}

void handle_teach(const struct call *call) {
    struct example_request example = {0};
    if (call->parameter_count == 0)
        teach_track(call);
    else if (call_read_image(call, &example.image, read_box, example.box))
        service_teach(call->api->service, call->owner, call->id, &example, call_reply_to(call));
}
