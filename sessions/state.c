// The format is a signature, a version, and sections, each a tag of four letters, a length and a
// body. Numbers are little-endian. A reader skips sections that it does not know, so adding one
// needs no new version; changing one does.
//
// Each section is described once, by a function that either writes its fields or reads them.
#include "sessions/state.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/json_parse.h"
#include "sessions/values/catalog.h"
#include "sessions/values/json.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fields are copied as they lie in memory");

enum { TAG_SIZE = 4, HEADS_SIZE = 64, MAX_OPTIONS_BYTES = 1 << 18 };

static const char signature[8] = {'V', 'I', 'S', 'D', 'S', 'T', 'A', 'T'};

struct codec {
    struct buffer *output; // NULL when reading
    const uint8_t *input;
    size_t left;
    const struct engine_info *model;
    bool damaged, no_memory;
};

#define CODE(codec, field) code_bytes(codec, &(field), sizeof(field))

static void code_bytes(struct codec *codec, void *bytes, size_t size) {
    if (codec->output) {
        buffer_append(codec->output, bytes, size);
    } else if (size > codec->left) {
        codec->damaged = true;
        memset(bytes, 0, size);
    } else {
        memcpy(bytes, codec->input, size);
        codec->input += size;
        codec->left -= size;
    }
}

static void require(struct codec *codec, bool sound) {
    codec->damaged |= !sound;
}

// Splits off the next `size` bytes of the input.
static struct codec take(struct codec *codec, size_t size) {
    require(codec, size <= codec->left);
    struct codec part = {
        .input = codec->input, .left = MIN(size, codec->left), .model = codec->model};
    codec->input += part.left;
    codec->left -= part.left;
    return part;
}

static void code_float(struct codec *codec, float *value) {
    CODE(codec, *value);
    require(codec, isfinite(*value));
}

static void code_duration(struct codec *codec, double *ms) {
    CODE(codec, *ms);
    require(codec, isfinite(*ms) && *ms >= 0);
}

static void code_number(struct codec *codec, int64_t *value, int64_t lowest) {
    CODE(codec, *value);
    require(codec, *value >= lowest && *value <= SERVICE_MAX_NUMBER);
}

// One of several numbers that replies add up, so their sum must be in range too.
static void code_summand(struct codec *codec, int64_t *value, int64_t lowest, int64_t *sum) {
    code_number(codec, value, lowest);
    if (!codec->damaged)
        *sum += *value;
    require(codec, *sum <= SERVICE_MAX_NUMBER);
}

static void code_flag(struct codec *codec, bool *flag) {
    uint8_t byte = *flag;
    CODE(codec, byte);
    require(codec, byte <= 1);
    if (!codec->output)
        *flag = byte == 1;
}

static void code_count(struct codec *codec, int32_t *count, int most) {
    CODE(codec, *count);
    if (*count < 0 || *count > most) {
        codec->damaged = true;
        *count = 0;
    }
}

// Returns the array to use: `items` when writing, and a new one when reading.
static void *code_array(struct codec *codec, void *items, size_t item_size, int32_t *count,
                        int most) {
    code_count(codec, count, most);
    if (codec->output)
        return items;
    items = calloc((size_t)*count + 1, item_size);
    if (!items) {
        codec->no_memory = true;
        *count = 0;
    }
    return items;
}

// As JSON, and only those that were given, so that the others follow the model and the release.
static void code_options(struct codec *codec, struct state *state) {
    struct status status;
    if (codec->output) {
        json_t *saved = options_save(&state->options, codec->model);
        codec->no_memory |= !json_write(saved, codec->output, &status);
        return;
    }
    struct codec text = take(codec, MIN(codec->left, MAX_OPTIONS_BYTES));
    json_t *saved;
    codec->no_memory |= !json_parse(&saved, text.input, text.left, 0, NULL, &status);
    require(codec, saved && options_restore(&state->options, saved, codec->model, &status));
    const json_t *labels = json_object_get(saved, "classes");
    for (size_t i = 0; i < json_array_size(labels) && !codec->damaged; i++) {
        const char *label = json_string_value(json_array_get(labels, i));
        state->lost_labels |= strcmp(label, OPTIONS_UNKNOWN_LABEL) != 0 &&
                              class_find_label(codec->model, label) == ENGINE_UNKNOWN;
    }
    json_decref(saved);
}

