// Trains an adapter's heads on a frozen base, calibrates its scores, and writes it.
//
// The result depends on the settings and the type of CPU, and not on where the run was interrupted.
#pragma once

#include <stdatomic.h>

#include "engine/engine.h"
#include "proto/coco.h"

enum { TRAIN_MAX_BATCH = 32 };

struct train_config {
    struct engine_config engine; // its adapter, if any, is where the heads start from
    const struct coco_set *set;
    const char *out_path; // the checkpoint is this and ".checkpoint"; one found there is resumed
    int64_t steps;
    int batch; // images a step, each seen in two views
    int side;  // of a view, in pixels
    float learning_rate;
    uint64_t seed;
    const atomic_bool *stop; // once set, the run saves a checkpoint and fails
};

bool train_adapter(const struct train_config *config, struct status *status);
