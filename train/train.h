// Trains one part of an adapter on a frozen base, and writes it with the other parts as they were.
//
// The result depends on the settings and the type of CPU, and not on where the run was interrupted.
#pragma once

#include <stdatomic.h>

#include "engine/engine.h"
#include "proto/video_set.h"

enum { TRAIN_MAX_BATCH = 32 };

// As --learn lists them.
enum train_part { TRAIN_MASKS, TRAIN_TRACKS, TRAIN_UNKNOWN, TRAIN_LOOKS, TRAIN_CLASSES };

struct train_config {
    enum train_part part;
    struct engine_config engine; // its adapter, if any, is where the heads start from
    const struct coco_set *set;  // one of these two is empty
    const struct video_set *videos;
    const char *out_path; // the checkpoint is this and ".checkpoint"; one found there is resumed
    int64_t steps;
    int batch;                              // examples a step
    int side;                               // of a view, in pixels
    float learning_rate;                    // 0 for what suits the model
    float false_negatives, false_positives; // the chance of each, for each track
    unsigned unknown_parts;                 // of enum unknown_part
    uint64_t seed;
    const atomic_bool *stop; // once set, the run saves a checkpoint and fails
};

bool train_adapter(const struct train_config *config, struct status *status);
