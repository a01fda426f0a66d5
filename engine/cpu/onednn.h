// Convolutions and linear layers, and their gradients, by oneDNN.
//
// One thread creates and destroys; any number may run at once, each with its own scratch.
#pragma once

#include "engine/cpu/operators.h"

// oneDNN's engine, and the kernels that have been packed into its layouts, which all convolutions
// share whatever their input's size.
struct onednn;
struct onednn_conv;

struct onednn *onednn_create(struct status *status);
void onednn_destroy(struct onednn *onednn);

// Packs the writable kernels again, after an optimiser has changed them.
bool onednn_repack(struct onednn *onednn, struct status *status);

// `node` is an OP_CONV or one of its gradients. It is tuned for OpenMP's current number of threads.
struct onednn_conv *onednn_conv_create(struct onednn *onednn, const struct node *node,
                                       struct status *status);
void onednn_conv_destroy(struct onednn_conv *conv);
size_t onednn_conv_scratch_bytes(const struct onednn_conv *conv);
bool onednn_conv_run(const struct onednn_conv *conv, const struct call *call,
                     struct status *status);
