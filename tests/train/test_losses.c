// Each loss's value against one worked out by hand, and its gradient against finite differences.
#include <criterion/criterion.h>
#include <string.h>

#include "base/macros.h"
#include "base/random.h"
#include "train/losses.h"

TestSuite(losses, .timeout = 60);

enum { SIGHTINGS = 6, SIZE = 5, COUNT = SIGHTINGS * SIZE };

typedef float loss(const float x[COUNT], float gradient[COUNT]);

static float target_at(int i) {
    return (float)(i % 5) / 4;
}

static float cross_entropy(const float x[COUNT], float gradient[COUNT]) {
    float sum = 0;
    for (int i = 0; i < COUNT; i++)
        sum += loss_cross_entropy(x[i], target_at(i), 0.1f, &gradient[i]);
    return sum;
}

static float mask(const float x[COUNT], float gradient[COUNT]) {
    float targets[COUNT];
    for (int i = 0; i < COUNT; i++)
        targets[i] = target_at(i);
    return loss_mask(x, targets, COUNT, 0.7f, gradient);
}

static float empty_mask(const float x[COUNT], float gradient[COUNT]) {
    return loss_mask(x, (float[COUNT]){0}, COUNT, 1, gradient);
}

static float choice(const float x[COUNT], float gradient[COUNT]) {
    return loss_choice(x, COUNT, 4, 0.6f, gradient);
}

static float focal(const float x[COUNT], float gradient[COUNT]) {
    float sum = 0;
    for (int i = 0; i < COUNT; i++)
        sum += loss_focal(x[i], i % 2, 0.5f, &gradient[i]);
    return sum;
}

// Boxes that overlap the target, hold it, and lie apart from it. They move a hundredth as far as x.
static float boxes(const float x[COUNT], float gradient[COUNT]) {
    static const float starts[][4] = {
        {0.7f, 0.6f, 0.4f, 0.5f}, {0.6f, 0.6f, 0.9f, 0.9f}, {0.1f, 0.8f, 0.1f, 0.2f}};
    float sum = 0;
    memset(gradient, 0, COUNT * sizeof(float));
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        float box[4];
        for (int k = 0; k < 4; k++)
            box[k] = starts[i][k] + x[4 * i + k] / 100;
        sum += loss_box(box, (struct box){0.4f, 0.25f, 0.65f, 0.55f}, gradient + 4 * i);
    }
    return 100 * sum;
}

// One object is seen twice in one view and once in another, one in each, and one only once.
static float contrast(const float x[COUNT], float gradient[COUNT]) {
    static const char tags[3];
    static const int objects[] = {0, 0, 0, 1, 1, 2}, views[] = {0, 0, 1, 0, 1, 1};
    struct sighting sightings[SIGHTINGS];
    for (ptrdiff_t i = 0; i < SIGHTINGS; i++)
        sightings[i] = (struct sighting){x + i * SIZE, gradient + i * SIZE, &tags[objects[i]],
                                         &tags[views[i]], 0.05f * (float)(i + 1)};
    return loss_contrast(sightings, SIGHTINGS, SIZE);
}

Test(losses, have_the_gradients_that_they_claim) {
    loss *const losses[] = {cross_entropy, mask, empty_mask, choice, boxes, contrast, focal};
    const float step = 1.0f / 64;
    for (size_t k = 0; k < COUNT_OF(losses); k++) {
        struct random random = random_fork(1, k);
        float x[COUNT], claimed[COUNT], unused[COUNT], largest = 0;
        for (int i = 0; i < COUNT; i++)
            x[i] = 2 * random_normal(&random);
        losses[k](x, claimed);
        for (int i = 0; i < COUNT; i++)
            largest = fmaxf(largest, fabsf(claimed[i]));
        for (int i = 0; i < COUNT; i++) {
            x[i] += step;
            float ahead = losses[k](x, unused);
            x[i] -= 2 * step;
            float measured = (ahead - losses[k](x, unused)) / (2 * step);
            x[i] += step;
            cr_expect_float_eq(measured, claimed[i], 0.002f * largest,
                               "loss %zu by %d: measured %g, claimed %g", k, i, measured,
                               claimed[i]);
        }
    }
}

Test(losses, cross_entropy_stays_finite_at_any_logit) {
    float gradient;
    cr_expect_float_eq(loss_cross_entropy(0, 0.3f, 2, &gradient), 2 * M_LN2, 1e-6);
    cr_expect_eq(loss_cross_entropy(1000, 0, 1, &gradient), 1000);
    cr_expect_eq(gradient, 1);
    cr_expect_eq(loss_cross_entropy(-1000, 0, 1, &gradient), 0);
    cr_expect_eq(gradient, 0);
}

Test(losses, of_a_mask_is_cross_entropy_plus_dice) {
    const float targets[] = {1, 1, 0, 0};
    float gradient[4];
    double dice = 1 - (2 * 1.0 + 1) / (2 + 2 + 1);
    cr_expect_float_eq(loss_mask((float[4]){0}, targets, 4, 1, gradient), M_LN2 + dice, 1e-6);
    cr_expect_float_eq(loss_mask((float[]){50, 50, -50, -50}, targets, 4, 1, gradient), 0, 1e-6);
}

Test(losses, of_contrast_counts_only_twins_in_other_views) {
    static const char tags[2];
    const float same[] = {3, 4};
    float gradients[3][2];
    struct sighting sightings[] = {{same, gradients[0], &tags[0], &tags[0], 1},
                                   {same, gradients[1], &tags[0], &tags[1], 1},
                                   {same, gradients[2], &tags[1], &tags[1], 1}};
    // Each twin has an even chance of picking the other.
    cr_expect_float_eq(loss_contrast(sightings, 3, 2), 2 * M_LN2, 1e-5);
    sightings[1].view = &tags[0];
    cr_expect_eq(loss_contrast(sightings, 3, 2), 0);
    cr_expect_arr_eq(gradients, ((float[6]){0}), sizeof gradients);
}

Test(losses, of_a_choice_and_a_box_are_those_worked_out_by_hand) {
    float gradient[4];
    cr_expect_float_eq(loss_choice((float[]){500, 500 + logf(3)}, 2, 0, 2, gradient), 2 * logf(4),
                       1e-3);
    // They share a third of what they cover, which fills their hull.
    cr_expect_float_eq(
        loss_box((float[]){0.2f, 0.5f, 0.4f, 1}, (struct box){0.2f, 0, 0.6f, 1}, gradient),
        5 * 0.2f + 2 * (1 - 1.0f / 3), 1e-5);
}
