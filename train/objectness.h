// OW-VISFormer's pseudo-unknowns, and the spatio-temporal objectness module that chooses them.
#pragma once

#include "train/targets.h"

enum { OBJECTNESS_FRAMES = 2, OBJECTNESS_PSEUDO = 5 };

// One frame of a clip, after the forward pass.
struct objectness_frame {
    const struct targets *targets;
    const float *answers;
    const float *taps; // unknown_outputs.objectness; NULL without the module
    float *by_taps;    // where the gradient by them goes

    struct box pseudo[OBJECTNESS_PSEUDO]; // the result, in pixels
    int pseudo_count;
};

// Follows the first frame's proposals through the clip, and takes up to `wanted` of those that are
// no labelled object as unknown ones: by their objectness, or without the module by their fit. Adds
// to `loss` the contrast between all objects and the remaining proposals.
bool objectness_choose(struct objectness_frame *frames, int frame_count, int wanted, float *loss,
                       struct status *status);
