// Binary masks as COCO run lengths: down each column, left to right, background first.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

struct rle {
    int width, height;
    uint32_t *runs; // they add up to width x height; only the first may be 0
    size_t count, capacity;
};

void rle_fini(struct rle *rle);
int64_t rle_area(const struct rle *rle);

// The pixels set in both masks, which have one size.
int64_t rle_overlap(const struct rle *a, const struct rle *b);

// Writes 0 or 1 to each of width x height bytes, column after column.
void rle_to_columns(const struct rle *rle, uint8_t *columns);
