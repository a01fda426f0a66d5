// Optical flow: where each patch of a picture was in the picture before. It works on small grey
// copies of the network's input. Safe on any thread.
#pragma once

#include "proto/image.h"

enum {
    FLOW_SHRINK = 2, // pixels of the input along a sketch's pixel
    FLOW_STEP = 4,   // pixels of a sketch from one patch to the next
    FLOW_NOISE = 2,  // grey levels by which a camera's pictures of one scene differ
};

// A small grey picture.
struct sketch {
    int width, height;
    uint8_t *pixels; // by rows
};

// The input's sides are multiples of ENGINE_SIDE_STEP.
bool sketch_init(struct sketch *sketch, const struct image *input, struct status *status);
void sketch_fini(struct sketch *sketch);

struct flow_patch {
    float x, y;     // from the patch to where it was, in steps
    float error;    // how unlike the two are: a root mean square, in grey levels
    float contrast; // the same between the patch and itself, one pixel off
};

// Patch (x, y) has its centre at (x + 0.5) / columns of the way across the frame.
struct flow {
    int columns, rows;
    struct flow_patch *patches; // by rows; NULL if the flow was not measured
};

// The sketches are of one size. `flow` is overwritten.
bool flow_measure(struct flow *flow, const struct sketch *before, const struct sketch *now,
                  struct status *status);
void flow_fini(struct flow *flow);

// About the most memory that a sketch of such an input and its flow take.
size_t flow_bytes(int input_width, int input_height);
