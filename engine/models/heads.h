// The adapter's heads, which turn a query and its box into a mask, a guess at that mask's quality
// and an appearance embedding. They know no classes.
#pragma once

#include "base/box.h"
#include "engine/models/detr.h"

enum {
    HEADS_MAP_COUNT = 6,
    HEADS_MASK_SIDE = 64,
    HEADS_MASK_CELLS = HEADS_MASK_SIDE * HEADS_MASK_SIDE
};

// One item for each window, all in fp32.
struct heads_outputs {
    struct node *logits;    // HEADS_MASK_SIDE squared, over the window
    struct node *quality;   // the logit of the mask's expected IoU
    struct node *embedding; // ENGINE_EMBEDDING_SIZE; not yet of length 1
};

// The part of the frame that the heads see of an object: its box and a margin, so that a mask can
// mend a box that is too small.
struct box heads_window(struct box box);

// Once a frame: narrows the base's features to the few channels that the heads read.
void heads_narrow(const struct scope *adapter, struct node *const features[FEATURE_COUNT],
                  struct node *maps[HEADS_MAP_COUNT]);

// Once an object. `windows` is [n, 1, 1, 4] and `queries` is [n, 1, 1, width].
struct heads_outputs heads_describe(const struct scope *adapter,
                                    struct node *const maps[HEADS_MAP_COUNT], struct node *windows,
                                    struct node *queries);
