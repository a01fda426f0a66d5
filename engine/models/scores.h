// From a query's outputs to a score that means the same for every object.
//
// DETR's class probability is far too sure of small objects and of duplicates, and too unsure of
// large objects of an odd kind. So the score is a logistic function of several cues, fitted by
// `visd train`. A first fit, on the cues known before any mask, says which queries deserve one.
#pragma once

#include "engine/models/detr_family.h"

enum cue {
    CUE_ONE,
    CUE_CLASS,  // the logit of the best class's probability
    CUE_OBJECT, // the logit of not being "no object"
    CUE_SIZE,   // the log of the box's side, in hundreds of input pixels
    CUE_CLASS_BY_SIZE,
    CUE_DUPLICATE, // the highest IoU with a surer box of the same class
    CUE_RIVAL,     // the same for any class, sharpened to near copies
    CUE_NESTED,    // how far it lies inside, or around, a surer box of the same class

    CUE_QUALITY,   // the quality head's logit
    CUE_SHARPNESS, // the mean probability inside the mask
    CUE_STABILITY, // how little the mask shrinks from a low threshold to a high one
    CUE_FILL,      // the share of the window that the mask covers
    CUE_COUNT,
    CUE_BOX_COUNT = CUE_QUALITY,
};

// The adapter's tensors that hold the two fits.
#define SCORES_PREFIX "score."
#define SCORES_BOX_TENSOR SCORES_PREFIX "box"
#define SCORES_MASK_TENSOR SCORES_PREFIX "mask"

// Lists the queries that may be objects, surest first, with the cues that need no mask. There is
// room for all `rows` in `detections`. Returns their number.
int scores_detect(const struct model *model, const float *class_logits, const float *boxes,
                  int rows, int image_pixels, struct detection *detections);

// Orders detections, for qsort.
int scores_surer_first(const void *a, const void *b);

float scores_size_cue(struct box box, float image_pixels);
void scores_add_mask_cues(float cues[CUE_COUNT], const float logits[HEADS_MASK_CELLS],
                          float quality);

// The logistic function of the first `count` cues.
float scores_apply(const float *weights, const float *cues, int count);
