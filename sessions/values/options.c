// Text becomes JSON by an option's type, and JSON is checked and stored by its row, so every way of
// setting an option meets the same rules.
#include "sessions/values/options.h"

#include <assert.h>
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/redact.h"
#include "proto/json_parse.h"
#include "sessions/values/catalog.h"
#include "sessions/values/json.h"

enum option_type {
    OPTION_LABELS,
    OPTION_REGIONS,
    OPTION_INTEGER,
    OPTION_NUMBER,
    OPTION_URL,
    OPTION_SWITCH,
    OPTION_CHOICE
};

struct option_row {
    const char *name;
    size_t offset;
    enum option_type type;
    double low, high, fallback;
    const char *choices[MAX(TRACKER_COUNT, 3) + 1]; // in the order of the enum
    bool for_images;
    enum region_kind region;
};

#define FIELD(name) #name, offsetof(struct options, name)

// A session stores its options by name, so rows may move. NAN stands for the model's own.
static const struct option_row rows[] = {
    {FIELD(classes), OPTION_LABELS, .for_images = true},
    {FIELD(min_score), OPTION_NUMBER, 0, 1, .fallback = NAN, .for_images = true},
    {FIELD(unknown), OPTION_SWITCH, .for_images = true},
    {FIELD(tracker), OPTION_CHOICE, .choices = {TRACKERS(TRACKER_NAME)}},
    {FIELD(preset), OPTION_CHOICE, .choices = {"default", "paper"}},
    {FIELD(track_nms), OPTION_CHOICE, .choices = {"plain", "matrix", "none"}},
    {FIELD(joint_nms), OPTION_CHOICE, .choices = {"plain", "matrix", "none"}},
    {FIELD(track_answers), OPTION_CHOICE, .choices = {"adopted", "own"}},
    {FIELD(fps), OPTION_NUMBER, 0.001, 1000, .fallback = 25},
    {FIELD(lost_ms), OPTION_INTEGER, 0, 86400000, .fallback = 2000},
    {FIELD(max_tracks), OPTION_INTEGER, 1, OPTIONS_MAX_TRACKS, .fallback = 256},
    {FIELD(size), OPTION_INTEGER, 32, 1280, .fallback = 480, .for_images = true},
    {FIELD(keyframes), OPTION_CHOICE, .choices = {"all", "auto"}, .fallback = NAN},
    {FIELD(mask), OPTION_CHOICE, .choices = {"rle", "polygon", "none"}, .for_images = true},
    {FIELD(mode), OPTION_CHOICE, .choices = {"ordered", "live"}},
    {FIELD(ttl_s), OPTION_INTEGER, 1, 365 * 86400, .fallback = 86400},
    {FIELD(zones), OPTION_REGIONS, .region = REGION_ZONE},
    {FIELD(lines), OPTION_REGIONS, .region = REGION_LINE},
    {FIELD(source), .type = OPTION_URL},
    {FIELD(max_fps), OPTION_NUMBER, 0.001, 1000, .fallback = OPTIONS_DEFAULT_MAX_FPS},
};

// What `preset: paper` makes of the options that are not given. It counts a track's misses instead
// of its time.
static const struct {
    const char *name;
    double value;
} paper_defaults[] = {{"tracker", TRACKER_ROVIS},
                      {"track_answers", ANSWERS_OWN},
                      {"min_score", 0.3},
                      {"lost_ms", 86400000},
                      {"keyframes", KEYFRAMES_ALL}};

static_assert(COUNT_OF(rows) <= 32, "`given` has a bit for each row");

enum {
    MAX_LABELS = OPTIONS_MAX_CLASSES + 1, // with "unknown"
    LABEL_COMPARED = 48,
    LABELS_SUGGESTED = 3,
    LIST_SIZE = 256,
};

static uint32_t bit_of(const struct option_row *row) {
    return UINT32_C(1) << (row - rows);
}

static void list_add(char list[LIST_SIZE], const char *item) {
    size_t length = strlen(list);
    snprintf(list + length, LIST_SIZE - length, "%s%s", length > 0 ? ", " : "", item);
}

// `scope` says which options to suggest.
static const struct option_row *find_row(const char *name, enum options_scope scope,
                                         struct status *status) {
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (strcmp(rows[i].name, name) == 0)
            return &rows[i];
    char known[LIST_SIZE] = "";
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (scope == OPTIONS_SESSION || rows[i].for_images)
            list_add(known, rows[i].name);
    FAIL(status, STATUS_INVALID, "unknown option \"%.64s\"; the options are %s", name, known);
    return NULL;
}

