// A tube is a box in each frame, and its objectness is the mean of the map inside. The paper sums
// raw values over some 300 queries and takes the exponential; here the map goes through a sigmoid,
// and the sums are means, so that the loss is bounded.
#include "train/objectness.h"

#include <stdlib.h>
#include <string.h>

enum { PROPOSALS = 60, MAX_TUBES = PROPOSALS + CLIP_MAX_OBJECTS };

static const float FOLLOWING_IOU = 0.4f, LABELLED_IOU = 0.3f, LABELLED_COVER = 0.5f;

struct tube {
    struct box boxes[OBJECTNESS_FRAMES]; // in pixels
    float objectness;
};

struct contrast {
    struct objectness_frame *frames;
    int frame_count;
    struct grid grid;
    float *map, *by_map;          // by frame and cell
    struct tube tubes[MAX_TUBES]; // the labelled ones first
    int tube_count, labelled;
};

static int list_boxes(const struct objectness_frame *frame, struct box boxes[PROPOSALS]) {
    static const float by_fit[PROPOSAL_BOX_CUES] = {[PROPOSAL_FIT] = 1};
    struct detection proposals[PROPOSALS];
    int side = frame->targets->side;
    int count =
        proposals_list(frame->answers, side, side,
                       &(struct proposal_rules){.weights = by_fit, .limit = PROPOSALS}, proposals);
    for (int i = 0; i < count; i++) {
        struct box box = proposals[i].box;
        boxes[i] = (struct box){box.left * (float)side, box.top * (float)side,
                                box.right * (float)side, box.bottom * (float)side};
    }
    return count;
}

// The one of `boxes` that overlaps `box` most, if by more than `least_iou`; else NULL.
static const struct box *nearest(struct box box, const struct box *boxes, int count,
                                 float least_iou) {
    const struct box *best = NULL;
    for (const struct box *other = boxes; other < boxes + count; other++)
        if (box_iou(box, *other) > (best ? box_iou(box, *best) : least_iou))
            best = other;
    return best;
}

static bool list_tubes(struct contrast *contrast) {
    const struct targets *first = contrast->frames[0].targets;
    for (int i = 0; i < first->object_count; i++) {
        for (int m = 0; m < contrast->frame_count; m++)
            contrast->tubes[contrast->labelled].boxes[m] = contrast->frames[m].targets->boxes[i];
        contrast->labelled += box_area(first->boxes[i]) > 0;
    }
    contrast->tube_count = contrast->labelled;
    for (int m = 0; m < contrast->frame_count; m++) {
        struct box boxes[PROPOSALS];
        int count = list_boxes(&contrast->frames[m], boxes);
        if (count < 0)
            return false;
        for (int i = 0; m == 0 && i < count; i++)
            if (!nearest(boxes[i], first->boxes, first->object_count, LABELLED_IOU) &&
                targets_cover(first, boxes[i]) < LABELLED_COVER)
                contrast->tubes[contrast->tube_count++].boxes[0] = boxes[i];
        for (int i = contrast->labelled; m > 0 && i < contrast->tube_count; i++) {
            struct box *way = contrast->tubes[i].boxes;
            const struct box *next = nearest(way[m - 1], boxes, count, FOLLOWING_IOU);
            way[m] = next ? *next : way[m - 1];
        }
    }
    return true;
}

// Forward, the taps of a frame and its neighbours add up to its map. Backward, they share its
// gradient.
static void convolve_in_time(struct contrast *contrast, enum pass pass) {
    ptrdiff_t cells = (ptrdiff_t)contrast->grid.width * contrast->grid.height;
    for (int m = 0; m < contrast->frame_count; m++) {
        const struct objectness_frame *frame = &contrast->frames[m];
        for (int tap = 0; tap < UNKNOWN_OBJECTNESS_TAPS; tap++) {
            int to = m + tap - UNKNOWN_OBJECTNESS_TAPS / 2;
            bool inside = to >= 0 && to < contrast->frame_count;
            for (ptrdiff_t cell = 0; cell < cells; cell++) {
                ptrdiff_t own = cell * UNKNOWN_OBJECTNESS_TAPS + tap;
                if (pass == PASS_BACKWARD)
                    frame->by_taps[own] = inside ? contrast->by_map[to * cells + cell] : 0;
                else if (inside)
                    contrast->map[to * cells + cell] += frame->taps[own];
            }
        }
    }
}

