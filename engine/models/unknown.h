// The network that proposes objects of no known class, after OW-VISFormer (Thawakar et al., 2023).
//
// DETR's queries have learnt to ignore whatever COCO leaves unlabelled. So unknown objects get
// queries of their own: one in each cell of four grids, which answers with a box and with how well
// it expects that box to fit an object.
#pragma once

#include "engine/models/layers.h"

#define UNKNOWN_PREFIX "unknown."

// The paper's parts, each of which may be left out.
enum unknown_part {
    UNKNOWN_SCRATCH = 1,         // shallow features, learnt from the pixels
    UNKNOWN_FUSION = 2,          // the encoder's earlier layers, added to its last
    UNKNOWN_OBJECTNESS = 4,      // the spatio-temporal objectness module, which serves training
    UNKNOWN_PSEUDO = 8,          // unlabelled boxes, learnt as objects
    UNKNOWN_CLASS_FREE = 16,     // a branch for object or background
    UNKNOWN_CLASS_SPECIFIC = 32, // a branch for known class, unknown class or neither
};

enum {
    UNKNOWN_LEVELS = 4,
    UNKNOWN_FINEST_STRIDE = 8, // each level's is twice the last's
    UNKNOWN_OBJECTNESS_LEVEL = 1,
    UNKNOWN_OBJECTNESS_TAPS = 3, // for the frame before, the frame itself, and the frame after
    UNKNOWN_MAX_LAYERS = 5,      // of the encoder's, before its last
};

// What a query answers. A branch that was never trained answers 0.
enum unknown_answer {
    ANSWER_LEFT, // the logs of its distances to the box's edges
    ANSWER_TOP,
    ANSWER_RIGHT,
    ANSWER_BOTTOM,
    ANSWER_FIT,        // the logit of the box's expected IoU
    ANSWER_FOREGROUND, // the class-free branch's logit
    ANSWER_KNOWN,      // the class-specific branch's two
    ANSWER_UNKNOWN,
    ANSWER_COUNT,
};

// What the network reads of the base.
enum unknown_input {
    UNKNOWN_PIXELS,
    UNKNOWN_STRIDE_8,
    UNKNOWN_STRIDE_16,
    UNKNOWN_MEMORY,
    UNKNOWN_LAYERS, // the first of UNKNOWN_MAX_LAYERS; those that the base lacks are NULL
    UNKNOWN_INPUT_COUNT = UNKNOWN_LAYERS + UNKNOWN_MAX_LAYERS,
};

// In fp32.
struct unknown_outputs {
    struct node *answers; // [1, 1, queries, ANSWER_COUNT]: the finest level first, by rows
    // This frame's share of its own objectness and its neighbours', a channel for each tap; or
    // NULL. Summed over a clip, that is one 3x3x3 convolution.
    struct node *objectness;
};

// Which of the parts that change the answers' network an adapter holds.
unsigned unknown_parts_in(const struct tensors *adapter);

struct unknown_outputs unknown_build(const struct scope *adapter, unsigned parts,
                                     struct node *const inputs[UNKNOWN_INPUT_COUNT]);
