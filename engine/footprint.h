// A mask's outline in the rough, read from its logits without rendering it: enough to tell a
// duplicate or a part of an object from a neighbour. Safe on any thread.
#pragma once

#include "engine/mask.h"

enum { FOOTPRINT_SIDE = 16 };

struct footprint {
    const struct mask *mask;       // borrowed
    struct box window;             // the part of the mask's window that is inside the frame
    uint16_t rows[FOOTPRINT_SIDE]; // a bit for each point of a grid over it that is in the object
    int count;                     // of those bits
};

void footprint_init(struct footprint *footprint, const struct mask *mask);

// As a fraction of the frame.
float footprint_area(const struct footprint *footprint);

float footprint_iou(const struct footprint *a, const struct footprint *b);

// Whether at least `share` of the object `part` lies on the object `whole`.
bool footprint_lies_on(const struct footprint *part, const struct footprint *whole, float share);

// The share of an object that lies on any of `count` masks.
float footprint_share_on(const struct footprint *footprint, const struct mask *masks, int count);