static int cell_at(float pixel, int stride, int count) {
    return CLAMP((int)(pixel / (float)stride), 0, count - 1);
}

// Returns a tube's objectness, and adds `factor` times its gradient to that of the map.
static float pool(struct contrast *contrast, const struct tube *tube, float factor) {
    struct grid grid = contrast->grid;
    float sum = 0;
    for (int m = 0; m < contrast->frame_count; m++) {
        struct box box = tube->boxes[m];
        int left = cell_at(box.left, grid.stride, grid.width);
        int top = cell_at(box.top, grid.stride, grid.height);
        int right = cell_at(box.right, grid.stride, grid.width);
        int bottom = cell_at(box.bottom, grid.stride, grid.height);
        float share = 1 / (float)((right - left + 1) * (bottom - top + 1) * contrast->frame_count);
        for (int y = top; y <= bottom && box_area(box) > 0; y++) {
            for (int x = left; x <= right; x++) {
                int cell = (m * grid.height + y) * grid.width + x;
                float value = 1 / (1 + expf(-contrast->map[cell]));
                sum += share * value;
                contrast->by_map[cell] += factor * share * value * (1 - value);
            }
        }
    }
    return sum;
}

static int more_object_first(const void *a, const void *b) {
    const struct tube *left = a, *right = b;
    return (left->objectness < right->objectness) - (left->objectness > right->objectness);
}

// Ranks the unlabelled tubes. The first `objects` of all tubes then count as objects.
static float rank_and_contrast(struct contrast *contrast, int objects) {
    struct tube *tubes = contrast->tubes;
    int others = contrast->tube_count - objects;
    convolve_in_time(contrast, PASS_FORWARD);
    for (int i = 0; i < contrast->tube_count; i++)
        tubes[i].objectness = pool(contrast, &tubes[i], 0);
    qsort(tubes + contrast->labelled, contrast->tube_count - contrast->labelled, sizeof *tubes,
          more_object_first);

    float margin = 0;
    for (int i = 0; i < contrast->tube_count; i++)
        margin += tubes[i].objectness / (float)(i < objects ? objects : -others);
    float loss = objects > 0 && others > 0 ? expf(-margin) : 0;
    for (int i = 0; i < contrast->tube_count; i++)
        pool(contrast, &tubes[i], -loss / (float)(i < objects ? objects : -others));
    convolve_in_time(contrast, PASS_BACKWARD);
    return loss;
}

bool objectness_choose(struct objectness_frame *frames, int frame_count, int wanted, float *loss,
                       struct status *status) {
    int side = frames[0].targets->side;
    struct contrast contrast = {.frames = frames,
                                .frame_count = frame_count,
                                .grid = proposals_grid(side, side, UNKNOWN_OBJECTNESS_LEVEL)};
    size_t values = (size_t)frame_count * contrast.grid.width * contrast.grid.height;
    if (!list_tubes(&contrast) || !(contrast.map = calloc(2 * values, sizeof(float))))
        return FAIL_MEMORY(status);
    contrast.by_map = contrast.map + values;
    int count = MIN(wanted, contrast.tube_count - contrast.labelled);
    if (frames[0].taps)
        *loss += rank_and_contrast(&contrast, contrast.labelled + count);
    for (int m = 0; m < frame_count; m++) {
        frames[m].pseudo_count = count;
        for (int i = 0; i < count; i++)
            frames[m].pseudo[i] = contrast.tubes[contrast.labelled + i].boxes[m];
    }
    free(contrast.map);
    return true;
}
