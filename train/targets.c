// A query learns the box of the object that it sits on, and the IoU that it reached. That is a
// matter of shape and not of class, so it carries over to new kinds. The background is hardly
// penalised, since it holds the very objects that are wanted.
#include "train/targets.h"

#include <stdlib.h>
#include <string.h>

#include "train/losses.h"

// A level answers for objects whose longer side is between these numbers of its cells.
static const float FEWEST_CELLS = 2.5f, MOST_CELLS = 9;
static const float SMALL_SIDE = 24; // in pixels; a smaller object counts less
static const float BOX_WEIGHT = 1.5f, BACKGROUND_WEIGHT = 0.1f; // against the fit's 1
static const float BRANCH_WEIGHT = 0.5f, BRANCH_BACKGROUND_WEIGHT = 30;
static const float BRANCH_RESTING_LOGIT = -2; // what an answer of 0 stands for
static const float PSEUDO_WEIGHT = 0.1f;      // of each query in such a box

static bool suits(struct box box, int level) {
    float cells =
        fmaxf(box.right - box.left, box.bottom - box.top) / (float)(UNKNOWN_FINEST_STRIDE << level);
    return (cells >= FEWEST_CELLS || level == 0) &&
           (cells <= MOST_CELLS || level == UNKNOWN_LEVELS - 1);
}

// 1 in the middle of a box, and 0 from its edge on.
static float centredness(struct box box, float x, float y) {
    float left = x - box.left, right = box.right - x, top = y - box.top, bottom = box.bottom - y;
    float across = fminf(left, right), down = fminf(top, bottom);
    return across > 0 && down > 0 ? sqrtf(across / fmaxf(left, right) * down / fmaxf(top, bottom))
                                  : 0;
}

static void mark_object(struct targets *targets, int object, const uint8_t *columns, float weight) {
    struct box box = targets->boxes[object];
    float count = 0, centred = 0;
    for (int level = 0; level < UNKNOWN_LEVELS; level++) {
        struct grid grid = proposals_grid(targets->side, targets->side, level);
        for (int cell = 0; cell < grid.width * grid.height; cell++) {
            float x = proposals_place(grid, cell % grid.width);
            float y = proposals_place(grid, cell / grid.width);
            if (!columns[(int)x * targets->side + (int)y])
                continue;
            struct target *target = &targets->queries[grid.first + cell];
            target->under = (uint8_t)(object + 1);
            target->box_weight = suits(box, level) ? centredness(box, x + 0.5f, y + 0.5f) : 0;
            count += (float)(target->box_weight > 0);
            centred += target->box_weight;
        }
    }
    int queries = proposals_grid(targets->side, targets->side, UNKNOWN_LEVELS).first;
    for (struct target *target = targets->queries; target < targets->queries + queries; target++) {
        if (target->under == object + 1 && target->box_weight > 0) {
            target->weight = weight / count;
            target->box_weight *= weight / centred;
        }
    }
    targets->total_weight += count > 0 ? weight : 0;
}

bool targets_make(struct targets *targets, const struct scenes *scenes, const struct clip *clip,
                  int frame, struct status *status) {
    int side = clip->frames[frame].image.width;
    targets_fini(targets);
    *targets = (struct targets){.side = side, .object_count = clip->object_count};
    targets->queries =
        calloc(proposals_grid(side, side, UNKNOWN_LEVELS).first, sizeof *targets->queries);
    uint8_t *columns = malloc((size_t)side * side);
    bool ok = (targets->queries && columns) || FAIL_MEMORY(status);
    for (int i = 0; ok && i < clip->object_count; i++) {
        const struct clip_mark *mark = &clip->frames[frame].marks[i];
        float weight = scenes_weight(scenes, clip, i);
        if (!mark->seen || weight == 0)
            continue;
        targets->boxes[i] = rle_box(&mark->mask);
        rle_to_columns(&mark->mask, columns);
        mark_object(targets, i, columns,
                    weight * fminf(sqrtf(box_area(targets->boxes[i])) / SMALL_SIDE, 1));
    }
    free(columns);
    return ok;
}

void targets_fini(struct targets *targets) {
    free(targets->queries);
}

float targets_cover(const struct targets *targets, struct box box) {
    struct grid grid = proposals_grid(targets->side, targets->side, 0);
    float inside = 0, covered = 0;
    for (int row = 0; row < grid.height; row++) {
        float y = proposals_place(grid, row);
        for (int column = 0; y >= box.top && y < box.bottom && column < grid.width; column++) {
            float x = proposals_place(grid, column);
            bool is_inside = x >= box.left && x < box.right;
            inside += (float)is_inside;
            covered += (float)(is_inside && targets->queries[row * grid.width + column].under);
        }
    }
    return covered / fmaxf(inside, 1);
}

