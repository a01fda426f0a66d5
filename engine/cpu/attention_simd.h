// Attention, for a file that defines LANES (floats in a register), TILE_ROWS, and vector_max.
//
// The lanes hold different queries. Softmax then needs no sums across lanes, keys and values are
// read as they lie, and both matrix products are the same register tile.
#pragma once

#include <math.h>
#include <string.h>

#include "base/macros.h"
#include "engine/cpu/kernels.h"

typedef float vector __attribute__((vector_size(LANES * 4), aligned(4), may_alias));
typedef int32_t int_vector __attribute__((vector_size(LANES * 4)));

enum { TILE_VECTORS = 2, BLOCK = TILE_VECTORS * LANES };

// One value for each query of a block.
struct lanes {
    vector parts[TILE_VECTORS];
};

#ifndef vector_multiply_add
#define vector_multiply_add(sum, a, b) ((sum) + (a) * (b))
#endif

#if LANES == 8
#define EVEN_LANES(a, b) __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14)
#define ODD_LANES(a, b) __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15)
#else
#define EVEN_LANES(a, b)                                                                           \
    __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30)
#define ODD_LANES(a, b)                                                                            \
    __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31)
#endif

// Each round rotates the bits of an element's row and column by one.
static inline __attribute__((always_inline)) void transpose(vector tile[LANES]) {
#pragma GCC unroll 4
    for (int round = 1; round < LANES; round *= 2) {
        vector next[LANES];
#pragma GCC unroll 8
        for (ptrdiff_t i = 0; i < LANES / 2; i++) {
            next[i] = EVEN_LANES(tile[2 * i], tile[2 * i + 1]);
            next[LANES / 2 + i] = ODD_LANES(tile[2 * i], tile[2 * i + 1]);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            tile[i] = next[i];
    }
}

// Puts packed rows of `length` into the lanes; past `count`, the last stands in. With a `factor`
// other than 0, it adds that much of them instead.
static inline void load_rows(struct lanes *block, const float *rows, ptrdiff_t count,
                             ptrdiff_t length, float factor) {
    ptrdiff_t c = 0;
    for (; c + LANES <= length; c += LANES) {
        for (ptrdiff_t part = 0; part < TILE_VECTORS; part++) {
            vector tile[LANES];
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                tile[i] = *(const vector *)(rows + MIN(part * LANES + i, count - 1) * length + c);
            transpose(tile);
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++) {
                vector *column = &block[c + i].parts[part];
                if (factor != 0)
                    *column += factor * tile[i];
                else
                    *column = tile[i];
            }
        }
    }
    for (; c < length; c++) {
        float *column = (float *)&block[c];
        for (int i = 0; i < BLOCK; i++) {
            float value = rows[MIN(i, count - 1) * length + c];
            column[i] = factor != 0 ? column[i] + factor * value : value;
        }
    }
}

// The other way, for the first `count` lanes, to rows that are `step` apart.
static inline void store_rows(float *rows, ptrdiff_t step, ptrdiff_t count, ptrdiff_t length,
                              const struct lanes *block) {
    ptrdiff_t c = 0;
    for (; c + LANES <= length; c += LANES) {
        for (ptrdiff_t part = 0; part < TILE_VECTORS; part++) {
            vector tile[LANES];
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                tile[i] = block[c + i].parts[part];
            transpose(tile);
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                if (part * LANES + i < count)
                    *(vector *)(rows + (part * LANES + i) * step + c) = tile[i];
        }
    }
    for (; c < length; c++)
        for (int i = 0; i < MIN(count, BLOCK); i++)
            rows[i * step + c] = ((const float *)&block[c])[i];
}

// 2^x for x <= 0, to a relative error of 3e-7.
static inline vector power_of_two(vector x) {
    const float rounder = 0x1.8p23f; // adding it leaves the nearest integer in the low bits
    x = vector_max(x, (vector){0} - 100.0f);
    vector shifted = x + rounder, t = (x - (shifted - rounder)) * (float)M_LN2;
    vector series = t * (1.0f / 720) + 1.0f / 120;
    series = (((series * t + 1.0f / 24) * t + 1.0f / 6) * t + 0.5f) * t + 1.0f;
    return (vector)((int_vector)(series * t + 1.0f) + ((int_vector)shifted << 23));
}

// out[i] = the sum over k of a[i * row_step + k * depth_step] * b[k].
static inline void multiply_block(struct lanes *out, int rows, const float *a, ptrdiff_t row_step,
                                  ptrdiff_t depth_step, const struct lanes *b, int depth) {
    for (int top = 0; top < rows; top += TILE_ROWS) {
        const float *a_rows[TILE_ROWS]; // past the end, the last row again
        vector sums[TILE_ROWS][TILE_VECTORS];
#pragma GCC unroll 8
        for (int i = 0; i < TILE_ROWS; i++) {
            a_rows[i] = a + MIN(top + i, rows - 1) * row_step;
            sums[i][0] = sums[i][1] = (vector){0};
        }
        for (int k = 0; k < depth; k++) {
#pragma GCC unroll 8
            for (int i = 0; i < TILE_ROWS; i++) {
                float factor = a_rows[i][k * depth_step];
                sums[i][0] = vector_multiply_add(sums[i][0], factor, b[k].parts[0]);
                sums[i][1] = vector_multiply_add(sums[i][1], factor, b[k].parts[1]);
            }
        }
#pragma GCC unroll 8
        for (int i = 0; i < TILE_ROWS; i++)
            out[MIN(top + i, rows - 1)] = (struct lanes){{sums[i][0], sums[i][1]}};
    }
}

