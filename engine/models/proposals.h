// From the answers of the unknown objects' queries to a short list of boxes, and their scores. As
// for known objects (scores.h), one fit ranks the boxes, and a second one adds what the mask tells.
#pragma once

#include "engine/models/scores.h"
#include "engine/models/unknown.h"

// These take the place of the first of enum cue, whose cues of the mask follow.
enum proposal_cue {
    PROPOSAL_ONE,
    PROPOSAL_FIT, // three of the query's answers
    PROPOSAL_FOREGROUND,
    PROPOSAL_UNKNOWN,
    PROPOSAL_SIZE,      // as CUE_SIZE
    PROPOSAL_AGREEMENT, // the mean IoU with the boxes of the neighbouring queries
    PROPOSAL_SIZE_SQUARED,
    PROPOSAL_SNUGNESS, // the IoU of the box with that of its mask
    PROPOSAL_BOX_CUES = PROPOSAL_SNUGNESS,
};

// The adapter's tensors: the two fits, and the query that the heads get with every proposal.
#define PROPOSALS_BOX_TENSOR UNKNOWN_PREFIX "score.box"
#define PROPOSALS_MASK_TENSOR UNKNOWN_PREFIX "score.mask"
#define PROPOSALS_QUERY_TENSOR UNKNOWN_PREFIX "query"

// One level's queries, on an input of some size.
struct grid {
    int stride, width, height;
    int first; // among all levels' queries
};

// With UNKNOWN_LEVELS, `first` is the number of all queries.
struct grid proposals_grid(int image_width, int image_height, int level);

// Where along an axis the query of a column or a row sits, in pixels.
float proposals_place(struct grid grid, int index);

// The box that a query answers with, in pixels. `answers` are all queries'.
struct box proposals_box(const float *answers, struct grid grid, int column, int row);

struct proposal_rules {
    const float *weights; // of the box's cues; the score that they give becomes `probability`
    float least_score;
    int limit;
    const struct box *known; // in fractions of the image
    int known_count;
};

// Lists boxes that are no copies of each other or of the known ones, best first. Returns their
// number, or -1 when out of memory.
int proposals_list(const float *answers, int image_width, int image_height,
                   const struct proposal_rules *rules, struct detection *proposals);

float proposals_snugness(const struct instance *instance);
