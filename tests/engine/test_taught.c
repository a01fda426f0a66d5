#include <criterion/criterion.h>

#include "base/random.h"
#include "base/vector.h"
#include "engine/models/hot_spots.h"
#include "engine/taught.h"

TestSuite(taught, .timeout = 60);

enum { SIDE = 8, CELLS = SIDE * SIDE };

Test(taught, running_sums_give_the_plain_mean) {
    struct random random = {1};
    float values[CELLS];
    for (int i = 0; i < CELLS; i++)
        values[i] = random_normal(&random);
    struct map_sums sums;
    cr_assert(map_sums_init(&sums, &(struct look_map){SIDE, SIDE, 1, values}));
    for (int round = 0; round < 100; round++) {
        int left = random_below(&random, SIDE - 2), top = random_below(&random, SIDE - 2);
        float expected = 0, mean;
        for (int i = 0; i < 6; i++)
            expected += values[(top + i / 3) * SIDE + left + i % 3] / 6;
        struct box box = box_around(((float)left + 1.03f) / SIDE, ((float)top + 0.53f) / SIDE,
                                    3.0f / SIDE, 2.0f / SIDE);
        cr_assert_float_eq(map_sums_mean(&sums, box, &mean), 6, 1e-3);
        cr_assert_float_eq(mean, expected, 1e-3);
    }
    map_sums_fini(&sums);
}

Test(taught, each_hot_spot_is_outlined) {
    float heat[CELLS] = {
        [SIDE + 1] = 1, [SIDE + 2] = 0.9f, [6 * SIDE + 5] = 0.6f, [SIDE - 1] = 0.1f};
    struct box boxes[HOT_SPOTS_MAX_BOXES];
    cr_assert_eq(hot_spots_outline(heat, SIDE, SIDE, 0.2f, boxes), 6);
    cr_assert_gt(box_iou(boxes[2], box_around(1.5f / SIDE, 1.0f / SIDE, 2.5f / SIDE, 1.5f / SIDE)),
                 0.9f);
    cr_assert_gt(box_iou(boxes[5], box_around(5.0f / SIDE, 6.0f / SIDE, 1.5f / SIDE, 1.5f / SIDE)),
                 0.9f);
}

Test(taught, what_an_exemplar_shares_with_a_class_counts_for_less) {
    static struct study study = {.parts[0].values = {1, 1}, .seen_as = ENGINE_UNKNOWN};
    static struct look exemplars[16];
    static struct taught_class class;
    for (size_t i = 0; i < COUNT_OF(exemplars); i++)
        exemplars[i].values[0] = exemplars[i].values[2] = 1;
    struct engine_info model = {.exemplars = exemplars, .exemplar_count = COUNT_OF(exemplars)};
    struct status status;
    cr_assert(taught_fit(&class, 1, &(struct taught_sample){&study, 0}, 1, &model, &status));
    float look[LOOK_FINE_SIZE];
    look_unpack(&study.parts[0], LOOK_FINE, look);
    cr_assert_float_eq(vector_dot(look, class.weights[0], LOOK_FINE_SIZE), 1, 1e-3);
    look_unpack(&exemplars[0], LOOK_FINE, look);
    cr_assert_lt(vector_dot(look, class.weights[0], LOOK_FINE_SIZE), 0.25f); // 0.5 without them
}

Test(taught, a_worn_thing_takes_its_pixels_from_a_surer_wearer) {
    float wearer[CELLS], worn[CELLS];
    for (int i = 0; i < CELLS; i++) {
        wearer[i] = 12;
        worn[i] = -0.5f;
    }
    struct box box = {0.25f, 0.25f, 0.5f, 0.5f};
    struct mask masks[] = {{{0, 0, 1, 1}, SIDE, SIDE, wearer},
                           {box_scale(box, 1.25f), SIDE, SIDE, worn}};
    taught_put_on_top(worn, &masks[1], box);
    struct rle rles[2] = {0};
    struct status status;
    cr_assert(mask_render_disjoint(masks, 2, 100, 100, rles, &status));
    cr_assert_gt(box_iou(rle_box(&rles[1]), (struct box){25, 25, 50, 50}), 0.6f);
    cr_assert_eq(rle_area(&rles[0]) + rle_area(&rles[1]), 10000);
    rle_fini(&rles[0]);
    rle_fini(&rles[1]);
}

// The class that comes first, when a taught and a known instance are one object.
static int winner(float taught_score, float known_score, int seen_as) {
    static struct taught_class class = {.seen_as[1] = ENGINE_UNKNOWN};
    class.seen_as[0] = (float)seen_as;
    struct mask mask = {{0, 0, 1, 1}, 1, 1, (float[]){1}};
    struct instance instances[] = {{0, known_score, .mask = mask},
                                   {1, taught_score, .mask = mask, .by_look = true}};
    struct engine_job job = {.min_score = 0.5f, .instances = instances, .instance_count = 2};
    taught_settle(&job, &(struct sought){1, &class}, 1, 0.5f);
    cr_assert_eq(job.instance_count, 1);
    return instances[0].class_index;
}

Test(taught, a_class_refines_only_what_its_examples_were_taken_for) {
    cr_assert_eq(winner(0.7f, 0.9f, 0), 1);
    cr_assert_eq(winner(0.4f, 0.9f, 0), 0);
    cr_assert_eq(winner(0.7f, 0.9f, ENGINE_UNKNOWN), 0);
    cr_assert_eq(winner(0.9f, 0.7f, ENGINE_UNKNOWN), 1);
}
