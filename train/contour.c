// DAVIS's scores without prompts. J is the IoU of two masks. F is the F-measure of their contours,
// where a point counts if the other contour comes near it. Both are 1 in a frame where neither mask
// exists. Objects and tracks are paired one to one by the mean of the two over all frames.
#include <math.h>
#include <stdlib.h>

#include "train/contest.h"

static const double NEAR = 0.008; // of the frame's diagonal

// A contour's points, as rising offsets in the order of run lengths.
struct contour {
    struct buffer points;
    bool traced;
};

struct fit {
    struct pair pair;
    double region, contour; // sums over the frames
};

struct judge {
    const struct labelled_video *video;
    int radius;
    int columns;              // the tracks, and as many empty ones as there are objects more
    struct fit *fits;         // objects x columns
    uint8_t *pixels;          // room for a frame
    struct contour *contours; // of the frame in hand: by object, then by track
};

static bool erase(struct mark *found, const struct rle *region, uint8_t *pixels,
                  struct status *status) {
    struct rle *mask = &found->mask, rest;
    rle_to_columns(mask, pixels);
    for (struct rle_strip strip = {0}; rle_next_strip(region, &strip);)
        for (int y = strip.top; y < strip.bottom; y++)
            pixels[(size_t)strip.x * mask->height + y] = 0;
    if (!rle_from_columns(&rest, mask->width, mask->height, pixels, status))
        return false;
    rle_fini(mask);
    *mask = rest;
    return true;
}

bool contour_erase_void(struct labelled_video *video, struct status *status) {
    uint8_t *pixels = malloc((size_t)video->width * (size_t)video->height);
    bool ok = pixels || FAIL_MEMORY(status);
    for (int i = 0; ok && i < video->truth.mark_count; i++) {
        const struct mark *region = &video->truth.marks[i];
        struct marks found = tracing_frame(&video->found, region->frame);
        for (int k = 0; ok && region->role == MARK_REGION && k < found.count; k++)
            if (rle_overlap(&found.items[k].mask, &region->mask) > 0)
                ok = erase(&found.items[k], &region->mask, pixels, status);
    }
    free(pixels);
    return ok;
}

// A pixel is on the contour if it differs from the one to its right, below it, or both.
static void trace(const struct judge *judge, const struct mark *mark, struct contour *contour) {
    if (contour->traced)
        return;
    int width = judge->video->width, height = judge->video->height;
    rle_to_columns(&mark->mask, judge->pixels);
    for (int x = MAX((int)mark->x - 1, 0); x < (int)(mark->x + mark->width); x++) {
        const uint8_t *here = judge->pixels + (size_t)x * height;
        const uint8_t *right = x + 1 < width ? here + height : here;
        for (int y = MAX((int)mark->y - 1, 0); y < (int)(mark->y + mark->height); y++) {
            int below = MIN(y + 1, height - 1);
            uint32_t offset = (uint32_t)x * (uint32_t)height + (uint32_t)y;
            if (here[y] != right[y] || here[y] != here[below] || here[y] != right[below])
                buffer_append(&contour->points, &offset, sizeof offset);
        }
    }
    contour->traced = true;
}

static size_t count_of(const struct contour *contour) {
    return contour->points.size / sizeof(uint32_t);
}

static bool has_point_in(const struct contour *contour, int64_t first, int64_t last) {
    const uint32_t *points = (const uint32_t *)contour->points.data;
    size_t low = 0, high = count_of(contour);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (points[middle] < first)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count_of(contour) && points[low] <= last;
}

// The share of a contour that the other comes near.
static double share_near(const struct judge *judge, const struct contour *contour,
                         const struct contour *other) {
    const uint32_t *points = (const uint32_t *)contour->points.data;
    int64_t height = judge->video->height, radius = judge->radius;
    double near = 0;
    for (size_t i = 0; i < count_of(contour); i++) {
        int64_t x = points[i] / height, y = points[i] % height;
        bool found = false;
        for (int64_t step = 0; !found && step <= 2 * radius; step++) {
            int64_t across = step % 2 ? (step + 1) / 2 : -step / 2; // the nearest columns first
            int64_t down = (int64_t)sqrt((double)(radius * radius - across * across));
            int64_t column = (x + across) * height;
            found =
                has_point_in(other, column + MAX(y - down, 0), column + MIN(y + down, height - 1));
        }
        near += found;
    }
    return near / (double)count_of(contour);
}

static bool is_empty(const struct mark *mark) {
    return !mark || rle_area(&mark->mask) == 0;
}

