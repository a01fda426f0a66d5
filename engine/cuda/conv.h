// Convolutions and linear layers, which NVIDIA's libraries compute.
#pragma once

#include "engine/cuda/assets.h"

// What a library is asked for: y = relu(kernel * x + bias + residual), summed in fp32. Maps are
// channels last and have no gaps, and the kernel is [out][row][column][in].
struct conv {
    struct shape from, to; // their batch is that of all runs together
    int size, stride;      // padded by size / 2 all round
    bool relu;
    enum format format;    // of x and the kernel
    enum format to_format; // of y, the bias and the residual
    void *x, *kernel, *y;
    void *bias, *residual; // each may be NULL
};

enum conv_outcome { CONV_QUEUED, CONV_DECLINED, CONV_FAILED };

// A library declines what it has no kernel for on this GPU.
typedef enum conv_outcome conv_library(struct holding *holding, const struct conv *conv,
                                       struct status *status);

// For any window. The two formats are the same, and the residual is not y.
conv_library conv_by_cudnn;
// For a window and a stride of 1. `to_format` is `format`, or else fp32.
conv_library conv_by_cublas;

// What conv_queue needs of launch->scratch, for each run.
size_t conv_scratch_bytes(const struct node *node);

// Queues an OP_CONV. It finds its own weights, and ignores their views in `launch`.
bool conv_queue(struct holding *holding, const struct launch *launch, struct status *status);
