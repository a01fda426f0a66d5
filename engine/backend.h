// Where graphs run. A graph is written for one frame, or for one group of objects; a back end gets
// many runs of it at once, and does them in its own best way. The CPU puts them side by side on its
// threads, and a GPU stacks them into a batch.
//
// A back end, and all that is made on it, is for one thread at a time.
#pragma once

#include "engine/cpu/program.h"

// A graph made ready for one back end, whose own struct begins with this.
struct routine {
    const struct graph *graph;
};

struct run {
    struct routine *routine;
    // A buffer for each input and output. Those that the graph keeps are on the device.
    void *ports[GRAPH_MAX_PORTS];
    struct status *status; // written only by a failure; runs may share one
};

// Room for the outputs of one frame's routines. Zeroed at first, it grows to fit.
struct rack {
    struct workspace host, device;
};

// Each back end's own struct begins with this.
struct backend {
    char name[320];        // such as "cpu (avx512)"
    const char *precision; // a GPU's; on the CPU it is the graphs' own
    int batch_size;        // the most frames that it gains from at once
    bool stacks;           // a batch of any size is faster than its frames one by one
    bool rehearsing;       // the caller's: a run also prepares every size of batch of its routine
    bool lost;             // the device has failed for good, and so will every run

    void (*destroy)(struct backend *backend);

    // Takes over the graph, also when it fails. A NULL graph counts as a failed allocation. On a
    // CPU, a lone run uses `threads` threads.
    struct routine *(*prepare)(struct backend *backend, struct graph *graph, int threads,
                               struct status *status);
    void (*forget)(struct backend *backend, struct routine *routine);

    // Memory on the device. What it held is lost when it grows.
    bool (*reserve)(struct backend *backend, struct workspace *memory, size_t size,
                    struct status *status);
    void (*release)(struct backend *backend, struct workspace *memory);

    // Returns when all are done. It may change their order.
    void (*run)(struct backend *backend, struct run *runs, int count);

    // Frees the memory in which runs work, which the next one takes anew. NULL where that is kept.
    void (*shrink)(struct backend *backend);
    // Sets batch_size, and frees the memory that went with the old one. NULL where that is fixed.
    void (*resize)(struct backend *backend, int batch_size);
};

// `observer` is borrowed, and NULL for none.
struct backend *backend_create_cpu(int threads, const struct step_observer *observer,
                                   struct status *status);

// Finds room on `rack` for every output of the routines, and points `ports` at it.
bool backend_place_outputs(struct backend *backend, struct routine *const *routines, int count,
                           struct rack *rack, void **ports, struct status *status);
void rack_fini(struct rack *rack, struct backend *backend);
