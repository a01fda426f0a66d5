// One frame's way through a model at one input size: encode, decode, and describe the queries that
// are worth it. A runner is read-only; all that changes is in the lanes.
#pragma once

#include "engine/cpu/program.h"
#include "engine/models/scores.h"

struct runner {
    const struct model *model;
    int width, height, threads;
    struct program *encode, *decode, *describe;
    const float *box_weights, *mask_weights; // of the score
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
void runner_run(const struct runner *runner, struct lane *lanes, struct engine_job *const *jobs,
                int count);

void lane_fini(struct lane *lane);
