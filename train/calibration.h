// Fits the weights that turn an instance's cues into its score, on images that the heads were not
// trained on, run through the engine just as clients' images are.
#pragma once

#include "engine/models/scores.h"
#include "proto/coco.h"

struct calibration_sample {
    float cues[CUE_COUNT];
    float target; // from 0 to 1
};

// Gives the adapter score weights under which the score is the base's own class probability.
bool calibration_reset(struct tensors *adapter, struct status *status);

// The target of a mask with this IoU.
float calibration_credit(float iou);

// Logistic regression on the first `cue_count` cues. It is held near the weights that it is given,
// so few samples change them little.
void calibration_fit(const struct calibration_sample *samples, size_t count, int cue_count,
                     float *weights);

// Replaces the score weights in `adapter`. The engine runs the same heads, with the weights reset.
bool calibration_run(struct engine *engine, const struct coco_set *set, const bool *held_back,
                     struct tensors *adapter, struct status *status);
