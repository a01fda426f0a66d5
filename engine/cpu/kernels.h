// The inner loops that oneDNN does not cover, in one table for each instruction set. A kernel
// neither allocates nor starts threads, and touches exactly the elements that it is given.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/graph/graph.h"

enum isa { ISA_C, ISA_AVX2, ISA_AVX512, ISA_AVX512_BF16 };

// One output of a filter: a weighted sum of `count` neighbouring inputs.
struct taps {
    int first, count;
    const float *weights;
};

// One head of attention. The rows of each matrix are `size` long, and packed.
struct attention {
    const float *queries, *keys, *values;
    float *out; // may be `queries`
    int query_count, key_count, size;
    float *scratch;    // attention_scratch_count() floats, and twice that for a gradient
    const float *bias; // query_count x key_count, or NULL
};

enum { ATTENTION_MAX_BLOCK = 32 }; // the most queries that any kernel takes at once

static inline size_t attention_scratch_count(size_t key_count, size_t size) {
    return (key_count + size) * ATTENTION_MAX_BLOCK + (key_count + 1) * (size + 1);
}

// The dot product of each packed row of `a` with each of `b`.
struct product {
    const float *a, *b;
    int a_count, b_count, size;
    float *out; // a row for each of `a`, `out_step` apart
    size_t out_step;
    float *scratch; // product_scratch_count() floats
};

static inline size_t product_scratch_count(size_t b_count, size_t size) {
    return (b_count + size) * ATTENTION_MAX_BLOCK;
}

// One query of deformable attention. What it has for each point goes by head, and can be read up
// to a multiple of SAMPLING_STEP points.
struct sampling {
    const void *values; // for each cell of each level, the channels of all heads
    bool bf16;          // or else they are fp32
    int heads, points, size;
    const int32_t *widths, *heights, *starts; // of each point's level, in cells
    float x, y;                               // the query's centre, in fractions of the map
    const float *offsets, *logits;
    float *out, *scratch;
};

enum { SAMPLING_STEP = 16 };

static inline size_t sampling_scratch_count(size_t rounded_points) {
    return 9 * rounded_points;
}

static inline float sampling_value(const struct sampling *sampling, ptrdiff_t at) {
    if (!sampling->bf16)
        return ((const float *)sampling->values)[at];
    union {
        uint32_t bits;
        float value;
    } wide = {(uint32_t)((const uint16_t *)sampling->values)[at] << 16};
    return wide.value;
}

enum { WORD_ROWS = 6, WORD_PANEL = 16, WINOGRAD_SIDE = 6, WINOGRAD_MAX_LEAVING = 32 };

// `out` may be `a` or `b`. A function of one operand ignores `b`.
typedef void elementwise_kernel(float *out, const float *a, const float *b, size_t count);

struct kernels {
    const char *name;
    void (*widen)(float *out, const uint16_t *bf16, size_t count);
    void (*narrow)(uint16_t *bf16, const float *x, size_t count); // to nearest, ties to even
    // Bytes stand for `step` times their value, which is from `lowest` (0 or -128) to 255 above.
    void (*widen_bytes)(float *out, const uint8_t *bytes, int lowest, float step, size_t count);
    void (*narrow_to_bytes)(uint8_t *bytes, const float *x, int lowest, float step, size_t count);
    void (*scale_bytes)(float *out, const uint8_t *x, const float *gain, const float *bias,
                        size_t count);
    elementwise_kernel *add, *multiply, *maximum, *relu, *sigmoid, *gelu;
    elementwise_kernel *mask_bias;     // of one query; see graph_mask_bias
    elementwise_kernel *relu_gradient; // a where b > 0, else 0
    void (*add_scaled)(float *sum, const float *x, float factor, size_t count);
    void (*add_moments)(float *sums, float *squares, const float *x, size_t count);
    void (*scale)(float *out, const float *x, const float *gain, const float *bias, size_t count);

    // `gain` and `bias` are both given or both NULL.
    void (*layer_norm)(float *out, const float *x, const float *gain, const float *bias,
                       size_t count);
    void (*layer_norm_gradient)(float *out, const float *gradient, const float *x, size_t count);

    // Filters a row of pixels into `count` pixels. The second is its transpose, and adds to `row`.
    void (*gather)(float *out, const float *row, const struct taps *taps, int count, int channels);
    void (*scatter)(float *row, const float *x, const struct taps *taps, int count, int channels);

    // A tile's 36 points, `step` apart, from the bytes at its 36 positions; and back from their
    // sums, each channel's scaled, to 16 packed results. See winograd.c.
    void (*winograd_enter)(int16_t *words, ptrdiff_t step, const uint8_t *const *bytes,
                           int channels);
    void (*winograd_leave)(float *results, const int32_t *sums, ptrdiff_t step, const float *scales,
                           const float *bias, int channels);
    // WORD_PANEL sums for each of a multiple of WORD_ROWS packed rows, `step` apart. The depth is
    // even, and `panel` goes by pair of depths, then by column.
    void (*multiply_words)(int32_t *sums, ptrdiff_t step, const int16_t *rows, int row_count,
                           const int16_t *panel, int depth);
    // The same three in fp32. A tile's positions are packed, and `panel` goes by depth.
    void (*winograd_enter_floats)(float *points, ptrdiff_t step, const float *tile, int channels);
    void (*winograd_leave_floats)(float *results, const float *sums, ptrdiff_t step,
                                  const float *bias, int channels);
    void (*multiply_floats)(float *sums, ptrdiff_t step, const float *rows, int row_count,
                            const float *panel, int depth);

    void (*attend)(const struct attention *attention);
    void (*attend_bf16)(const struct attention *attention); // free to round what it multiplies
    // Writes the gradient by the queries, keys or values to `out`, which is none of them.
    void (*attend_gradient)(const struct attention *attention, const float *gradient,
                            enum attention_input by);
    void (*product)(const struct product *product);
    void (*sample)(const struct sampling *sampling);
};

// The best that this CPU runs. DNNL_MAX_CPU_ISA lowers it, as it does for oneDNN.
enum isa kernels_best_isa(void);
// Whether it adds 8-bit products in 32 bits. Without VNNI, pairs of them are first added in 16.
bool kernels_have_vnni(void);
// `isa` is no higher than the best.
struct kernels kernels_for(enum isa isa);

void kernels_fill_avx2(struct kernels *kernels);
void kernels_fill_avx512(struct kernels *kernels);
void kernels_fill_avx512bf16(struct kernels *kernels);
