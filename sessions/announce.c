// A frame's events come in an order that tells its story: a track starts before it enters a zone,
// leaves its zones before it ends, and the frame itself closes them all.
#include "sessions/announce.h"

#include <string.h>

#include "sessions/describe.h"
#include "sessions/values/json.h"

struct moment {
    struct store_events *events;
    const char *id;
    int64_t frame;
    double time_ms;
};

static void announce(const struct moment *moment, enum event_type type, json_t *fields) {
    json_t *when = json_pack("{s:I, s:o}", "frame", (json_int_t)moment->frame, "time_ms",
                             json_plain_number(round_to(moment->time_ms, 3)));
    events_add(moment->events, moment->id, type, json_join(when, fields));
}

// New tracks have the highest ids, so they are the last instances.
static void announce_started(const struct moment *moment, const struct result *result) {
    for (int i = result->instance_count - result->started_count; i < result->instance_count; i++)
        announce(moment, EVENT_TRACK_STARTED,
                 result_describe_instance(&result->instances[i], MASK_FORMAT_NONE));
}

static void announce_counted(const struct moment *moment, const json_t *counted) {
    size_t index;
    json_t *event;
    json_array_foreach (counted, index, event) {
        const char *name = json_string_value(json_object_get(event, "type"));
        json_t *fields = json_deep_copy(event);
        json_object_del(fields, "type");
        announce(moment, event_type_find(name, strlen(name)), fields);
    }
}

bool announce_frame(struct ticket *frame, const struct tracks *before) {
    const struct result *result = &frame->reply.result;
    struct moment moment = {&frame->op.events, frame->key.id, result->frame, result->time_ms};
    announce_started(&moment, result);
    announce_counted(&moment, result->events);
    for (int i = 0, ended = 0; i < before->count && ended < result->ended_count; i++) {
        if (before->items[i].summary.id == result->ended[ended]) {
            announce(&moment, EVENT_TRACK_ENDED,
                     describe_summary(&before->items[i].summary, frame->model));
            ended++;
        }
    }
    return !moment.events->lines.failed || FAIL_MEMORY(&frame->reply.status);
}

bool announce_end(const char *id, const struct state *state, const char *reason,
                  const struct engine_info *model, struct store_events *events,
                  struct status *status) {
    struct moment moment = {events, id, state->order.last_frame, state->order.last_time_ms};
    json_t *departures = census_depart(&state->census, &state->options, model);
    events->lines.failed |= !departures;
    announce_counted(&moment, departures);
    json_decref(departures);
    for (int i = 0; i < state->tracks.count; i++)
        announce(&moment, EVENT_TRACK_ENDED,
                 describe_summary(&state->tracks.items[i].summary, model));
    events_add(events, id, EVENT_SESSION_ENDED, json_pack("{s:s}", "reason", reason));
    return !events->lines.failed || FAIL_MEMORY(status);
}

bool announce_expiry(const struct store_op *load, const struct engine_info *model,
                     struct store_events *events, struct status *status) {
    struct state state;
    struct status unreadable;
    if (!state_decode(&state, load->state.data, load->state.size, model, &unreadable) &&
        unreadable.code == STATUS_NO_MEMORY)
        return FAIL_MEMORY(status);
    bool ok = announce_end(load->key.id, &state, "expired", model, events, status);
    state_fini(&state);
    return ok;
}
