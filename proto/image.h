// Pictures in memory, and how to get them from the bytes that clients send. Safe on any thread.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

// Upright, 8-bit RGB, rows packed with no padding.
struct image {
    int width, height;
    uint8_t *pixels; // height x width x 3
};

bool image_init(struct image *image, int width, int height, struct status *status);
void image_fini(struct image *image);

// Stretches `source` over the whole of `target`, which is already allocated. The filter is a
// triangle that widens when shrinking, on pixel centres, as in Pillow's BILINEAR.
bool image_resize(const struct image *source, struct image *target, struct status *status);

// Decodes a JPEG, PNG or WebP file's bytes, at full size.
bool image_decode(const uint8_t *bytes, size_t size, int64_t max_pixels, struct image *image,
                  struct status *status);
