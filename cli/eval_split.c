#include "cli/eval_split.h"

#include <math.h>
#include <stdlib.h>

#include "proto/json_file.h"
#include "train/video_scores.h"

enum { MAX_FILE_BYTES = 1 << 20 };

static const char *const task_keys[] = {[SPLIT_FIRST] = "task1", [SPLIT_SECOND] = "task2"};

static bool read_task(struct split *split, const struct video_set *set, const json_t *root,
                      enum split_group group, struct status *status) {
    const char *key = task_keys[group];
    const json_t *names = json_object_get(root, key);
    if (json_array_size(names) == 0)
        return FAIL(status, STATUS_INVALID, "\"%s\" must list the names of one or more classes",
                    key);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!name)
            return FAIL(status, STATUS_INVALID, "%s[%zu] must be a class's name", key, i);
        int category = coco_set_find_category(&set->catalog, video_set_class_of(set, name));
        if (category < 0)
            return FAIL(status, STATUS_INVALID, "%s[%zu]: the set has no class \"%.64s\"", key, i,
                        name);
        if (split->groups[category] != SPLIT_UNKNOWN && split->groups[category] != group)
            return FAIL(status, STATUS_INVALID, "\"%.64s\" is in both tasks", name);
        split->groups[category] = group;
    }
    return true;
}

bool split_load(struct split *split, const struct video_set *set, const char *path, int task,
                struct status *status) {
    if (set->kind != VIDEO_SET_YTVIS)
        return FAIL(status, STATUS_UNSUPPORTED, "--split is for sets in YouTube-VIS's format");
    *split = (struct split){task, calloc(set->catalog.category_count, sizeof *split->groups)};
    if (!split->groups)
        return FAIL_MEMORY(status);
    json_t *root = json_file_load(path, MAX_FILE_BYTES, status);
    bool ok = root && ((read_task(split, set, root, SPLIT_FIRST, status) &&
                        (task == 1 || read_task(split, set, root, SPLIT_SECOND, status))) ||
                       FAIL_AT(status, "%s", path));
    json_decref(root);
    return ok;
}

void split_fini(struct split *split) {
    free(split->groups);
}

bool split_hides(const struct split *split, const struct video_set *set, int class_id) {
    int category = coco_set_find_category(&set->catalog, class_id);
    return split->groups && category >= 0 && split->groups[category] == SPLIT_UNKNOWN;
}

// The id of the first unknown class, which stands for all of them; or -1.
static int unknown_id(const struct split *split, const struct video_set *set) {
    for (int i = 0; i < set->catalog.category_count; i++)
        if (split_hides(split, set, set->catalog.categories[i].id))
            return set->catalog.categories[i].id;
    return -1;
}

bool split_hides_any(const struct split *split, const struct video_set *set) {
    return unknown_id(split, set) >= 0;
}

static void merge_unknown(const struct split *split, const struct video_set *set,
                          struct tracing *tracing) {
    for (struct traced_track *track = tracing->tracks;
         track < tracing->tracks + tracing->track_count; track++)
        if (split_hides(split, set, track->class_id) ||
            (track->class_id <= 0 && coco_set_find_category(&set->catalog, track->class_id) < 0))
            track->class_id = unknown_id(split, set);
}

// `groups` has a bit for each group to score.
static bool write_group(const struct split *split, const struct video_set *set, const char *name,
                        unsigned groups, struct buffer *table, struct status *status) {
    struct video_set part = *set;
    struct coco_set *catalog = &part.catalog;
    if (!(catalog->categories = calloc(catalog->category_count, sizeof *catalog->categories)))
        return FAIL_MEMORY(status);
    catalog->category_count = 0;
    for (int i = 0; i < set->catalog.category_count; i++)
        if (groups >> split->groups[i] & 1)
            catalog->categories[catalog->category_count++] = set->catalog.categories[i];

    double figures[AP_FIGURE_COUNT];
    bool ok = video_ap(&part, figures, status);
    if (ok && isnan(figures[AP_MEAN]))
        buffer_printf(table, "%-16s %6s %6s %6s\n", name, "-", "-", "-");
    else if (ok)
        buffer_printf(table, "%-16s %6.2f %6.2f %6.2f\n", name, 100 * figures[AP_MEAN],
                      100 * figures[AP_50], 100 * figures[AR_1]);
    free(catalog->categories);
    return ok;
}

bool split_write_scores(const struct split *split, struct video_set *set, struct buffer *table,
                        struct status *status) {
    enum { UNKNOWN = 1 << SPLIT_UNKNOWN, FIRST = 1 << SPLIT_FIRST, SECOND = 1 << SPLIT_SECOND };
    for (int i = 0; i < set->video_count; i++) {
        merge_unknown(split, set, &set->videos[i].truth);
        merge_unknown(split, set, &set->videos[i].found);
    }
    buffer_printf(table, "task %-11d %6s %6s %6s\n", split->task, "AP", "AP50", "AR1");
    return (split->task == 1 ||
            (write_group(split, set, "previously known", FIRST, table, status) &&
             write_group(split, set, "new", SECOND, table, status))) &&
           write_group(split, set, "known", FIRST | SECOND, table, status) &&
           (!split_hides_any(split, set) ||
            write_group(split, set, "unknown", UNKNOWN, table, status));
}
