#include "sessions/describe.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/vector.h"
#include "sessions/values/json.h"

static const float GROUP_LIKENESS = 0.6f;

static json_t *describe_time(int64_t utc_ms) {
    if (utc_ms == STORE_NEVER)
        return json_null();
    char text[JSON_TIME_SIZE];
    json_format_time(utc_ms, text);
    return json_string(text);
}

const char *describe_label(const struct engine_info *model, int class_id) {
    return class_at(model, class_find(model, class_id))->label;
}

json_t *describe_count(json_t *counts, const struct engine_info *model, int class_id,
                       int64_t count) {
    const char *label = describe_label(model, class_id);
    json_int_t so_far = json_integer_value(json_object_get(counts, label));
    return json_put(counts, label, json_integer(so_far + count));
}

static json_t *describe_counts(const struct tracks *tracks, const struct engine_info *model) {
    json_t *counts = json_object();
    for (int i = 0; i < tracks->tally_count; i++)
        counts =
            describe_count(counts, model, tracks->tallies[i].class_id, tracks->tallies[i].count);
    for (int i = 0; i < tracks->count; i++)
        counts = describe_count(counts, model, tracks->items[i].summary.class_id, 1);
    return json_pack("{s:o}", "tracks", counts);
}

json_t *describe_session(const char *id, const struct store_record *record,
                         const struct state *state, const struct engine_info *model) {
    json_t *object = json_pack("{s:s}", "id", id);
    object = json_put(object, "epoch", json_sprintf("%016" PRIx64, (uint64_t)record->epoch));
    object = json_put(object, "options", options_describe(&state->options, model));
    object = json_put(object, "last_frame", json_frame_number(state->order.last_frame));
    object = json_put(object, "frames", json_integer(state->order.frames));
    object = json_put(object, "counts",
                      json_join(describe_counts(&state->tracks, model),
                                census_describe(&state->census, &state->options, model)));
    return json_put(object, "expires_at", describe_time(record->expires_at_ms));
}

struct track_row {
    const struct track_summary *summary;
    const char *state;
    int64_t group; // 0 for none
};

static int by_id(const void *first, const void *second) {
    const struct track_row *a = first, *b = second;
    return (a->summary->id > b->summary->id) - (a->summary->id < b->summary->id);
}

json_t *describe_summary(const struct track_summary *summary, const struct engine_info *model) {
    json_t *object = json_pack("{s:I, s:o}", "track_id", (json_int_t)summary->id, "class_id",
                               json_class_id(summary->class_id));
    object = json_put(object, "label", json_string(describe_label(model, summary->class_id)));
    object =
        json_put(object, "score", json_real(round_to(summary->mean_score, RESULT_SCORE_DECIMALS)));
    object = json_put(object, "first_frame", json_integer(summary->first_frame));
    object = json_put(object, "last_frame", json_integer(summary->last_frame));
    return json_put(object, "frames", json_integer(summary->frames));
}

// An unknown track joins the first one like it that leads a group, or else leads its own.
static int64_t group_of(const struct tracks *tracks, const struct track_row *rows, int index) {
    const struct track *track = &tracks->items[index];
    if (track->summary.class_id != ENGINE_UNKNOWN)
        return 0;
    for (int i = 0; i < index; i++)
        if (rows[i].group == tracks->items[i].summary.id &&
            vector_dot(track->embedding, tracks->items[i].embedding, ENGINE_EMBEDDING_SIZE) >=
                GROUP_LIKENESS)
            return rows[i].group;
    return track->summary.id;
}

json_t *describe_tracks(const struct tracks *tracks, const struct engine_info *model) {
    struct track_row rows[OPTIONS_MAX_TRACKS + SERVICE_MAX_ENDED];
    size_t count = 0;
    for (int i = 0; i < tracks->count; i++)
        rows[count++] =
            (struct track_row){&tracks->items[i].summary, tracks->items[i].lost ? "lost" : "live",
                               group_of(tracks, rows, i)};
    for (int i = 0; i < tracks->ended_count; i++)
        rows[count++] = (struct track_row){&tracks->ended[i], "ended", 0};
    qsort(rows, count, sizeof *rows, by_id);

    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *row =
            json_put(describe_summary(rows[i].summary, model), "state", json_string(rows[i].state));
        list = json_push(list,
                         rows[i].group ? json_put(row, "group", json_integer(rows[i].group)) : row);
    }
    return json_pack("{s:o}", "tracks", list);
}

json_t *describe_page(const struct store_entry *entries, size_t count, size_t limit) {
    json_t *list = json_array();
    for (size_t i = 0; i < MIN(count, limit); i++)
        list = json_push(list, json_pack("{s:s, s:o}", "id", entries[i].key.id, "expires_at",
                                         describe_time(entries[i].number)));
    return json_pack("{s:o, s:s?}", "sessions", list, "next",
                     count > limit ? entries[limit - 1].key.id : NULL);
}
