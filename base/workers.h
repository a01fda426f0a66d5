// Threads that take tasks from a loop and hand them back to it. The pool that prepares and tracks
// frames, the engine's thread and the store's thread are each one of these.
//
// A free thread takes what is waiting, up to the batch size: one task from each lane in turn, and
// within a lane the lowest rank. It never waits for a batch to fill. Every function here is for the
// loop's thread.
#pragma once

#include <stdint.h>
#include <sys/queue.h>
#include <uv.h>

#include "base/status.h"

TAILQ_HEAD(task_list, task);

// Starts zeroed, serves one struct workers, and must outlive its tasks. Its members are private.
struct task_lane {
    TAILQ_ENTRY(task_lane) link; // while it has tasks
    struct task_list waiting;
    uint64_t rank_reached;
};

// Belongs to the workers from workers_submit until `done` is called.
struct task {
    void (*done)(void *subject); // on the loop's thread
    void *subject;
    struct task_lane *lane; // NULL for the common one
    uint64_t rank;          // tasks of one rank run in the order of their arrival
    TAILQ_ENTRY(task) link;
    bool waiting;
};

enum { WORKERS_MAX_BATCH = 256 };

struct workers_config {
    const char *name; // of the threads, as `top` shows them; at most 15 bytes
    int threads, batch_size;
    void (*run)(void *context, void *const *subjects, int count); // on a worker
    void *context;
};

struct workers;

struct workers *workers_create(uv_loop_t *loop, const struct workers_config *config,
                               struct status *status);

// Runs what is still waiting, and calls each `done`, which must submit nothing. Accepts NULL.
void workers_destroy(struct workers *workers);

void workers_submit(struct workers *workers, struct task *task);

// Submits a task of the same lane and rank in the place of `older`, if no thread has begun that.
// Then `older` is the caller's again, and its `done` is not called.
bool workers_replace(struct workers *workers, struct task *older, struct task *newer);

// Calls a task's `done` on a later turn of the loop, without running it.
void workers_defer(struct workers *workers, struct task *task);

// The highest rank that a thread has taken from a lane.
uint64_t workers_rank_reached(struct workers *workers, struct task_lane *lane);
