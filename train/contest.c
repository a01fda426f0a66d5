// Only pairs that overlap are kept, so a crowded video takes memory in proportion to its marks.
#include "train/contest.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/assign.h"

enum { MAX_CELLS = 1 << 26 };

static const double MATCH_IOU = 0.5 - DBL_EPSILON;

static struct pair *pair_at(struct pair *pairs, int index, size_t stride) {
    return (struct pair *)((char *)pairs + (size_t)index * stride);
}

bool pairs_choose(struct pair *pairs, int count, size_t stride, struct status *status) {
    int rows = 0, columns = 0;
    for (int i = 0; i < count; i++) {
        rows = MAX(rows, pair_at(pairs, i, stride)->row + 1);
        columns = MAX(columns, pair_at(pairs, i, stride)->column + 1);
    }
    size_t cells = (size_t)rows * (size_t)columns;
    if (cells > MAX_CELLS)
        return FAIL(status, STATUS_TOO_LARGE, "%d objects and %d tracks are too many to pair", rows,
                    columns);
    float *gains = calloc(cells + 1, sizeof *gains);
    int *choices = calloc((size_t)rows + 1, sizeof *choices);
    bool ok = (gains && choices) || FAIL_MEMORY(status);
    for (int i = 0; ok && i < count; i++) {
        const struct pair *pair = pair_at(pairs, i, stride);
        gains[pair->row * columns + pair->column] = (float)pair->gain;
    }
    ok = ok && assign_best(gains, rows, columns, choices, status);
    for (int i = 0; ok && i < count; i++) {
        struct pair *pair = pair_at(pairs, i, stride);
        pair->chosen = choices[pair->row] == pair->column;
    }
    free(gains);
    free(choices);
    return ok;
}

double mark_iou(const struct mark *a, const struct mark *b, bool by_boxes) {
    double across = fmin(a->x + a->width, b->x + b->width) - fmax(a->x, b->x);
    double down = fmin(a->y + a->height, b->y + b->height) - fmax(a->y, b->y);
    if (across <= 0 || down <= 0)
        return 0;
    if (by_boxes || !a->mask.runs)
        return across * down / (a->width * a->height + b->width * b->height - across * down);
    int64_t shared = rle_overlap(&a->mask, &b->mask);
    return (double)shared / (double)(rle_area(&a->mask) + rle_area(&b->mask) - shared);
}

struct builder {
    struct contest *contest;
    const struct labelled_video *video;
    int class_id;
    bool by_boxes;
    struct buffer overlaps, rounds;
    struct buffer frame; // the overlaps of the frame in hand, with marks of any role
    struct marks truth, found;
    bool *counts; // by found mark of that frame
};

static bool is_of_class(const struct builder *builder, const struct tracing *tracing,
                        const struct mark *mark) {
    return tracing->tracks[mark->track].class_id == builder->class_id && mark->role != MARK_REGION;
}

static void find_overlaps(struct builder *builder) {
    builder->frame.size = 0;
    for (int column = 0; column < builder->found.count; column++) {
        const struct mark *found = &builder->found.items[column];
        builder->counts[column] = is_of_class(builder, &builder->video->found, found);
        for (int row = 0; builder->counts[column] && row < builder->truth.count; row++) {
            const struct mark *object = &builder->truth.items[row];
            if (!is_of_class(builder, &builder->video->truth, object))
                continue;
            double iou = mark_iou(object, found, builder->by_boxes);
            struct overlap overlap = {.pair = {row, column, iou >= MATCH_IOU ? iou : 0, false},
                                      .object = object->track,
                                      .track = found->track,
                                      .iou = iou};
            if (iou > 0)
                buffer_append(&builder->frame, &overlap, sizeof overlap);
        }
    }
}

static bool lies_in_region(struct marks truth, const struct mark *found) {
    int64_t inside = 0;
    for (int i = 0; i < truth.count; i++)
        if (truth.items[i].role == MARK_REGION)
            inside += rle_overlap(&truth.items[i].mask, &found->mask);
    return inside > 0 && 2 * inside > rle_area(&found->mask);
}

// A found mark is excused if it matches a distractor, or matches nothing and is mostly in a region.
static void excuse(struct builder *builder, const struct overlap *overlaps, int count) {
    for (int column = 0, next = 0; column < builder->found.count; column++) {
        const struct mark *match = NULL;
        for (; next < count && overlaps[next].pair.column == column; next++)
            if (overlaps[next].pair.chosen)
                match = &builder->truth.items[overlaps[next].pair.row];
        if (match ? match->role == MARK_DISTRACTOR
                  : lies_in_region(builder->truth, &builder->found.items[column]))
            builder->counts[column] = false;
    }
}

