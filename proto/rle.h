// Binary masks as COCO run lengths: down each column, left to right, background first. A pixel's
// offset is x * height + y. Safe on any thread.
//
// A function that makes a mask overwrites `rle` without freeing it, and leaves it zeroed on
// failure.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/box.h"
#include "base/buffer.h"
#include "base/status.h"

struct rle {
    int width, height;
    uint32_t *runs; // they add up to width x height; only the first may be 0
    size_t count, capacity;
};

// Makes a mask with no pixel set. The sides are at least 1 and their product fits 32 bits.
bool rle_init(struct rle *rle, int width, int height, struct status *status);
void rle_fini(struct rle *rle);

// Sets the pixels at offsets start .. end - 1. No earlier call may have had a later `start`; spans
// may touch, overlap or be empty. The mask is whole after every call, failed or not.
bool rle_add_span(struct rle *rle, uint32_t start, uint32_t end, struct status *status);

// From COCO's uncompressed counts, which may hold zeros anywhere but must cover the frame exactly.
bool rle_from_runs(struct rle *rle, int width, int height, const uint32_t *runs, size_t count,
                   struct status *status);

// From COCO's compressed string, which need not end in a NUL and is checked likewise.
bool rle_from_string(struct rle *rle, int width, int height, const char *text, size_t length,
                     struct status *status);

// From width x height bytes, column after column, of which all but 0 are set.
bool rle_from_columns(struct rle *rle, int width, int height, const uint8_t *columns,
                      struct status *status);

bool rle_copy(struct rle *rle, const struct rle *original, struct status *status);

// Takes the nearest pixel. Neither side may grow.
bool rle_shrink(struct rle *rle, const struct rle *original, int width, int height,
                struct status *status);

// The pixels set in either of two masks of one size. `rle` is neither of them.
bool rle_union(struct rle *rle, const struct rle *a, const struct rle *b, struct status *status);

// The pixels set in `a` and not in `b`, likewise.
bool rle_subtract(struct rle *rle, const struct rle *a, const struct rle *b, struct status *status);

// Appends COCO's compressed string: ASCII from '0' to 'o', so JSON must escape its backslashes.
void rle_to_string(const struct rle *rle, struct buffer *text);

// Writes 0 or 1 to each of width x height bytes, column after column.
void rle_to_columns(const struct rle *rle, uint8_t *columns);

int64_t rle_area(const struct rle *rle);

// The tight box, in whole pixels, by its outer edges; all 0 for an empty mask.
struct box rle_box(const struct rle *rle);

// The pixels set in both masks, which have one size.
int64_t rle_overlap(const struct rle *a, const struct rle *b);

// Walks a mask's set pixels in upright strips, by column and then downward:
//     for (struct rle_strip strip = {0}; rle_next_strip(rle, &strip);)
struct rle_strip {
    int x, top, bottom; // rows top .. bottom - 1 of column x
    size_t next_run;    // private, as is the rest
    uint32_t offset, run_end;
};

bool rle_next_strip(const struct rle *rle, struct rle_strip *strip);
