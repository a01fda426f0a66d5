// Small binary masks for property tests, as plain bytes and as run lengths.
#pragma once

#include "base/random.h"
#include "proto/rle.h"

enum { BITMAP_MAX_SIDE = 40 };

struct bitmap {
    int width, height;
    uint8_t columns[BITMAP_MAX_SIDE * BITMAP_MAX_SIDE]; // 0 or 1, at x * height + y
};

// Empty, full, noise, or discs that cut holes in each other.
void bitmap_randomize(struct bitmap *bitmap, int width, int height, struct random *random);

struct rle bitmap_to_rle(const struct bitmap *bitmap);
