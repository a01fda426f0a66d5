// What teaching compares. A look is the mean, over a box, of the base's last two stages, which the
// adapter has whitened: what most pictures have in common then counts for little. Safe on any
// thread.
#pragma once

#include <stdint.h>

#include "base/box.h"
#include "base/status.h"

enum look_level { LOOK_FINE, LOOK_COARSE, LOOK_LEVELS };

enum {
    LOOK_FINE_SIZE = 384, // at stride 16, which shows where an object ends
    LOOK_COARSE_SIZE = 256,
    LOOK_SIZE = LOOK_FINE_SIZE + LOOK_COARSE_SIZE,
    // An object's parts are its whole and the cells of a grid that reaches a little past its box.
    // So a box that holds only a piece of it, or much else, looks wrong.
    LOOK_GRID = 3,
    LOOK_PARTS = 1 + LOOK_GRID * LOOK_GRID,
    STUDY_MAX_OTHERS = 16,
};

static inline int look_start(enum look_level level) {
    return level == LOOK_FINE ? 0 : LOOK_FINE_SIZE;
}

static inline int look_size(enum look_level level) {
    return level == LOOK_FINE ? LOOK_FINE_SIZE : LOOK_COARSE_SIZE;
}

// Only the direction of each level counts, so bytes are enough.
struct look {
    int8_t values[LOOK_SIZE];
};

void look_pack(struct look *look, const float values[LOOK_SIZE]);
// Gives one level, of length 1.
void look_unpack(const struct look *look, enum look_level level, float *values);

// Part 0 is the whole.
struct box look_part(struct box box, int part);

// Channels last. Each value lies on the first pixel of its cell.
struct look_map {
    int width, height, channels;
    const float *values;
};

// A map's running sums, which give the mean over any box in constant time.
struct map_sums {
    int width, height, channels;
    float *sums;
};

// False when out of memory.
bool map_sums_init(struct map_sums *sums, const struct look_map *map);
void map_sums_fini(struct map_sums *sums);
// `box` is in fractions of the map. Returns the number of cells that it covers.
float map_sums_mean(const struct map_sums *sums, struct box box, float *mean);

// Where in a picture an example is, in fractions.
struct sitting {
    struct box object;
    struct box picture; // the rest is padding
};

// What the engine makes of one view of an example. It is stored as it lies in memory.
struct study {
    struct look parts[LOOK_PARTS];
    struct look others[STUDY_MAX_OTHERS]; // around the object, and elsewhere in its picture
    int32_t other_count;
    int32_t boxed;   // 1 if the base has a box for it
    float aspect;    // the log of its width over its height
    int32_t seen_as; // the index of the class that the model takes it for, or ENGINE_UNKNOWN
};

// Fills in all but `boxed` and `seen_as`, from the maps of a square picture. `things` are the boxes
// of objects in it.
void study_make(struct study *study, const struct map_sums sums[LOOK_LEVELS],
                const struct sitting *sitting, const struct box *things, int thing_count);
