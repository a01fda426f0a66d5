// The products of matrices of words and of floats, for a file that defines LANES and
// vector_dot_pairs.
#pragma once

#include <string.h>

#include "engine/cpu/attention_simd.h"

// In each lane, a sum or a pair of words.
typedef uint32_t sum_vector __attribute__((vector_size(LANES * 4), aligned(2), may_alias));

static void multiply_words(int32_t *sums, ptrdiff_t step, const int16_t *rows, int row_count,
                           const int16_t *panel, int depth) {
    enum { VECTORS = WORD_PANEL / LANES };
    for (ptrdiff_t top = 0; top < row_count; top += WORD_ROWS) {
        sum_vector tile[WORD_ROWS][VECTORS] = {0};
        const sum_vector *columns = (const sum_vector *)panel;
        for (ptrdiff_t k = 0; k < depth; k += 2, columns += VECTORS) {
#pragma GCC unroll 8
            for (int i = 0; i < WORD_ROWS; i++) {
                uint32_t pair;
                memcpy(&pair, rows + (top + i) * depth + k, sizeof pair);
#pragma GCC unroll 2
                for (int v = 0; v < VECTORS; v++) {
                    tile[i][v] += vector_dot_pairs((sum_vector){0} + pair, columns[v]);
                    __asm__("" : "+x"(tile[i][v])); // or GCC moves the sums between registers
                }
            }
        }
#pragma GCC unroll 8
        for (int i = 0; i < WORD_ROWS; i++)
#pragma GCC unroll 2
            for (int v = 0; v < VECTORS; v++)
                ((sum_vector *)(sums + (top + i) * step))[v] = tile[i][v];
    }
}

static void multiply_floats(float *sums, ptrdiff_t step, const float *rows, int row_count,
                            const float *panel, int depth) {
    enum { VECTORS = WORD_PANEL / LANES };
    const float *next = panel + (ptrdiff_t)depth * WORD_PANEL;
    for (ptrdiff_t top = 0; top < row_count; top += WORD_ROWS, sums += WORD_ROWS * step) {
        vector tile[WORD_ROWS * VECTORS] = {0};
        for (ptrdiff_t k = 0; k < depth; k++) {
            __builtin_prefetch(next + k * WORD_PANEL, 0, 2);
#pragma GCC unroll 16
            for (int i = 0; i < WORD_ROWS * VECTORS; i++)
                tile[i] += rows[(top + i / VECTORS) * depth + k] *
                           ((const vector *)panel)[k * VECTORS + i % VECTORS];
        }
#pragma GCC unroll 16
        for (int i = 0; i < WORD_ROWS * VECTORS; i++)
            ((vector *)(sums + i / VECTORS * step))[i % VECTORS] = tile[i];
    }
}