static void code_order(struct codec *codec, struct state *state) {
    struct order *order = &state->order;
    code_number(codec, &order->frames, 0);
    code_number(codec, &order->last_frame, -1);
    CODE(codec, order->last_time_ms);
    require(codec, isfinite(order->last_time_ms));
    CODE(codec, order->last_clock);
    CODE(codec, order->restarts);
    for (size_t i = 0; i < COUNT_OF(order->receipts); i++) {
        code_number(codec, &order->receipts[i].frame, -1);
        CODE(codec, order->receipts[i].digest.bytes);
    }
}

static void code_summary(struct codec *codec, struct track_summary *summary) {
    code_number(codec, &summary->id, 1);
    code_number(codec, &summary->first_frame, 0);
    code_number(codec, &summary->last_frame, 0);
    code_number(codec, &summary->frames, 1);
    CODE(codec, summary->class_id);
    code_float(codec, &summary->mean_score);
}

static void code_track(struct codec *codec, struct track *track) {
    code_summary(codec, &track->summary);
    if (!codec->output)
        track->score = track->summary.mean_score; // unless the section STDY follows
    code_flag(codec, &track->lost);
    code_duration(codec, &track->unseen_ms);
    code_float(codec, &track->box.left);
    code_float(codec, &track->box.top);
    code_float(codec, &track->box.right);
    code_float(codec, &track->box.bottom);
    for (size_t i = 0; i < COUNT_OF(track->motion.axes); i++) {
        struct motion_axis *axis = &track->motion.axes[i];
        code_float(codec, &axis->value);
        code_float(codec, &axis->velocity);
        code_float(codec, &axis->value_variance);
        code_float(codec, &axis->covariance);
        code_float(codec, &axis->velocity_variance);
    }
    for (int i = 0; i < TRACK_VOTES; i++) {
        CODE(codec, track->votes[i].class_id);
        code_float(codec, &track->votes[i].weight);
    }
}

static void code_tracks(struct codec *codec, struct state *state) {
    struct tracks *tracks = &state->tracks;
    code_number(codec, &tracks->last_id, 0);
    tracks->items =
        code_array(codec, tracks->items, sizeof *tracks->items, &tracks->count, OPTIONS_MAX_TRACKS);
    int64_t previous_id = 0;
    for (int i = 0; i < tracks->count; i++) {
        code_track(codec, &tracks->items[i]);
        int64_t id = tracks->items[i].summary.id;
        require(codec, id > previous_id && id <= tracks->last_id);
        previous_id = id;
    }
}

// An embedding or a query means something only to the heads that made it. Under others, this
// skips the rest of the section.
static bool code_heads(struct codec *codec) {
    char heads[HEADS_SIZE];
    memcpy(heads, codec->model->heads, sizeof heads);
    CODE(codec, heads);
    if (memcmp(heads, codec->model->heads, sizeof heads) == 0)
        return true;
    take(codec, codec->left);
    return false;
}

static void code_embeddings(struct codec *codec, struct state *state) {
    if (!code_heads(codec))
        return;
    for (int i = 0; i < state->tracks.count; i++) {
        struct track *track = &state->tracks.items[i];
        code_flag(codec, &track->has_embedding);
        if (track->has_embedding)
            CODE(codec, track->embedding);
        for (int k = 0; k < ENGINE_EMBEDDING_SIZE; k++)
            require(codec, fabsf(track->embedding[k]) < 2);
    }
}

