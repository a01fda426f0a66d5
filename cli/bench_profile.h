// Where a frame's time goes: the engine's steps, grouped by kind and shape.
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "engine/cpu/program.h"

struct profile {
    struct step_observer observer; // to give to an engine
    bool recording;                // change it only between runs
    struct buffer groups;
};

// The profile must then stay where it is.
void profile_init(struct profile *profile);
void profile_fini(struct profile *profile);

// Adds the table to `report`, for `frames` frames of `frame_ms` each, and with it the peak that it
// measures on `threads` threads. Adds nothing if no step was recorded.
bool profile_describe(struct profile *profile, int frames, double frame_ms, int threads,
                      json_t *report, struct status *status);