// Turns a block's dot products into weights that are not yet normalised, and returns their sums.
static inline struct lanes weigh(struct lanes *scores, const struct attention *head, int first) {
    if (head->bias)
        load_rows(scores, head->bias + (ptrdiff_t)first * head->key_count,
                  head->query_count - first, head->key_count, sqrtf((float)head->size));
    const float scale = (float)M_LOG2E / sqrtf((float)head->size);
    const int count = head->key_count;
    struct lanes highest = scores[0], sums = {0};
    for (int k = 1; k < count; k++)
        for (int part = 0; part < TILE_VECTORS; part++)
            highest.parts[part] = vector_max(highest.parts[part], scores[k].parts[part]);
    for (int k = 0; k < count; k++) {
        for (int part = 0; part < TILE_VECTORS; part++) {
            scores[k].parts[part] =
                power_of_two((scores[k].parts[part] - highest.parts[part]) * scale);
            sums.parts[part] += scores[k].parts[part];
        }
    }
    return sums;
}

// `block` gets a row for each channel. Past the end, the last of `rows` stands in.
static inline void load_block(struct lanes *block, const float *rows, const struct attention *head,
                              int first) {
    load_rows(block, rows + (ptrdiff_t)first * head->size, head->query_count - first, head->size,
              0);
}

static inline void store_results(const struct attention *head, int first, struct lanes *block,
                                 struct lanes sums) {
    for (int part = 0; part < TILE_VECTORS; part++) {
        vector share = 1 / sums.parts[part];
        for (int c = 0; c < head->size; c++)
            block[c].parts[part] *= share;
    }
    store_rows(head->out + (ptrdiff_t)first * head->size, head->size, head->query_count - first,
               head->size, block);
}

static inline void product(const struct product *rows) {
    struct lanes *block = (struct lanes *)rows->scratch, *dots = block + rows->size;
    for (ptrdiff_t first = 0; first < rows->a_count; first += BLOCK) {
        load_rows(block, rows->a + first * rows->size, rows->a_count - first, rows->size, 0);
        multiply_block(dots, rows->b_count, rows->b, rows->size, 1, block, rows->size);
        store_rows(rows->out + first * rows->out_step, (ptrdiff_t)rows->out_step,
                   rows->a_count - first, rows->b_count, dots);
    }
}

static inline void attend(const struct attention *head) {
    struct lanes *block = (struct lanes *)head->scratch, *scores = block + head->size;
    for (int first = 0; first < head->query_count; first += BLOCK) {
        load_block(block, head->queries, head, first);
        multiply_block(scores, head->key_count, head->keys, head->size, 1, block, head->size);
        struct lanes sums = weigh(scores, head, first);
        multiply_block(block, head->size, head->values, 1, head->size, scores, head->key_count);
        store_results(head, first, block, sums);
    }
}

// Turns the gradients by a block's weights into those by its dot products, but for the division by
// the weights' sums.
static inline void unweigh(struct lanes *slopes, const struct lanes *weights, struct lanes sums,
                           const struct attention *head) {
    const float scale = 1 / sqrtf((float)head->size);
    for (int part = 0; part < TILE_VECTORS; part++) {
        vector mean = {0};
        for (int k = 0; k < head->key_count; k++)
            mean += weights[k].parts[part] * slopes[k].parts[part];
        mean /= sums.parts[part];
        for (int k = 0; k < head->key_count; k++)
            slopes[k].parts[part] = weights[k].parts[part] * (slopes[k].parts[part] - mean) * scale;
    }
}

// Adds the block's `rows` to each key's row of the result, by that key's shares of the sums.
static inline void add_to_keys(const struct attention *head, int first, const struct lanes *shares,
                               struct lanes sums, const float *rows) {
    const ptrdiff_t size = head->size;
    for (int k = 0; k < head->key_count; k++) {
        struct lanes factors = {
            {shares[k].parts[0] / sums.parts[0], shares[k].parts[1] / sums.parts[1]}};
        float *out = head->out + k * size;
        for (int i = 0; i < MIN(BLOCK, head->query_count - first); i++) {
            float factor = factors.parts[i / LANES][i % LANES];
#pragma omp simd
            for (ptrdiff_t c = 0; c < size; c++)
                out[c] += factor * rows[(first + i) * size + c];
        }
    }
}

static inline void attend_gradient(const struct attention *head, const float *gradient,
                                   enum attention_input by) {
    const int size = head->size, count = head->key_count;
    struct lanes *block = (struct lanes *)head->scratch, *weights = block + size;
    struct lanes *slopes = weights + count;
    if (by != ATTENTION_QUERIES)
        memset(head->out, 0, sizeof(float) * size * count);
    for (int first = 0; first < head->query_count; first += BLOCK) {
        load_block(block, head->queries, head, first);
        multiply_block(weights, count, head->keys, size, 1, block, size);
        struct lanes sums = weigh(weights, head, first);
        if (by == ATTENTION_VALUES) {
            add_to_keys(head, first, weights, sums, gradient);
            continue;
        }
        load_block(block, gradient, head, first);
        multiply_block(slopes, count, head->values, size, 1, block, size);
        unweigh(slopes, weights, sums, head);
        if (by == ATTENTION_KEYS) {
            add_to_keys(head, first, slopes, sums, head->queries);
        } else {
            multiply_block(block, size, head->keys, 1, size, slopes, count);
            store_results(head, first, block, sums);
        }
    }
}