static bool fail_value(const struct option_row *row, struct status *status) {
    if (row->type == OPTION_LABELS)
        return FAIL(status, STATUS_INVALID, "%s must be a list of one or more labels", row->name);
    if (row->type == OPTION_REGIONS)
        return FAIL(status, STATUS_INVALID, "%s must be a list in JSON", row->name);
    if (row->type == OPTION_URL)
        return FAIL(status, STATUS_INVALID, "%s must be a URL", row->name);
    if (row->type == OPTION_SWITCH)
        return FAIL(status, STATUS_INVALID, "%s must be true or false", row->name);
    if (row->type != OPTION_CHOICE)
        return FAIL(status, STATUS_INVALID, "%s must be a %snumber from %.9g to %.9g", row->name,
                    row->type == OPTION_INTEGER ? "whole " : "", row->low, row->high);
    char choices[LIST_SIZE] = "";
    for (int i = 0; row->choices[i]; i++)
        list_add(choices, row->choices[i]);
    return FAIL(status, STATUS_INVALID, "%s must be one of: %s", row->name, choices);
}

// Splits at commas and trims spaces. It stops once the list is too long.
static json_t *split_list(const char *text) {
    json_t *list = json_array();
    for (bool more = true; more && list && json_array_size(list) <= MAX_LABELS;) {
        text += strspn(text, " ");
        size_t span = strcspn(text, ","), length = span;
        while (length > 0 && text[length - 1] == ' ')
            length--;
        list = json_push(list, json_stringn_nocheck(text, length));
        more = text[span] == ',';
        text += span + more;
    }
    return list;
}

// Text that is not UTF-8 passes here, since it is no label, choice or URL.
static bool parse_value(json_t **value, const struct option_row *row, const char *text,
                        struct status *status) {
    if (row->type == OPTION_REGIONS)
        return json_parse(value, text, strlen(text), JSON_REJECT_DUPLICATES, NULL, status) &&
               (*value || fail_value(row, status));
    if (row->type == OPTION_SWITCH) {
        *value = json_boolean(strcasecmp(text, "true") == 0);
        return json_is_true(*value) || strcasecmp(text, "false") == 0 || fail_value(row, status);
    }
    if (row->type == OPTION_LABELS) {
        *value = split_list(text);
    } else if (row->type == OPTION_CHOICE || row->type == OPTION_URL) {
        *value = json_string_nocheck(text);
    } else {
        char *end = NULL;
        double number = strtod(text, &end);
        if (end == text || *end || !isfinite(number))
            return fail_value(row, status);
        *value = json_real(number);
    }
    return *value || FAIL_MEMORY(status);
}

bool options_parse(json_t *changes, const char *name, const char *text, enum options_scope scope,
                   struct status *status) {
    const struct option_row *row = find_row(name, scope, status);
    if (!row)
        return false;
    if (json_object_get(changes, name))
        return FAIL(status, STATUS_INVALID, "%s is given twice", name);
    json_t *value = NULL;
    return parse_value(&value, row, text ? text : "", status) &&
           (json_object_set_new(changes, name, value) == 0 || FAIL_MEMORY(status));
}

// Levenshtein's, ignoring case and whatever follows the first LABEL_COMPARED bytes.
static int edit_distance(const char *a, const char *b) {
    int width = (int)strnlen(b, LABEL_COMPARED), costs[LABEL_COMPARED + 1];
    for (int x = 0; x <= LABEL_COMPARED; x++)
        costs[x] = x;
    for (int y = 0; y < LABEL_COMPARED && a[y]; y++) {
        int diagonal = costs[0]++;
        for (int x = 0; x < width; x++) {
            int change = diagonal + (tolower((uint8_t)a[y]) != tolower((uint8_t)b[x]));
            diagonal = costs[x + 1];
            costs[x + 1] = MIN(change, MIN(costs[x], diagonal) + 1);
        }
    }
    return costs[width];
}

static bool fail_label(const char *label, const struct engine_info *model, struct status *status) {
    int distances[OPTIONS_MAX_CLASSES] = {0};
    for (int i = 0; i < model->class_count; i++) {
        const char *known = model->classes[i].label;
        // "phone" is nearer to "cell phone" than its spelling says.
        distances[i] = class_is_forgotten(model, i) ? INT32_MAX
                       : strlen(label) > 2 && strcasestr(known, label)
                           ? 0
                           : edit_distance(label, known);
    }
    char nearest[LIST_SIZE] = "";
    for (int listed = 0; listed < MIN(LABELS_SUGGESTED, model->class_count); listed++) {
        int best = 0;
        for (int i = 1; i < model->class_count; i++)
            best = distances[i] < distances[best] ? i : best;
        list_add(nearest, model->classes[best].label);
        distances[best] = INT32_MAX;
    }
    return FAIL(status, STATUS_INVALID, "classes: unknown label \"%.64s\"; the nearest are %s",
                label, nearest);
}

