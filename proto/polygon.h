// Fills polygons, pixel for pixel as pycocotools does. Safe on any thread.
#pragma once

#include "proto/rle.h"

// `corners` holds x and y in turn, in pixels, for `count` corners. They may lie outside the frame,
// and edges may cross: a pixel is inside by the even-odd rule.
bool polygon_fill(struct rle *rle, int width, int height, const double *corners, size_t count,
                  struct status *status);
