// Where a box is heading: a constant-velocity Kalman filter on each of its centre's coordinates
// and on each of its sides. Lengths are fractions of the frame and times are capture time, so it
// holds at any frame size and rate. Safe on any thread.
#pragma once

#include "base/box.h"

struct motion_axis {
    float value, velocity; // per second
    float value_variance, covariance, velocity_variance;
};

struct motion {
    struct motion_axis axes[4]; // x, y, width, height; as of the last sighting
};

void motion_init(struct motion *motion, struct box box);

// The box expected this long after the last sighting.
struct box motion_predict(const struct motion *motion, double elapsed_ms);

// Takes in a sighting, made this long after the last.
void motion_update(struct motion *motion, double elapsed_ms, struct box box, float score);

// Moves the course, as when the camera turns.
void motion_shift(struct motion *motion, float across, float down);

// Between centres, in the boxes' mean width and height.
float motion_distance(struct box a, struct box b);
