// A mask as a network gives it, and how it becomes run lengths at a frame's own size. Safe on any
// thread.
#pragma once

#include "base/box.h"
#include "proto/rle.h"

// A grid of logits laid over a window of the frame. Cell (x, y) has its centre at
// (x + 0.5) / width of the way across the window. Between centres the logit is bilinear; from the
// outer centres to the window's edge it is constant. The object is where it is above 0.
struct mask {
    struct box window; // in fractions of the frame; may reach outside it
    int width, height;
    const float *logits; // height x width, by rows; borrowed
};

// Around the cells that are above 0, in fractions of the frame and within it. It may be empty.
struct box mask_box(const struct mask *mask);

// Renders one mask for a frame of width x height pixels. It may come out empty.
bool mask_render(const struct mask *mask, int width, int height, struct rle *rle,
                 struct status *status);

// Renders `count` masks so that no two share a pixel: a contested one goes to the mask with the
// highest logit there, and to the earlier mask on a tie.
bool mask_render_disjoint(const struct mask *masks, size_t count, int width, int height,
                          struct rle *rles, struct status *status);
