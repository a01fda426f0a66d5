// A frame's instances, carried into the next frame by the flow. Safe on any thread.
#pragma once

#include "engine/engine.h"
#include "sessions/keyframes/flow.h"

// Instances that have tracks, and own their masks. A zeroed struct is empty.
struct cargo {
    struct instance *instances; // by falling score
    int64_t *track_ids;         // by instance
    int count;
    float *logits; // what the masks point into
    size_t bytes;  // of all three
};

void cargo_fini(struct cargo *cargo);

// Each of these overwrites `to`, and leaves it empty on failure.

// Copies the instances whose id is not 0.
bool cargo_keep(struct cargo *to, const struct instance *instances, const int64_t *track_ids,
                int count, struct status *status);

// Moves instances to where they are in `input`. One that the flow finds nowhere is left out.
bool cargo_move(struct cargo *to, const struct cargo *from, const struct flow *flow,
                const struct image *input, struct status *status);
