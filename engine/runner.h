// One frame's way through a model at one input size: encode, decode, and describe the queries that
// are worth it. A runner is read-only, so threads with lanes of their own can share it.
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
    struct workspace passed; // what one step hands to the next
};

bool runner_init(struct runner *runner, struct cpu *cpu, struct model *model, int width, int height,
                 int threads, struct status *status);
void runner_fini(struct runner *runner);

// Fills in the job's result. Outside a parallel region it uses all of the runner's threads, and
// `lanes` has one for each. Inside one it uses only the first lane.
void runner_run(const struct runner *runner, struct lane *lanes, struct engine_job *job);

void lane_fini(struct lane *lane);