static bool want_label(struct options *options, const char *label, const struct engine_info *model,
                       bool strict) {
    bool known = strcasecmp(label, OPTIONS_UNKNOWN_LABEL) == 0;
    options->lists_unknown |= known;
    for (int i = 0; i < model->class_count; i++)
        if (strcasecmp(model->classes[i].label, label) == 0 &&
            !(strict && class_is_forgotten(model, i)))
            known = options->classes[i] = true;
    return known;
}

static bool set_labels(struct options *options, const struct option_row *row, const json_t *list,
                       const struct engine_info *model, bool strict, struct status *status) {
    if (!json_is_array(list) || (strict && json_array_size(list) == 0))
        return fail_value(row, status);
    if (json_array_size(list) > MAX_LABELS)
        return FAIL(status, STATUS_INVALID, "classes may list at most %d labels", MAX_LABELS);
    memset(options->classes, 0, sizeof options->classes);
    options->lists_unknown = false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *label = json_string_value(json_array_get(list, i));
        if (!label || !*label)
            return fail_value(row, status);
        if (!want_label(options, label, model, strict) && strict)
            return fail_label(label, model, status);
    }
    return true;
}

// A client may send back the options that it was shown, or an export, in which the password is
// hidden. So what is left of a source must be a URL too.
static bool set_source(struct options *options, const char *text, bool strict,
                       struct status *status) {
    struct url url;
    char shown[URL_SIZE];
    if (!url_parse(&url, text, status))
        return FAIL_AT(status, "source");
    redact_urls(text, shown, sizeof shown);
    if (strict && !url_parse(&url, shown, status))
        return FAIL(status, STATUS_INVALID,
                    "source: the user's name is too long, or needs %%3D in the place of =");
    redact_urls(options->source, shown, sizeof shown);
    if (strcmp(text, shown) != 0)
        snprintf(options->source, sizeof options->source, "%s", text);
    return true;
}

static void put_number(struct options *options, const struct option_row *row, double number) {
    void *field = (char *)options + row->offset;
    if (row->type == OPTION_NUMBER)
        *(double *)field = number;
    else
        *(int *)field = (int)number;
}

static struct regions *regions_of(struct options *options, const struct option_row *row) {
    return row->region == REGION_ZONE ? &options->zones : &options->lines;
}

static double default_of(const struct option_row *row, const struct engine_info *model) {
    if (!isnan(row->fallback))
        return row->fallback;
    if (row->offset == offsetof(struct options, keyframes))
        return model->needs_every_frame ? KEYFRAMES_ALL : KEYFRAMES_AUTO;
    return round_to(model->min_score, 6);
}

static void reset(struct options *options, const struct option_row *row,
                  const struct engine_info *model) {
    options->given &= ~bit_of(row);
    options->lists_unknown &= row->type != OPTION_LABELS;
    if (row->type == OPTION_LABELS)
        memset(options->classes, true, sizeof options->classes); // with those yet to be taught
    else if (row->type == OPTION_REGIONS)
        regions_of(options, row)->count = 0;
    else if (row->type == OPTION_URL)
        options->source[0] = '\0';
    else
        put_number(options, row, default_of(row, model));
}

static bool set(struct options *options, const struct option_row *row, const json_t *value,
                const struct engine_info *model, bool strict, struct status *status) {
    options->given |= bit_of(row);
    if (row->type == OPTION_LABELS)
        return set_labels(options, row, value, model, strict, status);
    if (row->type == OPTION_REGIONS)
        return regions_parse(regions_of(options, row), row->region, value, status);
    if (row->type == OPTION_URL)
        return json_is_string(value) ? set_source(options, json_string_value(value), strict, status)
                                     : fail_value(row, status);
    if (row->type == OPTION_SWITCH) {
        put_number(options, row, json_is_true(value));
        return json_is_boolean(value) || fail_value(row, status);
    }
    if (row->type == OPTION_CHOICE) {
        for (int i = 0; json_is_string(value) && row->choices[i]; i++) {
            if (strcmp(row->choices[i], json_string_value(value)) == 0) {
                put_number(options, row, i);
                return true;
            }
        }
        return fail_value(row, status);
    }
    double number = json_number_value(value);
    if (!json_is_number(value) || number < row->low || number > row->high ||
        (row->type == OPTION_INTEGER && number != floor(number)))
        return fail_value(row, status);
    put_number(options, row, number);
    return true;
}

bool options_want(const struct options *options, int class_index) {
    return class_index == ENGINE_UNKNOWN ? options->unknown : options->classes[class_index];
}

bool options_is_known(const char *name) {
    struct status unused;
    return find_row(name, OPTIONS_SESSION, &unused) != NULL;
}

void options_init(struct options *options, const struct engine_info *model) {
    assert(model->class_count <= OPTIONS_MAX_CLASSES);
    *options = (struct options){0};
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        reset(options, &rows[i], model);
}

