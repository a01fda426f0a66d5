// Draws tracked objects on their frame. Safe on any thread.
#pragma once

#include "proto/image.h"
#include "proto/rle.h"

struct overlay_object {
    int64_t track_id;  // from 1; chooses the colour
    const char *label; // UTF-8
    float score;
    const struct rle *mask; // of the image's size
};

// Tints and outlines each mask, and puts a label on it. Earlier objects get the better places for
// their labels.
bool overlay_draw(struct image *image, const struct overlay_object *objects, int count,
                  struct status *status);
