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
    elementwise_kernel *add, *multiply, *maximum, *relu, *sigmoid;
    elementwise_kernel *relu_gradient; // a where b > 0, else 0
    void (*add_scaled)(float *sum, const float *x, float factor, size_t count);

    // `gain` and `bias` are both given or both NULL.
    void (*layer_norm)(float *out, const float *x, const float *gain, const float *bias,
                       size_t count);
    void (*layer_norm_gradient)(float *out, const float *gradient, const float *x, size_t count);

    // Filters a row of pixels into `count` pixels. The second is its transpose, and adds to `row`.
    void (*gather)(float *out, const float *row, const struct taps *taps, int count, int channels);
    void (*scatter)(float *row, const float *x, const struct taps *taps, int count, int channels);

    void (*attend)(const struct attention *attention);
    void (*attend_bf16)(const struct attention *attention); // free to round what it multiplies
    // Writes the gradient by the queries, keys or values to `out`, which is none of them.
    void (*attend_gradient)(const struct attention *attention, const float *gradient,
                            enum attention_input by);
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
