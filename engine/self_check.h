// Proves a GPU before it serves. A few drawn frames go through the real network on the CPU in fp32,
// and then as one batch on the GPU, and what each found is compared. It knows only jobs, so it
// covers every graph of any family.
#pragma once

#include "engine/engine.h"

enum { SELF_CHECK_FRAMES = 3, SELF_CHECK_TRACKS = 8 };

struct self_check {
    struct image images[SELF_CHECK_FRAMES];
    struct track_query tracks[SELF_CHECK_TRACKS]; // what the first frame leaves for the second
    struct engine_job wanted[SELF_CHECK_FRAMES];  // the third is for unknown objects
    int count;
};

// Runs a zeroed check on an engine that is trusted.
bool self_check_record(struct self_check *check, struct engine *engine, struct status *status);
// Runs it again, and fails with the first kind of output that differs by more than the engine's
// precision explains.
bool self_check_verify(const struct self_check *check, struct engine *engine,
                       struct status *status);
// Runs one frame of the given size, with tracks if there are any, and compares nothing.
bool self_check_rehearse(const struct self_check *check, struct engine *engine, int width,
                         int height, struct status *status);
void self_check_fini(struct self_check *check);
