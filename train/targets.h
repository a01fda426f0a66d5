// What each query for unknown objects should answer on one frame, and the loss of what it did.
#pragma once

#include "engine/models/proposals.h"
#include "train/scenes.h"

// A frame's labels, by query.
struct targets {
    int side; // of the frame
    int object_count;
    struct box boxes[CLIP_MAX_OBJECTS]; // in pixels; empty for one that is hidden or unseen
    float total_weight;
    struct target {
        uint8_t under;    // the labelled object that the query sits on, from 1; or 0
        float weight;     // 0 unless that object is of its level's size
        float box_weight; // more for a query near the middle
    } * queries;
};

// Overwrites targets that are zeroed, or were made before.
bool targets_make(struct targets *targets, const struct scenes *scenes, const struct clip *clip,
                  int frame, struct status *status);
void targets_fini(struct targets *targets);

// The share of a box, in pixels, that labelled objects cover.
float targets_cover(const struct targets *targets, struct box box);

struct target_scores {
    float iou, weight; // the first is summed with the second
    float fit_loss, branch_loss;
};

// Writes the gradient by every answer, and adds to `scores`. `pseudo` are boxes in pixels that are
// learnt as unknown objects, and `parts` say which branches learn.
void targets_grade(const struct targets *targets, const struct box *pseudo, int pseudo_count,
                   unsigned parts, const float *answers, float *gradient,
                   struct target_scores *scores);
