// Mask2Former's loss on a mask, which is taken at a few points and not at every pixel: mostly where
// the prediction is least sure, as in PointRend (Kirillov et al., 2020).
#pragma once

#include "base/random.h"

enum { POINTS_MOST = 112 * 112 };

// Values at the centres of a grid's cells, by rows, which cover the frame.
struct raster {
    int width, height;
    const float *values;
};

struct points {
    int count;
    struct point {
        float x, y; // in fractions of the frame
    } items[POINTS_MOST];
    float room[9 * POINTS_MOST];
};

// Draws `count` points: the least sure quarter of three times as many, and the rest anywhere.
void points_draw(struct points *points, int count, struct raster logits, struct random *random);

// loss_mask at the points. The rasters may differ in size; `gradient` is by the logits.
float points_loss(struct points *points, struct raster logits, struct raster truth, float weight,
                  float *gradient);
