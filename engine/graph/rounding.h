// The weights of a convolution whose input is stored in 8 bits. Any back end computes
//     result[o] = steps[o] * (the sum of values[o] times the input's integers) + bias[o].
#pragma once

#include "engine/graph/graph.h"

struct rounded_kernel {
    int8_t *values; // laid out as the kernel is, with its gain folded in
    float *steps, *bias;
};

// Rounds each output channel's weights to whole numbers from -limit to limit. The bias makes up for
// what that changes on an average input.
bool rounded_kernel_init(struct rounded_kernel *rounded, const struct node *conv, int limit,
                         struct status *status);
void rounded_kernel_fini(struct rounded_kernel *rounded);