static bool add_frame(struct builder *builder, int frame, struct status *status) {
    struct contest *contest = builder->contest;
    builder->truth = tracing_frame(&builder->video->truth, frame);
    builder->found = tracing_frame(&builder->video->found, frame);
    find_overlaps(builder);
    struct overlap *overlaps = (struct overlap *)builder->frame.data;
    int count = (int)(builder->frame.size / sizeof *overlaps), objects = 0, tracks = 0;
    if (!pairs_choose((struct pair *)overlaps, count, sizeof *overlaps, status))
        return false;
    excuse(builder, overlaps, count);

    for (int i = 0; i < builder->truth.count; i++) {
        const struct mark *mark = &builder->truth.items[i];
        bool counts =
            mark->role == MARK_OBJECT && is_of_class(builder, &builder->video->truth, mark);
        contest->object_frames[mark->track] += counts;
        objects += counts;
    }
    for (int i = 0; i < builder->found.count; i++) {
        contest->track_frames[builder->found.items[i].track] += builder->counts[i];
        tracks += builder->counts[i];
    }
    struct round round = {0};
    for (int i = 0; i < count; i++) {
        if (builder->counts[overlaps[i].pair.column] &&
            builder->truth.items[overlaps[i].pair.row].role == MARK_OBJECT) {
            buffer_append(&builder->overlaps, &overlaps[i], sizeof *overlaps);
            round.count++;
        }
    }
    if (objects > 0 && tracks > 0)
        buffer_append(&builder->rounds, &round, sizeof round);
    return !(builder->frame.failed || builder->overlaps.failed || builder->rounds.failed) ||
           FAIL_MEMORY(status);
}

static int compare_links(const void *first, const void *second) {
    const struct pair *a = first, *b = second;
    return a->row != b->row ? a->row - b->row : a->column - b->column;
}

static bool make_links(struct contest *contest, struct status *status) {
    struct link *links = contest->links = calloc((size_t)contest->overlap_count + 1, sizeof *links);
    if (!links)
        return FAIL_MEMORY(status);
    struct overlap *overlaps = contest->overlaps;
    for (int i = 0; i < contest->overlap_count; i++)
        links[i].pair = (struct pair){.row = overlaps[i].object, .column = overlaps[i].track};
    qsort(links, (size_t)contest->overlap_count, sizeof *links, compare_links);
    for (int i = 0; i < contest->overlap_count; i++)
        if (i == 0 || compare_links(&links[i], &links[contest->link_count - 1]) != 0)
            links[contest->link_count++] = links[i];

    for (int i = 0; i < contest->overlap_count; i++) {
        struct pair key = {.row = overlaps[i].object, .column = overlaps[i].track};
        const struct link *link =
            bsearch(&key, links, (size_t)contest->link_count, sizeof *links, compare_links);
        overlaps[i].link = (int)(link - links);
    }
    return true;
}

bool contest_init(struct contest *contest, const struct labelled_video *video, int class_id,
                  bool by_boxes, struct status *status) {
    *contest = (struct contest){
        .object_count = video->truth.track_count,
        .track_count = video->found.track_count,
        .object_frames = calloc((size_t)video->truth.track_count + 1, sizeof(int)),
        .track_frames = calloc((size_t)video->found.track_count + 1, sizeof(int)),
    };
    struct builder builder = {.contest = contest,
                              .video = video,
                              .class_id = class_id,
                              .by_boxes = by_boxes,
                              .counts = calloc((size_t)video->found.mark_count + 1, sizeof(bool))};
    bool ok = (contest->object_frames && contest->track_frames && builder.counts &&
               buffer_reserve(&builder.overlaps, 0)) ||
              FAIL_MEMORY(status);
    for (int frame = 0; ok && frame < video->frame_count; frame++)
        ok = add_frame(&builder, frame, status);
    free(builder.counts);
    buffer_fini(&builder.frame);

    contest->overlaps = (struct overlap *)builder.overlaps.data;
    contest->rounds = (struct round *)builder.rounds.data;
    contest->round_count = (int)(builder.rounds.size / sizeof *contest->rounds);
    for (int i = 0; ok && i < contest->round_count; i++) {
        contest->rounds[i].overlaps = contest->overlaps + contest->overlap_count;
        contest->overlap_count += contest->rounds[i].count;
    }
    return ok && make_links(contest, status);
}

void contest_fini(struct contest *contest) {
    free(contest->object_frames);
    free(contest->track_frames);
    free(contest->overlaps);
    free(contest->rounds);
    free(contest->links);
    *contest = (struct contest){0};
}
