// A graph made ready for the GPU, for any number of runs at once.
//
// The graph describes one run. To stack several, everything that one run has in the arena is
// multiplied by their number, offsets and sizes alike. So each value lies run after run with no
// gaps, which is a batch to cuDNN and cuBLASLt, and one plan serves every size of batch:
//
//     | inbox | outbox | the planned values | kept outputs | scratch |
//
// The inbox has the host's inputs, and for each kept port a table of each run's address. Kernels
// read kept inputs where they lie, so a hundred objects share their frame's features, and no
// address in a captured CUDA graph depends on the frame.
#pragma once

#include "engine/cuda/assets.h"
#include "engine/graph/plan.h"

// Batches have 1, 2, 4 ... runs.
enum { ROUTINE_BUCKETS = 9 };

// A port, and its places in the arena of one run.
struct crossing {
    const struct node *node;
    bool kept;
    size_t table, values; // the table is a kept port's, and a kept input has no values here
};

struct cuda_routine {
    struct routine routine;
    struct graph *graph;
    struct plan plan;
    struct holding holding;
    struct crossing ports[GRAPH_MAX_PORTS]; // `node` is NULL where the graph has none
    // In the arena of one run. The inbox begins at 0.
    size_t outbox, planned, scratch, bytes;

    cudaGraphExec_t captures[ROUTINE_BUCKETS];
    unsigned arena_number; // in which they were captured
};

// Takes over the graph, also when it fails. It touches no GPU: weights go there at the first run.
struct cuda_routine *routine_create(struct gpu *gpu, struct graph *graph, struct status *status);
void routine_destroy(struct cuda_routine *routine);

// Queues 1 << bucket runs on the GPU's stream, from the arena's inbox to its outbox.
bool routine_queue(struct cuda_routine *routine, int bucket, struct status *status);
