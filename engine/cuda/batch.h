// Takes runs across the bus, through the GPU and back.
#pragma once

#include "engine/cuda/routine.h"

// `runs` are all of one routine. On a failure, work may still be queued.
bool batch_run(struct gpu *gpu, const struct run *runs, int count, struct status *status);

// Frees the arena and the trays' memory, which return at the next run.
void batch_release(struct gpu *gpu);
