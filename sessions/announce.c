// A frame's events come in an order that tells its story: a track starts before it enters a zone,
// leaves its zones before it ends, and the frame itself closes them all.
#include "sessions/announce.h"

#include <string.h>

#include "sessions/describe.h"
#include "sessions/json.h"
#include "sessions/preview.h"

static void announce(const struct ticket *frame, enum event_type type, json_t *fields) {
    const struct result *result = &frame->reply.result;
    json_t *moment = json_pack("{s:I, s:o}", "frame", (json_int_t)result->frame, "time_ms",
                               json_plain_number(round_to(result->time_ms, 3)));
    events_publish(frame->service->events, frame->key.owner, frame->key.id, type,
                   json_join(moment, fields));
}

// New tracks have the highest ids, so they are the last instances.
static void announce_started(const struct ticket *frame) {
    const struct result *result = &frame->reply.result;
    for (int i = result->instance_count - result->started_count; i < result->instance_count; i++)
        announce(frame, EVENT_TRACK_STARTED,
                 result_describe_instance(&result->instances[i], MASK_FORMAT_NONE));
}

static void announce_counted(const struct ticket *frame) {
    size_t index;
    json_t *event;
    json_array_foreach (frame->reply.result.events, index, event) {
        enum event_type type = EVENT_ZONE_ENTERED;
        while (strcmp(event_type_name(type), json_string_value(json_object_get(event, "type"))) !=
               0)
            type++;
        json_t *fields = json_copy(event);
        json_object_del(fields, "type");
        announce(frame, type, fields);
    }
}

static void announce_ended(const struct ticket *frame, const struct tracks *before) {
    const struct result *result = &frame->reply.result;
    for (int i = 0, ended = 0; i < before->count && ended < result->ended_count; i++) {
        if (before->items[i].summary.id == result->ended[ended]) {
            announce(frame, EVENT_TRACK_ENDED,
                     describe_summary(&before->items[i].summary, frame->service->model));
            ended++;
        }
    }
}

void announce_frame(const struct ticket *frame, const struct tracks *before) {
    announce_started(frame);
    announce_counted(frame);
    announce_ended(frame, before);
    events_publish_frame(frame->service->events, frame->key.owner, frame->key.id,
                         &frame->reply.json);
}

void announce_end(struct service *service, const struct store_key *key, const char *reason) {
    preview_end(service, key);
    events_publish(service->events, key->owner, key->id, EVENT_SESSION_ENDED,
                   json_pack("{s:s}", "reason", reason));
}
