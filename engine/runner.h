// A frame's way through a model at one input size: encode, decode, and describe the queries that
// are worth it. It is the same on every back end.
#pragma once

#include "engine/backend.h"
#include "engine/models/model.h"

// Track queries are decoded in 0, 8, 16, 32 ... slots, so that a few plans serve any number.
enum { RUNNER_BUCKETS = 9, RUNNER_MAX_TRACKS = 4 << (RUNNER_BUCKETS - 1) };

struct runner {
    struct backend *backend;
    struct model *model;
    int width, height, threads;
    struct routine *encode, *describe;
    struct routine *decode[RUNNER_BUCKETS]; // each planned when it is first needed
    struct routine *encode_unknown[2];      // and so are these: without looks, and with them
    size_t plan_bytes; // about what all of them hold, besides the weights that they share
};

bool runner_init(struct runner *runner, struct backend *backend, struct model *model, int width,
                 int height, int threads, struct status *status);
void runner_fini(struct runner *runner);
// Finds a bad tensor in the graphs that are planned only when they are first needed.
bool runner_check(const struct runner *runner, struct status *status);

// Fills in the results of one job or more, which take a rack each.
void runner_run(struct runner *runner, struct rack *racks, struct engine_job *const *jobs,
                int count);
