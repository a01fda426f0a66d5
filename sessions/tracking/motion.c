// Noise is in proportion to the box's own width or height, so near and far objects behave alike.
#include "sessions/tracking/motion.h"

#include <math.h>
#include <stdbool.h>

// Standard deviations, in sides of the box.
static const float SIGHTING_NOISE = 0.05f;    // of one sighting
static const float STEP_NOISE = 0.02f;        // added each frame, even if its clock stood still
static const float FIRST_CENTRE_SPEED = 3.0f; // per second, of an object seen once
static const float FIRST_SIDE_SPEED = 0.3f;
static const float CENTRE_DRIFT = 0.5f; // how much a speed changes in one second
static const float SIDE_DRIFT = 0.3f;

// A half-hidden object must not bend its course. So a sighting with a score of 0 has this many
// times more noise, and a centre is as unsure as this share of what its box's side is off by.
static const float DOUBT_NOISE = 5;
static const float CUT_NOISE = 0.5f;

// An unseen object is not believed to keep its course for ever: it coasts to a halt at the place
// that it would have reached in this many seconds.
static const float CENTRE_COAST_S = 3.0f;
static const float SIDE_COAST_S = 0.3f;

static const float MIN_SIDE = 1e-3f;

enum { AXIS_X, AXIS_Y, AXIS_WIDTH, AXIS_HEIGHT, AXIS_COUNT };

static bool is_centre(int axis) {
    return axis < AXIS_WIDTH;
}

static float square(float value) {
    return value * value;
}

static float value_on(struct box box, int axis) {
    bool across = axis == AXIS_X || axis == AXIS_WIDTH;
    float low = across ? box.left : box.top, high = across ? box.right : box.bottom;
    return is_centre(axis) ? (low + high) / 2 : fmaxf(high - low, MIN_SIDE);
}

static float side_on(struct box box, int axis) {
    return value_on(box, is_centre(axis) ? axis + AXIS_WIDTH : axis);
}

static float coasting_s(int axis, double elapsed_ms) {
    float limit = is_centre(axis) ? CENTRE_COAST_S : SIDE_COAST_S;
    return -limit * expm1f((float)(-elapsed_ms / 1000) / limit);
}

void motion_init(struct motion *motion, struct box box) {
    for (int i = 0; i < AXIS_COUNT; i++) {
        float side = side_on(box, i), speed = is_centre(i) ? FIRST_CENTRE_SPEED : FIRST_SIDE_SPEED;
        motion->axes[i] = (struct motion_axis){.value = value_on(box, i),
                                               .value_variance = square(SIGHTING_NOISE * side),
                                               .velocity_variance = square(speed * side)};
    }
}

struct box motion_predict(const struct motion *motion, double elapsed_ms) {
    float values[AXIS_COUNT];
    for (int i = 0; i < AXIS_COUNT; i++)
        values[i] = motion->axes[i].value + motion->axes[i].velocity * coasting_s(i, elapsed_ms);
    return box_around(values[AXIS_X], values[AXIS_Y], fmaxf(values[AXIS_WIDTH], MIN_SIDE),
                      fmaxf(values[AXIS_HEIGHT], MIN_SIDE));
}

// `drift` is the variance that the velocity gains in a second, as white noise.
static void advance(struct motion_axis *axis, float seconds, float drift) {
    axis->value += axis->velocity * seconds;
    axis->value_variance += seconds * (2 * axis->covariance + seconds * axis->velocity_variance +
                                       drift * square(seconds) / 3);
    axis->covariance += seconds * (axis->velocity_variance + drift * seconds / 2);
    axis->velocity_variance += drift * seconds;
}

static void correct(struct motion_axis *axis, float seen, float noise_variance) {
    float spread = axis->value_variance + noise_variance, surprise = seen - axis->value;
    float value_gain = axis->value_variance / spread, velocity_gain = axis->covariance / spread;
    axis->value += value_gain * surprise;
    axis->velocity += velocity_gain * surprise;
    axis->velocity_variance = fmaxf(axis->velocity_variance - velocity_gain * axis->covariance, 0);
    axis->value_variance = value_gain * noise_variance;
    axis->covariance = velocity_gain * noise_variance;
}

void motion_update(struct motion *motion, double elapsed_ms, struct box box, float score) {
    float noise = SIGHTING_NOISE * (1 + DOUBT_NOISE * (1 - score));
    for (int i = 0; i < AXIS_COUNT; i++) {
        struct motion_axis *axis = &motion->axes[i];
        float side = side_on(box, i), drift = is_centre(i) ? CENTRE_DRIFT : SIDE_DRIFT;
        advance(axis, coasting_s(i, elapsed_ms), square(drift * side));
        axis->value_variance += square(STEP_NOISE * side);
        float cut = is_centre(i) ? CUT_NOISE * (motion->axes[i + AXIS_WIDTH].value - side) : 0;
        correct(axis, value_on(box, i), square(noise * side) + square(cut));
    }
}

void motion_shift(struct motion *motion, float across, float down) {
    motion->axes[AXIS_X].value += across;
    motion->axes[AXIS_Y].value += down;
}

float motion_distance(struct box a, struct box b) {
    float across = (a.left + a.right - b.left - b.right) / (a.right - a.left + b.right - b.left);
    float down = (a.top + a.bottom - b.top - b.bottom) / (a.bottom - a.top + b.bottom - b.top);
    return sqrtf(across * across + down * down);
}
