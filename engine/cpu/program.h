// A graph made ready for the CPU. A program is read-only, and all that changes in a run is in a
// workspace, so threads can run one program side by side.
//
// Inside an OpenMP parallel region a run stays on the calling thread, and gives the same bits as
// on all of the program's threads. A program with a kernel's gradient must have one thread to run
// there, since oneDNN would wait for the others for ever.
#pragma once

#include "engine/graph/graph.h"

// What programs share: the kernels chosen for this CPU, and packed weights. One thread at a time
// creates and destroys programs on it.
struct cpu;
struct program;

// Memory for runs. Zeroed at first, it grows to fit the largest program that uses it.
struct workspace {
    char *bytes;
    size_t size;
};

enum pass { PASS_FORWARD, PASS_BACKWARD };

// Is told how long each step of each run took, on the thread that made the run.
struct step_observer {
    void (*record)(void *context, const struct node *step, double ms);
    void *context;
};

struct cpu *cpu_create(struct status *status);
void cpu_destroy(struct cpu *cpu);
const char *cpu_name(const struct cpu *cpu); // of its instruction set
// `observer` is borrowed, and NULL for none. No program may be running.
void cpu_observe(struct cpu *cpu, const struct step_observer *observer);
bool cpu_has_bf16(void); // natively: emulated, it is far slower than fp32
bool cpu_has_int8(void);
// Takes up new values of the writable weights. No program may be running.
bool cpu_reload_weights(struct cpu *cpu, struct status *status);

// Takes over the graph, also when it fails. A NULL graph counts as a failed allocation.
struct program *program_create(struct cpu *cpu, struct graph *graph, int threads,
                               struct status *status);
void program_destroy(struct program *program);

const struct graph *program_graph(const struct program *program);

// Finds room in `memory` for every output of the programs, and points `ports` at it.
bool program_place_outputs(const struct program *const *programs, size_t count,
                           struct workspace *memory, void **ports, struct status *status);

// `ports` holds a buffer for each input and output. A backward pass needs the workspace and the
// ports as its forward pass left them.
bool program_run(const struct program *program, enum pass pass, struct workspace *workspace,
                 void *const *ports, struct status *status);

// What it held is lost when it grows.
bool workspace_reserve(struct workspace *workspace, size_t size, struct status *status);
void workspace_fini(struct workspace *workspace);