// One query, as it is graded.
struct graded {
    struct grid grid;
    int level, column, row;
    const float *answer;
    float *gradient;
};

// Writes the gradient of minus the IoU's log, and returns the IoU. Both boxes hold the query.
static float grade_box(const struct graded *query, struct box box, struct box truth, float weight) {
    float x = proposals_place(query->grid, query->column);
    float y = proposals_place(query->grid, query->row);
    const float own[] = {x - box.left, y - box.top, box.right - x, box.bottom - y};
    const float right[] = {x - truth.left, y - truth.top, truth.right - x, truth.bottom - y};
    float shared_sides[2] = {0};
    for (int i = 0; i < 4; i++)
        shared_sides[i % 2] += fminf(own[i], right[i]);
    float shared = shared_sides[0] * shared_sides[1] + 1e-6f;
    float joined = box_area(box) + box_area(truth) - shared;
    for (int i = 0; i < 4; i++) {
        int across = (i + 1) % 2;
        float by_area = own[across] + own[across + 2];
        float by_shared = own[i] < right[i] ? shared_sides[across] : 0;
        query->gradient[i] =
            weight * own[i] * ((by_area - by_shared) / joined - by_shared / shared);
    }
    return shared / joined;
}

static bool is_pseudo(const struct graded *query, const struct box *pseudo, int count) {
    for (int i = 0; i < count; i++)
        if (suits(pseudo[i], query->level) &&
            centredness(pseudo[i], proposals_place(query->grid, query->column),
                        proposals_place(query->grid, query->row)) > 0.3f)
            return true;
    return false;
}

static float grade_branch(const struct graded *query, enum unknown_answer answer, bool target,
                          float weight) {
    return loss_focal(query->answer[answer] + BRANCH_RESTING_LOGIT, target, BRANCH_WEIGHT * weight,
                      &query->gradient[answer]);
}

static float grade_branches(const struct graded *query, unsigned parts, bool known, bool unknown,
                            float weight) {
    float loss = 0;
    if (parts & UNKNOWN_CLASS_FREE)
        loss += grade_branch(query, ANSWER_FOREGROUND, known || unknown, weight);
    if (parts & UNKNOWN_CLASS_SPECIFIC)
        loss += grade_branch(query, ANSWER_KNOWN, known, weight) +
                grade_branch(query, ANSWER_UNKNOWN, unknown, weight);
    return loss;
}

void targets_grade(const struct targets *targets, const struct box *pseudo, int pseudo_count,
                   unsigned parts, const float *answers, float *gradient,
                   struct target_scores *scores) {
    int side = targets->side, count = proposals_grid(side, side, UNKNOWN_LEVELS).first;
    memset(gradient, 0, sizeof(float) * count * ANSWER_COUNT);
    float scale = 1 / sqrtf(fmaxf(targets->total_weight, 1)); // a full frame counts a little more
    for (int level = 0; level < UNKNOWN_LEVELS; level++) {
        struct grid grid = proposals_grid(side, side, level);
        float share = 1 / (float)(UNKNOWN_LEVELS * grid.width * grid.height);
        for (int cell = 0; cell < grid.width * grid.height; cell++) {
            ptrdiff_t first = (ptrdiff_t)(grid.first + cell) * ANSWER_COUNT;
            struct graded query = {grid,
                                   level,
                                   cell % grid.width,
                                   cell / grid.width,
                                   answers + first,
                                   gradient + first};
            const struct target *target = &targets->queries[grid.first + cell];
            bool known = target->weight > 0;
            bool unknown = !known && is_pseudo(&query, pseudo, pseudo_count);
            float iou = 0, weight = scale * (known ? target->weight : PSEUDO_WEIGHT);
            if (known)
                iou = grade_box(&query, proposals_box(answers, grid, query.column, query.row),
                                targets->boxes[target->under - 1],
                                scale * BOX_WEIGHT * target->box_weight);
            scores->iou += iou * target->box_weight;
            scores->weight += target->box_weight;
            if (!unknown)
                scores->fit_loss += loss_cross_entropy(query.answer[ANSWER_FIT], iou,
                                                       known ? weight : BACKGROUND_WEIGHT * share,
                                                       &query.gradient[ANSWER_FIT]);
            scores->branch_loss +=
                grade_branches(&query, parts, known, unknown,
                               known || unknown ? weight : BRANCH_BACKGROUND_WEIGHT * share);
        }
    }
}
