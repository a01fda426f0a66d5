// A course trains one part of an adapter. It makes the gradient of each step; train.c owns the loop
// around that: the optimiser, checkpoints, the log and the file.
//
// Every random choice stems from the seed and from a step's or an example's number, and gradients
// are added in a fixed order, so the result does not depend on threads or interruptions.
#pragma once

#include "engine/cpu/program.h"
#include "engine/models/model.h"
#include "train/train.h"

// What a course works with. It outlives the course's state.
struct classroom {
    const struct train_config *config;
    struct model model; // its adapter's tensors are writable
    struct cpu *cpu;
    bool *held_back;       // by still image; these are never trained on
    struct random weights; // for new ones
    uint64_t example_seed;
};

struct course {
    bool from_scratch; // without --adapter it starts from nothing, and not from the one built in
    bool takes_videos;
    size_t state_bytes; // zeroed at first

    // A course that needs no gradients has only some of these, and no `step`.

    // Creates the weights that the adapter lacks.
    bool (*begin)(void *state, struct classroom *classroom, struct status *status);
    // Returns a gradient for each of the adapter's tensors, as adamw_step takes them, or NULL.
    float *const *(*step)(void *state, int64_t step, struct random *random, struct status *status);
    // Says how the steps since the last report went.
    void (*report)(void *state, char *text, size_t size);
    // Accepts a state that failed to begin, or never did.
    void (*end)(void *state);
    // NULL, or a last change to the adapter, given an engine that runs it as it is now.
    bool (*calibrate)(struct classroom *classroom, struct engine *engine, struct status *status);
};

extern const struct course mask_course, track_course, unknown_course, looks_course, classes_course;

// For a course without steps, and so without checkpoints: fails once the run is told to stop.
bool course_goes_on(const struct classroom *classroom, struct status *status);

// Does `work` for each index below `count`, one to a thread, until one fails.
bool course_side_by_side(int64_t count,
                         bool (*work)(void *context, int64_t index, struct status *status),
                         void *context, struct status *status);

// Adds each of `more` to its one of `sums`, which may be NULL. Both go by the tensors of `weights`.
void course_add_gradients(const struct tensors *weights, void *const *sums, void *const *more);

// Examples are costly, since the base must see them. A shelf holds the latest ones, so that each is
// used several times, and makes new ones in bursts on all threads.
struct shelf {
    bool (*make)(void *context, int64_t number, void *example, struct status *status);
    void *context;
    size_t example_bytes; // zeroed at first; `make` then finds an earlier example in its place
    int uses;             // of each, on average
    int most;             // that may be kept
    bool lingers;         // it keeps half of a run's examples at a time, and not an eighth

    char *examples; // `room` of them
    int kept, room, batch;
    int64_t oldest, made;
};

// The fields of the first group are set.
bool shelf_init(struct shelf *shelf, const struct train_config *config, struct status *status);
void shelf_fini(struct shelf *shelf, void (*example_fini)(void *example));

// Makes what a step needs. Steps only rise.
bool shelf_advance(struct shelf *shelf, int64_t step, struct status *status);
const void *shelf_draw(const struct shelf *shelf, struct random *random);
