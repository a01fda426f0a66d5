// Reverse-mode differentiation. The backward pass is more nodes in the same graph, so the same
// planner and back end run it.
#pragma once

#include "engine/graph/graph.h"

// An output of the graph, and the port at which the caller puts the loss's gradient by it, in fp32.
struct gradient_seed {
    int output_port, gradient_port;
};

// Appends the backward pass. The gradient by `weights->items[i]` comes out at `first_port + i`, in
// fp32; one that the seeds do not depend on has no port. A failure is left in the graph's status.
void gradient_append(struct graph *graph, const struct gradient_seed *seeds, size_t seed_count,
                     const struct tensors *weights, int first_port);
