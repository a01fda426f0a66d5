#include <criterion/criterion.h>
#include <stdlib.h>

#include "train/calibration.h"

TestSuite(calibration, .timeout = 60);

enum { SAMPLES = 4000 };

static const float TRUTH[CUE_COUNT] = {-1, 0.7f, 0.2f, 0, -0.4f, 1.5f, -1, 0.3f, 0.9f, 0, -0.6f, 1};

// Each target is the chance that the first `cue_count` weights of the truth give.
static struct calibration_sample *draw_samples(int cue_count) {
    struct random random = {1};
    struct calibration_sample *samples = calloc(SAMPLES, sizeof *samples);
    for (int i = 0; i < SAMPLES; i++) {
        float *cues = samples[i].cues;
        cues[CUE_ONE] = 1;
        for (int k = 1; k < CUE_COUNT; k++)
            cues[k] = random_normal(&random) + cues[k - 1] / 2;
        samples[i].target = scores_apply(TRUTH, cues, cue_count);
    }
    return samples;
}

Test(calibration, recovers_the_weights_behind_the_targets) {
    for (int count = CUE_BOX_COUNT; count <= CUE_COUNT; count += CUE_COUNT - CUE_BOX_COUNT) {
        struct calibration_sample *samples = draw_samples(count);
        float weights[CUE_COUNT] = {[CUE_CLASS] = 1};
        calibration_fit(samples, SAMPLES, count, weights);
        for (int k = 0; k < CUE_COUNT; k++)
            cr_expect_float_eq(weights[k], k < count ? TRUTH[k] : 0, 0.01, "%d: %g", k, weights[k]);
        free(samples);
    }
}

Test(calibration, keeps_the_given_weights_without_samples) {
    float weights[CUE_COUNT] = {[CUE_CLASS] = 1};
    calibration_fit(NULL, 0, CUE_COUNT, weights);
    for (int k = 0; k < CUE_COUNT; k++)
        cr_expect_float_eq(weights[k], k == CUE_CLASS, 1e-6);
}

// Plain logistic regression has no answer here: its weights grow without end.
Test(calibration, settles_on_samples_that_one_cue_separates) {
    struct calibration_sample *samples = draw_samples(CUE_COUNT);
    for (int i = 0; i < SAMPLES; i++) {
        float *cues = samples[i].cues;
        samples[i].target = (float)(cues[CUE_QUALITY] > 0);
        cues[CUE_QUALITY] += copysignf(0.5f, cues[CUE_QUALITY]);
        cues[CUE_RIVAL] = cues[CUE_DUPLICATE];
    }
    float weights[CUE_COUNT] = {[CUE_CLASS] = 1}, worst = 0;
    calibration_fit(samples, SAMPLES, CUE_COUNT, weights);
    for (int k = 0; k < CUE_COUNT; k++)
        cr_expect_lt(fabsf(weights[k]), 20);
    for (int i = 0; i < SAMPLES; i++)
        worst = fmaxf(worst,
                      fabsf(scores_apply(weights, samples[i].cues, CUE_COUNT) - samples[i].target));
    cr_expect_lt(worst, 0.1);
    free(samples);
}
