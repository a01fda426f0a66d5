// The "segmentation" member of COCO's annotations and results. Safe on any thread.
#pragma once

#include <jansson.h>

#include "proto/rle.h"

// Reads a list of polygons, or run lengths (compressed or not), for an image of the given size.
bool coco_mask_read(struct rle *rle, int width, int height, const json_t *segmentation,
                    struct status *status);