static void code_ended(struct codec *codec, struct state *state) {
    struct tracks *tracks = &state->tracks;
    code_count(codec, &tracks->ended_count, SERVICE_MAX_ENDED);
    for (int i = 0; i < tracks->ended_count; i++)
        code_summary(codec, &tracks->ended[i]);
}

static void code_tallies(struct codec *codec, struct state *state) {
    struct tracks *tracks = &state->tracks;
    tracks->tallies = code_array(codec, tracks->tallies, sizeof *tracks->tallies,
                                 &tracks->tally_count, OPTIONS_MAX_CLASSES);
    int64_t sum = 0;
    for (int i = 0; i < tracks->tally_count; i++) {
        CODE(codec, tracks->tallies[i].class_id);
        code_summand(codec, &tracks->tallies[i].count, 1, &sum);
    }
}

static void code_visitor(struct codec *codec, struct visitor *visitor,
                         const struct options *options) {
    code_number(codec, &visitor->track_id, 1);
    CODE(codec, visitor->class_id);
    code_float(codec, &visitor->foot.x);
    code_float(codec, &visitor->foot.y);
    code_duration(codec, &visitor->unseen_ms);
    for (int i = 0; i < options->zones.count; i++) {
        code_flag(codec, &visitor->stays[i].inside);
        code_flag(codec, &visitor->stays[i].alerted);
        code_duration(codec, &visitor->stays[i].dwell_ms);
    }
    for (int i = 0; i < options->lines.count; i++) {
        code_flag(codec, &visitor->passages[i].placed);
        code_flag(codec, &visitor->passages[i].right);
        code_flag(codec, &visitor->passages[i].clear);
        code_flag(codec, &visitor->passages[i].through);
    }
}

static void code_census(struct codec *codec, struct state *state) {
    struct census *census = &state->census;
    const struct tracks *tracks = &state->tracks;
    census->visitors = code_array(codec, census->visitors, sizeof *census->visitors,
                                  &census->visitor_count, tracks->count);
    for (int i = 0, track = 0; i < census->visitor_count; i++, track++) {
        code_visitor(codec, &census->visitors[i], &state->options);
        int64_t id = census->visitors[i].track_id;
        while (track < tracks->count && tracks->items[track].summary.id != id)
            track++;
        require(codec, track < tracks->count);
    }
    census->totals = code_array(codec, census->totals, sizeof *census->totals, &census->total_count,
                                CENSUS_MAX_TOTALS);
    int64_t sum = 0;
    for (int i = 0; i < census->total_count; i++) {
        code_count(codec, &census->totals[i].line, state->options.lines.count - 1);
        CODE(codec, census->totals[i].class_id);
        code_summand(codec, &census->totals[i].in, 0, &sum);
        code_summand(codec, &census->totals[i].out, 0, &sum);
    }
    for (int i = 0; i < state->options.zones.count; i++)
        code_flag(codec, &census->crowded[i]);
}

static void code_steadied(struct codec *codec, struct state *state) {
    for (int i = 0; i < state->tracks.count; i++) {
        code_float(codec, &state->tracks.items[i].score);
        code_float(codec, &state->tracks.items[i].width);
        code_float(codec, &state->tracks.items[i].height);
    }
}

static void code_queries(struct codec *codec, struct state *state) {
    if (!code_heads(codec))
        return;
    for (int i = 0; i < state->tracks.count; i++) {
        struct track *track = &state->tracks.items[i];
        code_flag(codec, &track->has_query);
        if (!track->has_query)
            continue;
        CODE(codec, track->query);
        require(codec, track_query_is_finite(track));
    }
}

static void code_palettes(struct codec *codec, struct state *state) {
    for (int i = 0; i < state->tracks.count; i++) {
        CODE(codec, state->tracks.items[i].palette);
        require(codec, palette_is_sound(&state->tracks.items[i].palette));
    }
}

