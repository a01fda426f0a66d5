// Attention with bf16 products, which run at twice the rate. Each 32-bit word holds two neighbours
// along the axis that is summed, so the register tile is the one that fp32 uses, half as deep.
#include <immintrin.h>

#define LANES 16
#define TILE_ROWS 8
#define vector_max _mm512_max_ps
#define vector_multiply_add(sum, a, b)                                                             \
    _mm512_dpbf16_ps(sum, (__m512bh)_mm512_set1_ps(a), (__m512bh)(b))

#include "engine/cpu/attention_simd.h"

typedef uint32_t __attribute__((may_alias)) word;

// Rounds the bits of two floats.
static inline uint32_t pair(uint32_t low, uint32_t high) {
    return (low + 0x8000) >> 16 | ((high + 0x8000) & 0xffff0000);
}

// Row i of `out` pairs rows 2i and 2i + 1, or row 2i and zeros at the end.
static inline void pair_rows(word *out, const word *rows, ptrdiff_t count, ptrdiff_t width) {
    for (ptrdiff_t i = 0; i < count; i += 2) {
        const word *low = rows + i * width, *high = i + 1 < count ? low + width : low;
        uint32_t keep = i + 1 < count ? UINT32_MAX : 0;
#pragma omp simd
        for (ptrdiff_t c = 0; c < width; c++)
            out[i / 2 * width + c] = pair(low[c], high[c] & keep);
    }
}

static void pair_columns(word *out, const word *rows, ptrdiff_t count, ptrdiff_t width) {
    for (ptrdiff_t i = 0; i < count; i++, rows += width, out += (width + 1) / 2) {
#pragma omp simd
        for (ptrdiff_t c = 0; c < width / 2; c++)
            out[c] = pair(rows[2 * c], rows[2 * c + 1]);
        if (width % 2)
            out[width / 2] = pair(rows[width - 1], 0);
    }
}

static void attend_bf16(const struct attention *head) {
    const int size = head->size, size_pairs = (size + 1) / 2, key_pairs = (head->key_count + 1) / 2;
    struct lanes *block = (struct lanes *)head->scratch, *scores = block + size;
    float *keys = (float *)(scores + head->key_count);
    float *values = keys + (ptrdiff_t)head->key_count * size_pairs;
    pair_columns((word *)keys, (const word *)head->keys, head->key_count, size);
    pair_rows((word *)values, (const word *)head->values, head->key_count, size);

    for (int first = 0; first < head->query_count; first += BLOCK) {
        load_block(block, head->queries, head, first);
        pair_rows((word *)block, (word *)block, size, BLOCK);
        multiply_block(scores, head->key_count, keys, size_pairs, 1, block, size_pairs);
        struct lanes sums = weigh(scores, head, first);
        pair_rows((word *)scores, (word *)scores, head->key_count, BLOCK);
        multiply_block(block, size, values, 1, size, scores, key_pairs);
        store_results(head, first, block, sums);
    }
}

void kernels_fill_avx512bf16(struct kernels *kernels) {
    kernels->attend_bf16 = attend_bf16;
}
