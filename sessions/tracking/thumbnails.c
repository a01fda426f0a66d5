// An object is often half hidden when it is first seen, so it is pictured again, ever more rarely,
// and the largest and surest picture stays. The schedule follows from a track's count of frames, so
// a worker needs no look at what is kept.
#include "sessions/tracking/thumbnails.h"

#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "sessions/values/specimen.h"

enum { QUALITY = 80, LONGEST_GAP_FRAMES = 64 };

struct thumbnail {
    int64_t epoch, track_id;
    double merit;
    struct buffer jpeg, scene;
    TAILQ_ENTRY(thumbnail) link;
};

static int by_epoch(const void *first, const void *second) {
    const struct thumbnail *a = first, *b = second;
    return (a->epoch > b->epoch) - (a->epoch < b->epoch);
}

static int by_track(const void *first, const void *second) {
    const struct thumbnail *a = first, *b = second;
    if (a->epoch != b->epoch)
        return by_epoch(a, b);
    return (a->track_id > b->track_id) - (a->track_id < b->track_id);
}

static void destroy(struct thumbnail *thumbnail) {
    buffer_fini(&thumbnail->jpeg);
    buffer_fini(&thumbnail->scene);
    free(thumbnail);
}

// Takes it over. None of its track may be there.
static void put(struct thumbnails *thumbnails, struct thumbnail *thumbnail) {
    if (!thumbnails->by_track)
        TAILQ_INIT(&thumbnails->by_age);
    if (!tsearch(thumbnail, &thumbnails->by_track, by_track)) {
        destroy(thumbnail);
        return;
    }
    TAILQ_INSERT_TAIL(&thumbnails->by_age, thumbnail, link);
    thumbnails->bytes += sizeof *thumbnail + thumbnail->jpeg.capacity + thumbnail->scene.capacity;
}

static struct thumbnail *take(struct thumbnails *thumbnails, struct thumbnail *thumbnail) {
    tdelete(thumbnail, &thumbnails->by_track, by_track);
    TAILQ_REMOVE(&thumbnails->by_age, thumbnail, link);
    thumbnails->bytes -= sizeof *thumbnail + thumbnail->jpeg.capacity + thumbnail->scene.capacity;
    return thumbnail;
}

static void shrink(struct thumbnails *thumbnails, size_t max_bytes) {
    while (thumbnails->bytes > max_bytes)
        destroy(take(thumbnails, TAILQ_FIRST(&thumbnails->by_age)));
}

void thumbnails_fini(struct thumbnails *thumbnails) {
    shrink(thumbnails, 0);
}

// Where a box's side, with a margin, falls in an image that is `scale` times the frame.
static void place(int start, int length, double scale, int limit, int *first, int *count) {
    double margin = length / 16.;
    *first = CLAMP((int)floor((start - margin) * scale), 0, limit - 1);
    *count = CLAMP((int)ceil((start + length + margin) * scale), *first + 1, limit) - *first;
}

static bool picture(const struct image *image, const struct result *result, const int box[4],
                    struct buffer *jpeg, struct status *status) {
    double across = (double)image->width / result->width;
    double down = (double)image->height / result->height;
    int left, top, width, height;
    place(box[0], box[2], across, image->width, &left, &width);
    place(box[1], box[3], down, image->height, &top, &height);

    // In the frame's own proportions, and with no more pixels than either picture has.
    double scale =
        fmin(fmin(1, fmax(across, down)), THUMBNAIL_MAX_SIDE / fmax(width / across, height / down));
    struct image small = {0};
    bool ok = image_init(&small, MAX((int)lround(width / across * scale), 1),
                         MAX((int)lround(height / down * scale), 1), status);
    ok = ok && image_cut(image, (int[]){left, top, width, height}, &small, status) &&
         image_encode_jpeg(&small, QUALITY, jpeg, status);
    image_fini(&small);
    return ok;
}

static void cut_scene(const struct image *image, const struct result *result, const int box[4],
                      struct buffer *scene) {
    float width = (float)result->width, height = (float)result->height;
    struct box fractions = {(float)box[0] / width, (float)box[1] / height,
                            (float)(box[0] + box[2]) / width, (float)(box[1] + box[3]) / height};
    struct specimen specimen = {0};
    struct status ignored;
    if (!specimen_cut(&specimen, image, result->width, result->height, fractions, &ignored) ||
        !specimen_encode(&specimen, scene, &ignored))
        buffer_fini(scene);
    specimen_fini(&specimen);
}

static bool is_due(int64_t frames) {
    return frames == 1 || frames == 4 || frames == 16 || frames % LONGEST_GAP_FRAMES == 0;
}

void thumbnails_cut(struct thumbnails *cuts, int64_t epoch, const struct image *image,
                    const struct result *result, const struct tracks *tracks, bool with_scenes) {
    const struct track *track = tracks->items;
    for (int i = 0; i < result->instance_count; i++) {
        const struct result_instance *instance = &result->instances[i];
        while (track->summary.id != instance->track_id) // both are by rising id
            track++;
        struct thumbnail *cut = is_due(track->summary.frames) ? malloc(sizeof *cut) : NULL;
        if (!cut)
            continue;
        *cut = (struct thumbnail){.epoch = epoch,
                                  .track_id = instance->track_id,
                                  .merit = instance->score * sqrt((double)instance->area)};
        if (with_scenes)
            cut_scene(image, result, instance->box, &cut->scene);
        struct status ignored;
        if (picture(image, result, instance->box, &cut->jpeg, &ignored))
            put(cuts, cut);
        else
            destroy(cut);
    }
}

// Finding one makes it the youngest.
static struct thumbnail *find(struct thumbnails *thumbnails, int64_t epoch, int64_t track_id) {
    struct thumbnail key = {.epoch = epoch, .track_id = track_id};
    struct thumbnail **found = tfind(&key, &thumbnails->by_track, by_track);
    if (!found)
        return NULL;
    TAILQ_REMOVE(&thumbnails->by_age, *found, link);
    TAILQ_INSERT_TAIL(&thumbnails->by_age, *found, link);
    return *found;
}

void thumbnails_keep(struct thumbnails *thumbnails, struct thumbnails *cuts) {
    while (cuts->bytes > 0) {
        struct thumbnail *cut = take(cuts, TAILQ_FIRST(&cuts->by_age));
        struct thumbnail *kept = find(thumbnails, cut->epoch, cut->track_id);
        if (kept && kept->merit >= cut->merit) {
            destroy(cut);
            continue;
        }
        if (kept)
            destroy(take(thumbnails, kept));
        put(thumbnails, cut);
    }
    shrink(thumbnails, THUMBNAILS_MAX_BYTES);
}

const struct buffer *thumbnails_find(struct thumbnails *thumbnails, int64_t epoch,
                                     int64_t track_id) {
    const struct thumbnail *found = find(thumbnails, epoch, track_id);
    return found ? &found->jpeg : NULL;
}

const struct buffer *thumbnails_find_scene(struct thumbnails *thumbnails, int64_t epoch,
                                           int64_t track_id) {
    const struct thumbnail *found = find(thumbnails, epoch, track_id);
    return found && found->scene.size > 0 ? &found->scene : NULL;
}

void thumbnails_forget(struct thumbnails *thumbnails, int64_t epoch) {
    struct thumbnail key = {.epoch = epoch}, **found;
    while ((found = tfind(&key, &thumbnails->by_track, by_epoch)))
        destroy(take(thumbnails, *found));
}
