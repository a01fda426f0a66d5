// A mask as polygons. Safe on any thread.
//
// Nothing is lost: a pixel is set exactly when its centre (x + 0.5, y + 0.5) is inside an odd
// number of the polygons. Within that rule, staircases become straight lines. Pixels that touch
// only at a corner are separate parts.
#pragma once

#include "proto/rle.h"

// (0, 0) is the frame's top left and (width, height) its bottom right. A point is a corner between
// pixels or, on a slope, the middle of a pixel's side, so both numbers are multiples of 0.5.
struct outline_point {
    float x, y;
};

struct outline_polygon {
    const struct outline_point *points; // the last joins the first
    size_t point_count;                 // at least 3
    bool hole;                          // holes run anticlockwise on the screen, parts clockwise
};

struct outline {
    struct outline_polygon *polygons; // each comes after all that enclose it
    size_t polygon_count;
    struct outline_point *points; // what the polygons point into
};

// Takes time and memory in proportion to the outline's length, whatever the frame's size.
bool outline_trace(struct outline *outline, const struct rle *rle, struct status *status);
void outline_fini(struct outline *outline);
