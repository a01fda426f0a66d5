// Finds the boxes in a frame that look like taught classes.
#pragma once

#include "engine/models/family.h"
#include "engine/taught.h"

// The cues of a detection that was found by its look.
enum search_cue {
    SEARCH_ONE,
    SEARCH_FINE, // how like the class its whole is, at each level
    SEARCH_COARSE,
    SEARCH_FINE_GRID, // and the cells of its grid
    SEARCH_COARSE_GRID,
    SEARCH_HEAT,        // the same likeness, of single cells of the map: within the box,
    SEARCH_SPILL,       // around it,
    SEARCH_LAYOUT,      // and within the grid
    SEARCH_FIT,         // the log of how well the box is thought to fit an object of any kind
    SEARCH_SIZE,        // falls from 0 for boxes of a few cells
    SEARCH_SHAPE,       // its aspect's squared distance from the examples', in deviations
    SEARCH_PASSED_OVER, // up to 1 if the base usually has a box for this class
    SEARCH_CUES,
};

struct search {
    const struct look_map *fine;
    const struct map_sums *sums; // by level
    const float *answers;        // of the unknown objects' queries
    int image_width, image_height;
    const struct detection *known; // all of the static queries that may be objects
    int known_count;
    float least_score;
};

// Lists up to TAUGHT_MAX_FOUND, with no copies, and returns their number, or -1 when out of memory.
int search_classes(const struct search *search, const struct sought *sought, int sought_count,
                   struct detection *found);

// The score of what was found, given the logit of its mask's quality.
float search_score(const struct detection *found, float quality);

// Whether the base can be relied on for the box of an example like this one.
bool search_is_boxed(const struct detection *known, int known_count, struct box example);
