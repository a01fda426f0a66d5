#include "proto/tracing.h"

#include <search.h>
#include <stdlib.h>

void tracing_fini(struct tracing *tracing) {
    for (int i = 0; i < tracing->mark_count; i++)
        rle_fini(&tracing->marks[i].mask);
    free(tracing->marks);
    free(tracing->tracks);
    tdestroy(tracing->index, free);
    *tracing = (struct tracing){0};
}

// A list is full whenever its length is a power of two, or zero.
static void *make_room(void *items, int count, size_t item_size) {
    return count & (count - 1) ? items : reallocarray(items, MAX(2 * (size_t)count, 1), item_size);
}

struct listed {
    int64_t id;
    int class_id, track;
};

static int compare_listed(const void *first, const void *second) {
    const struct listed *a = first, *b = second;
    if (a->id != b->id)
        return a->id < b->id ? -1 : 1;
    return (a->class_id > b->class_id) - (a->class_id < b->class_id);
}

static bool add_track(struct tracing *tracing, struct listed wanted, struct status *status) {
    if (tracing->track_count == TRACING_MAX_TRACKS)
        return FAIL(status, STATUS_TOO_LARGE, "a video may have %d tracks", TRACING_MAX_TRACKS);
    struct traced_track *tracks = make_room(tracing->tracks, tracing->track_count, sizeof *tracks);
    if (!tracks)
        return FAIL_MEMORY(status);
    tracing->tracks = tracks;
    struct listed *entry = malloc(sizeof *entry);
    if (entry)
        *entry = wanted;
    if (!entry || !tsearch(entry, &tracing->index, compare_listed)) {
        free(entry);
        return FAIL_MEMORY(status);
    }
    tracks[tracing->track_count++] =
        (struct traced_track){.id = wanted.id, .class_id = wanted.class_id};
    return true;
}

int tracing_track(struct tracing *tracing, int64_t id, int class_id, struct status *status) {
    struct listed wanted = {id, class_id, tracing->track_count};
    struct listed **found = tfind(&wanted, &tracing->index, compare_listed);
    if (found)
        return (*found)->track;
    return add_track(tracing, wanted, status) ? wanted.track : -1;
}

bool tracing_add(struct tracing *tracing, struct mark mark, struct status *status) {
    struct mark *marks = make_room(tracing->marks, tracing->mark_count, sizeof *marks);
    if (!marks) {
        rle_fini(&mark.mask);
        return FAIL_MEMORY(status);
    }
    if (mark.mask.runs) {
        struct box box = rle_box(&mark.mask);
        mark.x = box.left;
        mark.y = box.top;
        mark.width = box.right - box.left;
        mark.height = box.bottom - box.top;
    }
    tracing->marks = marks;
    marks[tracing->mark_count++] = mark;
    tracing->tracks[mark.track].mark_count++;
    return true;
}

static int compare_marks(const void *first, const void *second) {
    const struct mark *a = first, *b = second;
    if (a->frame != b->frame)
        return a->frame - b->frame;
    return a->track != b->track ? a->track - b->track : a->line - b->line;
}

void tracing_sort(struct tracing *tracing) {
    if (tracing->marks)
        qsort(tracing->marks, (size_t)tracing->mark_count, sizeof *tracing->marks, compare_marks);
}

void tracing_thin(struct tracing *tracing, int every) {
    int kept = 0;
    for (int i = 0; i < tracing->mark_count; i++) {
        struct mark mark = tracing->marks[i];
        if (mark.frame % every == 0) {
            mark.frame /= every;
            tracing->marks[kept++] = mark;
        } else {
            tracing->tracks[mark.track].mark_count--;
            tracing->tracks[mark.track].thinned = true;
            rle_fini(&mark.mask);
        }
    }
    tracing->mark_count = kept;
}

static int count_before(const struct tracing *tracing, int frame) {
    int low = 0, high = tracing->mark_count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (tracing->marks[middle].frame < frame)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct marks tracing_frame(const struct tracing *tracing, int frame) {
    int first = count_before(tracing, frame), count = count_before(tracing, frame + 1) - first;
    return (struct marks){count > 0 ? &tracing->marks[first] : NULL, count};
}