// They come in this order. An older state ends after the first REQUIRED_SECTIONS, or later.
enum { REQUIRED_SECTIONS = 6 };
static const struct section {
    const char *tag;
    void (*code)(struct codec *codec, struct state *state);
} sections[] = {
    {"OPTS", code_options},    {"ORDR", code_order},    {"TRAK", code_tracks},
    {"EMBD", code_embeddings}, {"ENDD", code_ended},    {"CNTS", code_tallies},
    {"ZONE", code_census},     {"STDY", code_steadied}, {"QURY", code_queries},
    {"COLR", code_palettes},
};

void state_init(struct state *state, const struct engine_info *model) {
    *state = (struct state){0};
    options_init(&state->options, model);
    order_init(&state->order);
}

void state_fini(struct state *state) {
    tracks_fini(&state->tracks);
    census_fini(&state->census);
    *state = (struct state){0};
}

bool state_encode(const struct state *state, const struct engine_info *model, struct buffer *bytes,
                  struct status *status) {
    struct state view = *state; // the sections take no const, though writing changes nothing
    struct codec codec = {.output = bytes, .model = model};
    uint32_t format = STATE_FORMAT, length = 0;
    buffer_append(bytes, signature, sizeof signature);
    CODE(&codec, format);
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        buffer_append(bytes, sections[i].tag, TAG_SIZE);
        CODE(&codec, length);
        size_t start = bytes->size;
        sections[i].code(&codec, &view);
        if (bytes->failed || codec.no_memory)
            return FAIL_MEMORY(status);
        length = (uint32_t)(bytes->size - start);
        memcpy(bytes->data + start - sizeof length, &length, sizeof length);
    }
    // Better to refuse one frame than to store what could not be read back.
    return !codec.damaged || FAIL(status, STATUS_INVALID, "the session's state is out of range");
}

static bool read_sections(struct codec *codec, struct state *state, struct status *status) {
    size_t next = 0;
    while (codec->left > 0 && !codec->damaged) {
        char tag[TAG_SIZE];
        uint32_t length = 0;
        CODE(codec, tag);
        CODE(codec, length);
        struct codec body = take(codec, length);
        if (next == COUNT_OF(sections) || memcmp(tag, sections[next].tag, TAG_SIZE) != 0)
            continue;
        sections[next].code(&body, state);
        if (body.no_memory)
            return FAIL_MEMORY(status);
        if (body.damaged || body.left > 0)
            return FAIL(status, STATUS_INVALID, "the state is damaged in its section %s",
                        sections[next].tag);
        next++;
    }
    return (!codec->damaged && next >= REQUIRED_SECTIONS) ||
           FAIL(status, STATUS_INVALID, "the state is cut short");
}

bool state_decode(struct state *state, const uint8_t *bytes, size_t size,
                  const struct engine_info *model, struct status *status) {
    *state = (struct state){0};
    struct codec codec = {.input = bytes, .left = size, .model = model};
    char start[sizeof signature];
    uint32_t format = 0;
    CODE(&codec, start);
    CODE(&codec, format);
    if (memcmp(start, signature, sizeof start) != 0 || format == 0)
        return FAIL(status, STATUS_INVALID, "this is not a session's state");
    if (format > STATE_FORMAT)
        return FAIL(status, STATUS_CONFLICT,
                    "the state has format %u, and this visd reads up to %d; upgrade visd", format,
                    STATE_FORMAT);
    if (read_sections(&codec, state, status))
        return true;
    state_fini(state);
    return false;
}

bool state_outruns(const struct state *state, const struct engine_info *model) {
    for (int i = 0; i < state->tracks.count; i++) {
        for (int k = 0; k < TRACK_VOTES; k++) {
            const struct track_vote *vote = &state->tracks.items[i].votes[k];
            if (vote->weight <= 0 || vote->class_id < CATALOG_FIRST_ID)
                continue;
            int index = class_find(model, vote->class_id);
            if (index == ENGINE_UNKNOWN || class_is_forgotten(model, index))
                return true;
        }
    }
    return state->lost_labels;
}
