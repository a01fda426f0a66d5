// A query proposes if it expects a better fit than its neighbours. Those of them that see the same
// object refine its box, and how far they agree is a sign of an object whatever its kind.
#include "engine/models/proposals.h"

#include <assert.h>
#include <stdlib.h>

static_assert((int)PROPOSAL_SNUGNESS + 1 == (int)CUE_BOX_COUNT, "the mask's cues follow");

static const float RESTING_CELLS = 2, MOST_LOG_CELLS = 4; // from a query to its box's edge
static const float LEAST_FIT_LOGIT = -2;
static const float VOTING_IOU = 0.6f, COPY_IOU = 0.5f, KNOWN_COPY_IOU = 0.6f;

struct grid proposals_grid(int image_width, int image_height, int level) {
    struct grid grid = {0};
    for (int i = 0; i <= level; i++) {
        int stride = UNKNOWN_FINEST_STRIDE << i;
        grid = (struct grid){stride, (image_width + stride - 1) / stride,
                             (image_height + stride - 1) / stride,
                             grid.first + grid.width * grid.height};
    }
    return grid;
}

float proposals_place(struct grid grid, int index) {
    return (float)(index * grid.stride) + UNKNOWN_FINEST_STRIDE / 2.0f;
}

static const float *answer_at(const float *answers, struct grid grid, int column, int row) {
    return answers + (ptrdiff_t)(grid.first + row * grid.width + column) * ANSWER_COUNT;
}

struct box proposals_box(const float *answers, struct grid grid, int column, int row) {
    const float *answer = answer_at(answers, grid, column, row);
    float reach[4], x = proposals_place(grid, column), y = proposals_place(grid, row);
    for (int i = ANSWER_LEFT; i <= ANSWER_BOTTOM; i++)
        reach[i] = RESTING_CELLS * (float)grid.stride * expf(fminf(answer[i], MOST_LOG_CELLS));
    return (struct box){x - reach[ANSWER_LEFT], y - reach[ANSWER_TOP], x + reach[ANSWER_RIGHT],
                        y + reach[ANSWER_BOTTOM]};
}

// The queries around one, itself included.
struct around {
    int left, top, right, bottom; // the last are included
};

static struct around around(struct grid grid, int column, int row) {
    return (struct around){MAX(column - 1, 0), MAX(row - 1, 0), MIN(column + 1, grid.width - 1),
                           MIN(row + 1, grid.height - 1)};
}

static bool is_peak(const float *answers, struct grid grid, int column, int row) {
    float fit = answer_at(answers, grid, column, row)[ANSWER_FIT];
    struct around near = around(grid, column, row);
    bool highest = fit > LEAST_FIT_LOGIT;
    for (int y = near.top; highest && y <= near.bottom; y++)
        for (int x = near.left; x <= near.right; x++)
            highest &= answer_at(answers, grid, x, y)[ANSWER_FIT] <= fit;
    return highest;
}

static struct box vote(const float *answers, struct grid grid, int column, int row,
                       float *agreement) {
    struct box own = proposals_box(answers, grid, column, row), sum = {0};
    struct around near = around(grid, column, row);
    float votes = 1e-30f, ious = 0, count = 0;
    for (int y = near.top; y <= near.bottom; y++) {
        for (int x = near.left; x <= near.right; x++) {
            struct box box = proposals_box(answers, grid, x, y);
            float iou = box_iou(own, box), fit = answer_at(answers, grid, x, y)[ANSWER_FIT];
            float weight = iou >= VOTING_IOU ? expf(fminf(fit, 10)) : 0;
            sum = (struct box){sum.left + weight * box.left, sum.top + weight * box.top,
                               sum.right + weight * box.right, sum.bottom + weight * box.bottom};
            votes += weight;
            ious += iou;
            count++;
        }
    }
    *agreement = ious / count;
    return (struct box){sum.left / votes, sum.top / votes, sum.right / votes, sum.bottom / votes};
}

static struct detection propose(const float *answers, struct grid grid, int column, int row,
                                float width, float height) {
    const float *answer = answer_at(answers, grid, column, row);
    struct detection proposal = {.class_index = ENGINE_UNKNOWN};
    float *cues = proposal.cues;
    struct box box = vote(answers, grid, column, row, &cues[PROPOSAL_AGREEMENT]);
    box = proposal.box = box_intersect(
        (struct box){box.left / width, box.top / height, box.right / width, box.bottom / height},
        (struct box){0, 0, 1, 1});
    proposal.window = heads_window(box);
    cues[PROPOSAL_ONE] = 1;
    cues[PROPOSAL_FIT] = answer[ANSWER_FIT];
    cues[PROPOSAL_FOREGROUND] = answer[ANSWER_FOREGROUND];
    cues[PROPOSAL_UNKNOWN] = answer[ANSWER_UNKNOWN];
    cues[PROPOSAL_SIZE] = scores_size_cue(box, width * height);
    cues[PROPOSAL_SIZE_SQUARED] = cues[PROPOSAL_SIZE] * cues[PROPOSAL_SIZE];
    return proposal;
}

static int drop_copies(const struct detection *sorted, int count,
                       const struct proposal_rules *rules, struct detection *kept) {
    int kept_count = 0;
    for (const struct detection *next = sorted; next < sorted + count && kept_count < rules->limit;
         next++) {
        bool copy = false;
        for (int i = 0; i < kept_count && !copy; i++)
            copy = box_iou(next->box, kept[i].box) > COPY_IOU;
        for (int i = 0; i < rules->known_count && !copy; i++)
            copy = box_iou(next->box, rules->known[i]) > KNOWN_COPY_IOU;
        if (!copy) {
            kept[kept_count] = *next;
            kept[kept_count++].query = -1;
        }
    }
    return kept_count;
}

int proposals_list(const float *answers, int image_width, int image_height,
                   const struct proposal_rules *rules, struct detection *proposals) {
    int count = 0, queries = proposals_grid(image_width, image_height, UNKNOWN_LEVELS).first;
    struct detection *peaks = malloc(queries * sizeof *peaks);
    if (!peaks)
        return -1;
    for (int level = 0; level < UNKNOWN_LEVELS; level++) {
        struct grid grid = proposals_grid(image_width, image_height, level);
        for (int cell = 0; cell < grid.width * grid.height; cell++) {
            int column = cell % grid.width, row = cell / grid.width;
            if (!is_peak(answers, grid, column, row))
                continue;
            struct detection *peak = &peaks[count];
            *peak = propose(answers, grid, column, row, (float)image_width, (float)image_height);
            peak->query = grid.first + cell;
            peak->probability = scores_apply(rules->weights, peak->cues, PROPOSAL_BOX_CUES);
            count += peak->probability >= rules->least_score && box_area(peak->box) > 0;
        }
    }
    qsort(peaks, count, sizeof *peaks, scores_surer_first);
    count = drop_copies(peaks, count, rules, proposals);
    free(peaks);
    return count;
}

float proposals_snugness(const struct instance *instance) {
    return box_iou(instance->box, mask_box(&instance->mask));
}
