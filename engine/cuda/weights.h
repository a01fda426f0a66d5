// Weights on the GPU. Each is copied there when it is first asked for, which waits for the GPU, and
// so must not happen while a graph is being captured.
#pragma once

#include "engine/cuda/assets.h"

// The values of an OP_WEIGHT as they are, shared by all runs.
bool weights_view(struct holding *holding, const struct node *weight, enum format format,
                  struct view *view, struct status *status);

// A convolution's kernel times its gain, as [out][row][column][in]. `channels` is at least those of
// its input, and the rest are zeros.
bool weights_kernel(struct holding *holding, const struct node *conv, enum format format,
                    int channels, void **kernel, struct status *status);
