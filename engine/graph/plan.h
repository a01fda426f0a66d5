// What any back end needs before it can run a graph: which nodes to run, with what fused into
// them, and where in one arena each value lives.
#pragma once

#include "engine/graph/graph.h"

enum { PLAN_ALIGNMENT = 64 };

struct plan {
    struct node **steps; // in order; no inputs or weights, and nothing that no output needs
    int step_count;
    int forward_steps; // how many of them come before the backward pass
    size_t *offsets;   // by node index, for the steps that have no port
    size_t arena_bytes;
};

// Rewrites the graph, which must outlive the plan. A convolution takes over the addition,
// activation or change of type that follows it. Where it can, it gets its residual's own place, and
// adds to it there.
bool plan_init(struct plan *plan, struct graph *graph, struct status *status);
void plan_fini(struct plan *plan);

// Memory that is handed out from its start. With NULL `bytes`, it only counts.
struct space {
    char *bytes;
    size_t used;
};

// Points `ports` at a place for each of the graph's outputs: in `kept` for those that it keeps, and
// in `others` for the rest. The two may be the same.
void plan_place_outputs(const struct graph *graph, struct space *kept, struct space *others,
                        void **ports);
