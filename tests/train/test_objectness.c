// The losses of the queries for unknown objects, and the proposals that their answers make.
#include <criterion/criterion.h>
#include <stdlib.h>

#include "train/objectness.h"

TestSuite(objectness, .timeout = 60);

enum { SIDE = 64, CELLS_8 = 8, QUERIES = 64 + 16 + 4 + 1, VALUES = QUERIES * ANSWER_COUNT };
enum { TAPS = 16 * UNKNOWN_OBJECTNESS_TAPS };

static const struct box labelled = {2, 2, 26, 26};

// One labelled object, on nine queries of the finest level.
static struct targets targets_of(struct target queries[QUERIES]) {
    for (int i = 0; i < 9; i++)
        queries[i / 3 * CELLS_8 + i % 3] = (struct target){1, 0.1f, 0.1f};
    return (struct targets){SIDE, 1, {labelled}, 1, queries};
}

// Makes a query of the finest level answer with a box of 16 pixels around it.
static void propose(float *answers, int column, int row, float fit) {
    float *answer = answers + (ptrdiff_t)(row * CELLS_8 + column) * ANSWER_COUNT;
    for (int i = ANSWER_LEFT; i <= ANSWER_BOTTOM; i++)
        answer[i] = logf(0.5f);
    answer[ANSWER_FIT] = fit;
}

static void propose_four(float answers[VALUES]) {
    for (int i = 0; i < QUERIES; i++)
        answers[i * ANSWER_COUNT + ANSWER_FIT] = -9;
    propose(answers, 1, 1, 4); // on the labelled object
    propose(answers, 5, 1, 3);
    propose(answers, 1, 5, 2);
    propose(answers, 5, 5, 1);
}

Test(objectness, proposals_come_best_first_and_copy_no_known_box) {
    float answers[VALUES] = {0};
    propose_four(answers);
    struct detection found[4];
    struct proposal_rules rules = {.weights = (float[PROPOSAL_BOX_CUES]){[PROPOSAL_FIT] = 1},
                                   .least_score = 0.8f,
                                   .limit = 4,
                                   .known = &(struct box){0.06f, 0.06f, 0.31f, 0.31f},
                                   .known_count = 1};
    cr_assert_eq(proposals_list(answers, SIDE, SIDE, &rules, found), 2);
    cr_assert_gt(box_iou(found[0].box, box_around(44.0f / SIDE, 12.0f / SIDE, 0.25f, 0.25f)), 0.99);
    cr_assert_gt(box_iou(found[1].box, box_around(12.0f / SIDE, 44.0f / SIDE, 0.25f, 0.25f)), 0.99);
}

Test(objectness, following_the_gradient_finds_the_box_and_tells_the_classes_apart) {
    struct target queries[QUERIES] = {0};
    struct targets targets = targets_of(queries);
    float answers[VALUES] = {0}, gradient[VALUES];
    for (int step = 0; step < 2000; step++) {
        targets_grade(&targets, &(struct box){34, 34, 54, 54}, 1,
                      UNKNOWN_CLASS_FREE | UNKNOWN_CLASS_SPECIFIC, answers, gradient,
                      &(struct target_scores){0});
        for (int i = 0; i < VALUES; i++)
            answers[i] -= (i % ANSWER_COUNT < ANSWER_FIT ? 0.1f : 10) * gradient[i];
    }
    struct box box = proposals_box(answers, proposals_grid(SIDE, SIDE, 0), 1, 1);
    cr_assert_gt(box_iou(box, labelled), 0.97);
    const float(*at)[CELLS_8][ANSWER_COUNT] = (const void *)answers;
    const float *known = at[1][1], *pseudo = at[5][5], *nothing = at[1][6];
    cr_assert(known[ANSWER_FIT] > 2 && pseudo[ANSWER_FIT] == 0 && nothing[ANSWER_FIT] < -1);
    cr_assert(MIN(known[ANSWER_FOREGROUND], pseudo[ANSWER_FOREGROUND]) > 2);
    cr_assert(nothing[ANSWER_FOREGROUND] < 0);
    cr_assert(known[ANSWER_KNOWN] > 2 && known[ANSWER_UNKNOWN] < 0);
    cr_assert(pseudo[ANSWER_UNKNOWN] > 2 && pseudo[ANSWER_KNOWN] < 0);
}

static float choose_one(struct objectness_frame frames[OBJECTNESS_FRAMES]) {
    float loss = 0;
    struct status status;
    cr_assert(objectness_choose(frames, OBJECTNESS_FRAMES, 1, &loss, &status));
    return loss;
}

Test(objectness, chooses_pseudo_unknowns_over_time_and_has_the_gradient_that_it_claims) {
    struct target queries[QUERIES] = {0};
    struct targets targets = targets_of(queries);
    float answers[VALUES] = {0}, taps[2][TAPS] = {0}, by_taps[2][TAPS];
    propose_four(answers);
    struct objectness_frame frames[] = {{.targets = &targets, .answers = answers},
                                        {.targets = &targets, .answers = answers}};
    cr_assert_eq(choose_one(frames), 0);
    cr_assert(frames[1].pseudo[0].left > 32 && frames[1].pseudo[0].top < 32, "by its fit");

    for (int m = 0; m < OBJECTNESS_FRAMES; m++) {
        frames[m].taps = taps[m];
        frames[m].by_taps = by_taps[m];
    }
    taps[0][10 * UNKNOWN_OBJECTNESS_TAPS + 2] = 2; // what the first frame says of the second
    cr_assert_lt(choose_one(frames), 1);
    cr_assert(frames[0].pseudo[0].left > 32 && frames[0].pseudo[0].top > 32, "by its objectness");

    for (int i = 0; i < 2 * TAPS; i++) {
        float *tap = &taps[i / TAPS][i % TAPS], step = 1.0f / 32;
        choose_one(frames);
        float claimed = by_taps[i / TAPS][i % TAPS];
        *tap += step;
        float ahead = choose_one(frames);
        *tap -= 2 * step;
        cr_expect_float_eq((ahead - choose_one(frames)) / (2 * step), claimed, 1e-4, "tap %d", i);
        *tap += step;
    }
}
