// A state may end after any of its later sections, so only the checksum shows that a file is whole.
// It guards against accidents; against a forged file there are state_decode's checks of each field.
//
// The id of a taught class means something only to its owner in its store. So the section LABL has
// the label of each one that the state uses, and an import gives it the id that the label has
// there.
#include "sessions/export.h"

#include <libavutil/crc.h>
#include <stdio.h>
#include <string.h>

#include "base/redact.h"
#include "proto/json_parse.h"
#include "sessions/values/catalog.h"
#include "sessions/values/json.h"

enum { FIRST_SECTION = 12, ID_TEXT_SIZE = 16 };

struct heading {
    char tag[4];
    uint32_t length;
};

struct seal {
    struct heading heading;
    uint32_t checksum;
};

struct glossary {
    json_t *labels; // by id
    const struct engine_info *model;
    struct status *status;
};

// The CRC-32 of zlib and PNG.
static struct seal seal_of(const uint8_t *bytes, size_t size) {
    uint32_t checksum = ~av_crc(av_crc_get_table(AV_CRC_32_IEEE_LE), UINT32_MAX, bytes, size);
    return (struct seal){{{'C', 'S', 'U', 'M'}, sizeof checksum}, checksum};
}

static bool visit_ids(struct state *state, bool (*visit)(int32_t *class_id, struct glossary *),
                      struct glossary *glossary) {
    struct tracks *tracks = &state->tracks;
    bool ok = true;
    for (int i = 0; i < tracks->count; i++) {
        struct track *track = &tracks->items[i];
        ok = ok && visit(&track->summary.class_id, glossary);
        for (int k = 0; k < TRACK_VOTES; k++)
            ok = ok && (track->votes[k].weight <= 0 || visit(&track->votes[k].class_id, glossary));
    }
    for (int i = 0; i < tracks->ended_count; i++)
        ok = ok && visit(&tracks->ended[i].class_id, glossary);
    for (int i = 0; i < tracks->tally_count; i++)
        ok = ok && visit(&tracks->tallies[i].class_id, glossary);
    for (int i = 0; i < state->census.visitor_count; i++)
        ok = ok && visit(&state->census.visitors[i].class_id, glossary);
    for (int i = 0; i < state->census.total_count; i++)
        ok = ok && visit(&state->census.totals[i].class_id, glossary);
    return ok;
}

static bool note_class(int class_index, struct glossary *glossary) {
    const struct engine_class *class = class_at(glossary->model, class_index);
    if (!class_is_taught(glossary->model, class->id))
        return true;
    char id[ID_TEXT_SIZE];
    snprintf(id, sizeof id, "%d", class->id);
    glossary->labels = json_put(glossary->labels, id, json_string(class->label));
    return glossary->labels || FAIL_MEMORY(glossary->status);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the other visitor writes
static bool note_id(int32_t *class_id, struct glossary *glossary) {
    return note_class(class_find(glossary->model, *class_id), glossary);
}

static bool append_labels(struct state *state, const struct engine_info *model,
                          struct buffer *bytes, struct status *status) {
    struct glossary glossary = {json_object(), model, status};
    json_t *options = options_save(&state->options, model);
    bool ok = (options || FAIL_MEMORY(status)) && visit_ids(state, note_id, &glossary);
    for (int i = 0; i < model->class_count && json_object_get(options, "classes"); i++)
        ok = ok && (!state->options.classes[i] || note_class(i, &glossary));
    struct buffer text = {0};
    if (ok && json_object_size(glossary.labels) > 0) {
        ok = json_write(json_incref(glossary.labels), &text, status);
        struct heading heading = {{'L', 'A', 'B', 'L'}, (uint32_t)text.size};
        buffer_append(bytes, &heading, sizeof heading);
        buffer_append(bytes, text.data, text.size);
    }
    buffer_fini(&text);
    json_decref(options);
    json_decref(glossary.labels);
    return ok;
}

bool export_write(struct state *state, const struct engine_info *model, struct buffer *bytes,
                  struct status *status) {
    char shown[URL_SIZE] = "";
    redact_urls(state->options.source, shown, sizeof shown);
    memcpy(state->options.source, shown, sizeof shown);
    if (!state_encode(state, model, bytes, status) || !append_labels(state, model, bytes, status))
        return false;
    struct seal seal = seal_of(bytes->data, bytes->size);
    buffer_append(bytes, &seal, sizeof seal);
    return !bytes->failed || FAIL_MEMORY(status);
}

static bool is_sealed(const struct buffer *bytes) {
    size_t size = bytes->size - sizeof(struct seal);
    struct seal seal = seal_of(bytes->data, size);
    return memcmp(bytes->data + size, &seal, sizeof seal) == 0;
}

// The state is read first, since a newer format may be sealed in another way.
bool export_read(struct state *state, const struct buffer *bytes, const struct engine_info *model,
                 struct status *status) {
    if (!state_decode(state, bytes->data, bytes->size, model, status))
        return false;
    if (is_sealed(bytes))
        return true;
    state_fini(state);
    return FAIL(status, STATUS_INVALID,
                "the state is cut short or damaged: it does not end in its checksum");
}

// There may be none. export_read has found that the sections fill the bytes.
static bool read_labels(const struct buffer *bytes, struct glossary *glossary) {
    struct heading heading;
    for (size_t at = FIRST_SECTION; at < bytes->size; at += heading.length) {
        memcpy(&heading, bytes->data + at, sizeof heading);
        at += sizeof heading;
        if (memcmp(heading.tag, "LABL", sizeof heading.tag) == 0)
            return json_parse(&glossary->labels, bytes->data + at, heading.length, 0, NULL,
                              glossary->status);
    }
    return true;
}

static bool check_labels(const struct glossary *glossary) {
    const char *id;
    const json_t *label;
    json_object_foreach (glossary->labels, id, label) {
        if (!json_is_string(label))
            return FAIL(glossary->status, STATUS_INVALID,
                        "the state is damaged in its section LABL");
        if (class_find_label(glossary->model, json_string_value(label)) == ENGINE_UNKNOWN)
            return FAIL(glossary->status, STATUS_CONFLICT,
                        "the state uses the class \"%.64s\", which has not been taught here; teach "
                        "it, and import again",
                        json_string_value(label));
    }
    return true;
}

static bool translate_id(int32_t *class_id, struct glossary *glossary) {
    const struct engine_info *model = glossary->model;
    if (*class_id < CATALOG_FIRST_ID)
        return true;
    char id[ID_TEXT_SIZE];
    snprintf(id, sizeof id, "%d", *class_id);
    const char *label = json_string_value(json_object_get(glossary->labels, id));
    if (label) {
        *class_id = class_at(model, class_find_label(model, label))->id;
        return true;
    }
    bool is_own =
        !class_is_taught(model, *class_id) && class_find(model, *class_id) != ENGINE_UNKNOWN;
    return is_own ||
           FAIL(glossary->status, STATUS_INVALID,
                "the state has no label for its class %s, which is not one of this model's", id);
}

bool export_translate(struct state *state, const struct buffer *bytes,
                      const struct engine_info *model, struct status *status) {
    struct glossary glossary = {NULL, model, status};
    bool ok = read_labels(bytes, &glossary) && check_labels(&glossary) &&
              visit_ids(state, translate_id, &glossary);
    json_decref(glossary.labels);
    return ok;
}