// The defaults that follow from other options.
static void derive(struct options *options, const struct engine_info *model) {
    struct status unused;
    for (size_t i = 0; i < COUNT_OF(paper_defaults); i++) {
        const struct option_row *row = find_row(paper_defaults[i].name, OPTIONS_SESSION, &unused);
        if (!(options->given & bit_of(row)))
            put_number(options, row,
                       options->preset == PRESET_PAPER ? paper_defaults[i].value
                                                       : default_of(row, model));
    }
    if (!(options->given & bit_of(find_row("mode", OPTIONS_SESSION, &unused))))
        options->mode = options->source[0] ? MODE_LIVE : MODE_ORDERED;
    if (!(options->given & bit_of(find_row("unknown", OPTIONS_SESSION, &unused))))
        options->unknown = options->lists_unknown;
}

static bool apply(struct options *options, const json_t *changes, enum options_scope scope,
                  const struct engine_info *model, bool strict, struct status *status) {
    if (changes && !json_is_object(changes))
        return FAIL(status, STATUS_INVALID, "the options must be a JSON object");
    struct options changed = *options;
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)changes, name, value) {
        const struct option_row *row = find_row(name, scope, status);
        if (!row)
            return false;
        if (scope == OPTIONS_IMAGE && !row->for_images)
            return FAIL(status, STATUS_INVALID, "option \"%s\" needs a session", name);
        if (json_is_null(value))
            reset(&changed, row, model);
        else if (!set(&changed, row, value, model, strict, status))
            return false;
    }
    derive(&changed, model);
    if (tracker_has_queries(changed.tracker) && !model->has_track_queries) {
        if (strict)
            return FAIL(status, STATUS_INVALID,
                        "the tracker rovis, which the preset paper also chooses, needs track "
                        "queries, and this model's adapter has none; use the tracker match, or an "
                        "adapter that was trained with them");
        changed.tracker = TRACKER_MATCH;
    }
    if (changed.unknown && !model->has_unknown) {
        if (strict)
            return FAIL(status, STATUS_INVALID,
                        "unknown: this model's adapter has no part that finds unknown objects; "
                        "for a DETR, visd train --learn unknown adds one");
        changed.unknown = false;
    }
    *options = changed;
    return true;
}

bool options_apply(struct options *options, const json_t *changes, enum options_scope scope,
                   const struct engine_info *model, struct status *status) {
    return apply(options, changes, scope, model, true, status);
}

bool options_offer_preset(struct options *options, enum preset preset,
                          const struct engine_info *model, struct status *status) {
    const struct option_row *row = find_row("preset", OPTIONS_SESSION, status);
    if (preset == PRESET_DEFAULT || options->given & bit_of(row))
        return true;
    options->given |= bit_of(row);
    options->preset = preset;
    return options_apply(options, NULL, OPTIONS_SESSION, model, status);
}

bool options_restore(struct options *options, const json_t *saved, const struct engine_info *model,
                     struct status *status) {
    options_init(options, model);
    return apply(options, saved, OPTIONS_SESSION, model, false, status);
}

static json_t *get(const struct options *options, const struct option_row *row,
                   const struct engine_info *model) {
    const void *field = (const char *)options + row->offset;
    if (row->type == OPTION_NUMBER)
        return json_plain_number(*(const double *)field);
    if (row->type == OPTION_INTEGER)
        return json_integer(*(const int *)field);
    if (row->type == OPTION_SWITCH)
        return json_boolean(*(const int *)field);
    if (row->type == OPTION_CHOICE)
        return json_string(row->choices[*(const int *)field]);
    if (row->type == OPTION_REGIONS)
        return regions_describe(field);
    if (!(options->given & bit_of(row)))
        return json_null();
    if (row->type == OPTION_URL)
        return json_string(field);
    json_t *labels = json_array();
    for (int i = 0; i < model->class_count; i++)
        if (options->classes[i])
            labels = json_push(labels, json_string(model->classes[i].label));
    return options->lists_unknown ? json_push(labels, json_string(OPTIONS_UNKNOWN_LABEL)) : labels;
}

static json_t *describe(const struct options *options, uint32_t chosen,
                        const struct engine_info *model) {
    json_t *object = json_object();
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (chosen & bit_of(&rows[i]))
            object = json_put(object, rows[i].name, get(options, &rows[i], model));
    return object;
}

json_t *options_describe(const struct options *options, const struct engine_info *model) {
    struct options shown = *options;
    redact_urls(options->source, shown.source, sizeof shown.source);
    return describe(&shown, UINT32_MAX, model);
}

json_t *options_save(const struct options *options, const struct engine_info *model) {
    return describe(options, options->given, model);
}
