// One frame's way through a model at one input size: encode, decode, and describe the queries that
// are worth it. Running leaves a runner as it is; all that changes is in the lanes.
#pragma once

#include "engine/cpu/program.h"
#include "engine/models/model.h"

// Track queries are decoded in 0, 8, 16, 32 ... slots, so that a few plans serve any number.
enum { RUNNER_BUCKETS = 9, RUNNER_MAX_TRACKS = 4 << (RUNNER_BUCKETS - 1) };

struct runner {
    struct cpu *cpu;
    struct model *model;
    int width, height, threads;
    struct program *encode, *describe;
    // Each of these is planned when it is first needed.
    struct program *decode[RUNNER_BUCKETS], *encode_unknown;
};

// What one thread needs to run runners. Zeroed at first; it grows to fit.
struct lane {
    struct workspace workspace;
    // The frame that it last took through the base.
    struct workspace passed; // what `ports` point into
    void *ports[PORT_COUNT];
    struct detection *chosen;
    int chosen_count;
};

bool runner_init(struct runner *runner, struct cpu *cpu, struct model *model, int width, int height,
                 int threads, struct status *status);
void runner_fini(struct runner *runner);

// Fills in the jobs' results. `lanes` has one for each of the runner's threads, and `count` is at
// most that. Several frames go through the base side by side, and a lone one on all threads.
void runner_run(struct runner *runner, struct lane *lanes, struct engine_job *const *jobs,
                int count);

void lane_fini(struct lane *lane);
