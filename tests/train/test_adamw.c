// AdamW against values worked out by hand, with betas of 0.9 and 0.99 and a decay of 0.05.
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "train/adamw.h"

static struct tensors weights;
static struct adamw adamw;
static struct status status;
static float *bias, *kernel; // of one value each, and in this order

static void set_up(void) {
    *(bias = tensors_add(&weights, "bias", 1, (int[]){1})->data) = 1;
    *(kernel = tensors_add(&weights, "kernel", 2, (int[]){1, 1})->data) = 1;
    cr_assert(adamw_init(&adamw, &weights, &status));
}

static void tear_down(void) {
    adamw_fini(&adamw);
    tensors_fini(&weights);
}

TestSuite(adamw, .init = set_up, .fini = tear_down, .timeout = 60);

static bool step(float by_bias, float by_kernel) {
    return adamw_step(&adamw, (float *[]){&by_bias, &by_kernel}, 0.1f, &status);
}

Test(adamw, takes_the_papers_steps_and_decays_only_kernels) {
    // The first step is the rate, whatever the gradient's size.
    cr_assert(step(2, -0.001f));
    cr_expect_float_eq(*bias, 0.9, 1e-5);
    cr_expect_float_eq(*kernel, 0.995 + 0.1, 1e-5);

    // The bias's moments are now 0.18 - 0.1 and 0.0396 + 0.01.
    cr_assert(step(-1, -0.001f));
    cr_expect_float_eq(*bias, 0.9 - 0.1 * (0.08 / 0.19) / sqrt(0.0496 / 0.0199), 1e-5);
    cr_expect_float_eq(*kernel, 1.095 * 0.995 + 0.1, 1e-5);
}

// Equal gradients move a weight by the rate, so the first must have been cut to the second.
Test(adamw, clips_the_whole_gradient_to_a_length_of_30) {
    cr_assert(step(3000, 4000) && step(18, 24));
    cr_expect_float_eq(*bias, 0.8, 1e-5);
}

Test(adamw, leaves_a_weight_without_a_gradient_alone) {
    cr_assert(adamw_step(&adamw, (float *[]){&(float){1}, NULL}, 0.1f, &status));
    cr_expect_eq(*kernel, 1);
}

Test(adamw, refuses_a_gradient_that_is_not_finite) {
    cr_expect_not(step(1, NAN) || step(INFINITY, 1));
    cr_expect(strstr(status.detail, "diverged at step 0"), "%s", status.detail);
    cr_assert(step(2, 2));
    cr_expect_float_eq(*bias, 0.9, 1e-5);
}

Test(adamw, warms_up_and_then_follows_a_cosine) {
    cr_expect_float_eq(adamw_schedule(0, 1000), 1.0 / 30, 1e-6);
    cr_expect_float_eq(adamw_schedule(29, 1000), 0.99793, 1e-5);
    cr_expect_float_eq(adamw_schedule(500, 1000), 0.5, 1e-6);
    cr_expect_float_eq(adamw_schedule(999, 1000), 0, 1e-5);
    cr_expect_eq(adamw_schedule(0, 1), 1);
}