// An empty mask has none, and neither has one that fills the frame.
static bool has_contour(const struct mark *mark) {
    return !is_empty(mark) && rle_area(&mark->mask) < (int64_t)mark->mask.width * mark->mask.height;
}

static double compare_contours(struct judge *judge, const struct mark *object,
                               const struct mark *found) {
    if (!has_contour(object) || !has_contour(found))
        return has_contour(object) == has_contour(found);
    struct mark reach = *object;
    reach.x -= judge->radius + 2;
    reach.y -= judge->radius + 2;
    reach.width += 2 * (judge->radius + 2);
    reach.height += 2 * (judge->radius + 2);
    if (mark_iou(&reach, found, true) == 0)
        return 0;
    struct contour *a = &judge->contours[object->track];
    struct contour *b = &judge->contours[judge->video->truth.track_count + found->track];
    trace(judge, object, a);
    trace(judge, found, b);
    double recall = share_near(judge, a, b), precision = recall > 0 ? share_near(judge, b, a) : 0;
    return recall > 0 ? 2 * precision * recall / (precision + recall) : 0;
}

// The marks are by track, and `*next` keeps the place among them.
static const struct mark *mark_of(struct marks marks, int track, int *next) {
    return *next < marks.count && marks.items[*next].track == track ? &marks.items[(*next)++]
                                                                    : NULL;
}

static bool judge_frame(struct judge *judge, int frame, struct status *status) {
    const struct labelled_video *video = judge->video;
    struct marks objects = tracing_frame(&video->truth, frame);
    struct marks tracks = tracing_frame(&video->found, frame);
    for (int row = 0, next_object = 0; row < video->truth.track_count; row++) {
        const struct mark *object = mark_of(objects, row, &next_object);
        for (int column = 0, next = 0; column < judge->columns; column++) {
            const struct mark *found = mark_of(tracks, column, &next);
            struct fit *fit = &judge->fits[row * judge->columns + column];
            fit->region += is_empty(object) || is_empty(found) ? is_empty(object) == is_empty(found)
                                                               : mark_iou(object, found, false);
            fit->contour += compare_contours(judge, object, found);
        }
    }
    bool failed = false;
    for (int i = 0; i < video->truth.track_count + judge->columns; i++) {
        failed |= judge->contours[i].points.failed;
        buffer_fini(&judge->contours[i].points);
        judge->contours[i].traced = false;
    }
    return !failed || FAIL_MEMORY(status);
}

static int count_present(const struct tracing *tracing, bool *present) {
    int count = 0;
    for (int i = 0; i < tracing->mark_count; i++) {
        const struct mark *mark = &tracing->marks[i];
        count += mark->role == MARK_OBJECT && !present[mark->track];
        present[mark->track] |= mark->role == MARK_OBJECT;
    }
    return count;
}

bool contour_score(struct labelled_video *video, struct video_sums *sums, struct status *status) {
    int rows = video->truth.track_count, tracks = video->found.track_count;
    bool *present = calloc(2 * (size_t)rows + (size_t)tracks + 1, sizeof *present);
    if (!present)
        return FAIL_MEMORY(status);
    int spare =
        count_present(&video->truth, present) - count_present(&video->found, present + rows);
    int columns = tracks + MAX(spare, 0), count = rows * columns;
    for (int i = tracks; i < columns; i++)
        present[rows + i] = true;

    struct judge judge = {
        .video = video,
        .radius = (int)ceil(NEAR * hypot(video->width, video->height)),
        .columns = columns,
        .fits = calloc((size_t)count + 1, sizeof *judge.fits),
        .pixels = malloc((size_t)video->width * (size_t)video->height),
        .contours = calloc((size_t)rows + (size_t)columns + 1, sizeof *judge.contours),
    };
    bool ok = (judge.fits && judge.pixels && judge.contours) || FAIL_MEMORY(status);
    for (int frame = 0; ok && frame < video->frame_count; frame++)
        ok = judge_frame(&judge, frame, status);
    for (int i = 0; ok && i < count; i++) {
        struct fit *fit = &judge.fits[i];
        fit->pair = (struct pair){.row = i / columns, .column = i % columns};
        if (present[fit->pair.row] && present[rows + fit->pair.column])
            fit->pair.gain = fit->region + fit->contour;
    }
    ok = ok && pairs_choose(&judge.fits->pair, count, sizeof *judge.fits, status);
    for (int i = 0; ok && i < count; i++) {
        sums->region += judge.fits[i].pair.chosen * judge.fits[i].region / video->frame_count;
        sums->contour += judge.fits[i].pair.chosen * judge.fits[i].contour / video->frame_count;
    }
    free(present);
    free(judge.fits);
    free(judge.pixels);
    free(judge.contours);
    return ok;
}
