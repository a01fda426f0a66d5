// The kernels that are plain loops. Each instruction set's file includes this one, so that the
// compiler vectorises the same source for each; in kernels.c they are their own C twins.
#pragma once

#include <math.h>
#include <string.h>

#include "engine/cpu/kernels.h"
#include "engine/cpu/winograd_loops.h"

#define SIMD _Pragma("omp simd")

static void widen(float *out, const uint16_t *bf16, size_t count) {
    SIMD for (size_t i = 0; i < count; i++) {
        uint32_t bits = (uint32_t)bf16[i] << 16;
        memcpy(&out[i], &bits, sizeof bits);
    }
}

static void narrow(uint16_t *bf16, const float *x, size_t count) {
    typedef uint32_t __attribute__((may_alias)) float_bits;
    const float_bits *bits = (const float_bits *)x;
    SIMD for (size_t i = 0; i < count; i++) {
        bf16[i] = (uint16_t)((bits[i] + 0x7fff + (bits[i] >> 16 & 1)) >> 16);
    }
}

static void widen_bytes(float *out, const uint8_t *bytes, int lowest, float step, size_t count) {
    SIMD for (size_t i = 0; i < count; i++) {
        out[i] = (float)((uint8_t)(bytes[i] - lowest) + lowest) * step;
    }
}

static inline int32_t bits_of(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

// Adding the rounder leaves the nearest integer in the low bits, where it can be clamped.
static void narrow_to_bytes(uint8_t *bytes, const float *x, int lowest, float step, size_t count) {
    const float rounder = 0x1.8p23f, per_step = 1 / step;
    const int32_t low = bits_of(rounder) + lowest, high = low + UINT8_MAX;
    SIMD for (size_t i = 0; i < count; i++) {
        int32_t bits = bits_of(x[i] * per_step + rounder);
        bits = bits > low ? bits : low;
        bytes[i] = (uint8_t)(bits < high ? bits : high);
    }
}

static void scale_bytes(float *out, const uint8_t *x, const float *gain, const float *bias,
                        size_t count) {
    SIMD for (size_t i = 0; i < count; i++) {
        out[i] = (float)x[i] * gain[i] + bias[i];
    }
}

#define ELEMENTWISE(name, expression)                                                              \
    static void name(float *out, const float *a, const float *b, size_t count) {                   \
        (void)b;                                                                                   \
        SIMD for (size_t i = 0; i < count; i++) {                                                  \
            out[i] = expression;                                                                   \
        }                                                                                          \
    }

static inline float pass_if_positive(float value, float test) {
    return test > 0 ? value : 0;
}

ELEMENTWISE(add, a[i] + b[i])
ELEMENTWISE(multiply, (a[i] * b[i]))
ELEMENTWISE(maximum, a[i] > b[i] ? a[i] : b[i])
ELEMENTWISE(relu, pass_if_positive(a[i], a[i]))
ELEMENTWISE(relu_gradient, pass_if_positive(a[i], b[i]))
ELEMENTWISE(sigmoid, 1 / (1 + expf(-a[i])))
ELEMENTWISE(gelu, a[i] * (1 + erff(a[i] * (float)M_SQRT1_2)) / 2)

static void mask_bias(float *out, const float *logits, const float *unused, size_t count) {
    (void)unused;
    int seen = 0;
#pragma omp simd reduction(| : seen)
    for (size_t i = 0; i < count; i++)
        seen |= logits[i] >= 0;
    const float hidden = seen ? ATTENTION_BLOCKED : 0;
    SIMD for (size_t i = 0; i < count; i++) {
        out[i] = pass_if_positive(hidden, -logits[i]);
    }
}

static void add_moments(float *sums, float *squares, const float *x, size_t count) {
    SIMD for (size_t i = 0; i < count; i++) {
        sums[i] += x[i];
        squares[i] += x[i] * x[i];
    }
}

static void scale_floats(float *out, const float *x, const float *gain, const float *bias,
                         size_t count) {
    SIMD for (size_t i = 0; i < count; i++) {
        out[i] = x[i] * gain[i] + bias[i];
    }
}

static inline void add_scaled(float *sum, const float *x, float factor, size_t count) {
    SIMD for (size_t i = 0; i < count; i++) {
        sum[i] += factor * x[i];
    }
}

// Sums are written with vectors, since for a short row GCC's own reduction takes longer to add up
// its lanes than to fill them.
enum { SUM_LANES = 8 };
typedef float partial_sums __attribute__((vector_size(SUM_LANES * 4), aligned(4), may_alias));

static inline float total_of(const partial_sums *sums) {
    const partial_sums s = *sums;
    return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}

static inline float mean_of(const float *x, size_t count) {
    partial_sums sums = {0};
    float rest = 0;
    size_t i = 0;
    for (; i + SUM_LANES <= count; i += SUM_LANES)
        sums += *(const partial_sums *)(x + i);
    for (; i < count; i++)
        rest += x[i];
    return (total_of(&sums) + rest) / (float)count;
}

// The mean of (a - a_mean) * (b - b_mean).
static inline float covariance(const float *a, float a_mean, const float *b, float b_mean,
                               size_t count) {
    partial_sums sums = {0};
    float rest = 0;
    size_t i = 0;
    for (; i + SUM_LANES <= count; i += SUM_LANES)
        sums +=
            (*(const partial_sums *)(a + i) - a_mean) * (*(const partial_sums *)(b + i) - b_mean);
    for (; i < count; i++)
        rest += (a[i] - a_mean) * (b[i] - b_mean);
    return (total_of(&sums) + rest) / (float)count;
}

static inline float inverse_deviation(const float *x, float mean, size_t count) {
    return 1 / sqrtf(covariance(x, mean, x, mean, count) + 1e-5f);
}

static void layer_norm(float *out, const float *x, const float *gain, const float *bias,
                       size_t count) {
    float mean = mean_of(x, count), scale = inverse_deviation(x, mean, count);
    SIMD for (size_t i = 0; i < count; i++) {
        out[i] = (x[i] - mean) * scale;
    }
    if (!gain)
        return;
    SIMD for (size_t i = 0; i < count; i++) {
        out[i] = out[i] * gain[i] + bias[i];
    }
}

static void layer_norm_gradient(float *out, const float *gradient, const float *x, size_t count) {
    float mean = mean_of(x, count), scale = inverse_deviation(x, mean, count);
    float gradient_mean = mean_of(gradient, count);
    float slope = covariance(gradient, 0, x, mean, count) * scale * scale;
    SIMD for (size_t i = 0; i < count; i++) {
        out[i] = (gradient[i] - gradient_mean - (x[i] - mean) * slope) * scale;
    }
}

static void gather(float *out, const float *row, const struct taps *taps, int count, int channels) {
    memset(out, 0, sizeof(float) * count * channels);
    for (ptrdiff_t i = 0; i < count; i++)
        for (ptrdiff_t k = 0; k < taps[i].count; k++)
            add_scaled(out + i * channels, row + (taps[i].first + k) * channels, taps[i].weights[k],
                       channels);
}

static void scatter(float *row, const float *x, const struct taps *taps, int count, int channels) {
    for (ptrdiff_t i = 0; i < count; i++)
        for (ptrdiff_t k = 0; k < taps[i].count; k++)
            add_scaled(row + (taps[i].first + k) * channels, x + i * channels, taps[i].weights[k],
                       channels);
}

static void fill_with_loops(struct kernels *kernels) {
    kernels->widen = widen;
    kernels->narrow = narrow;
    kernels->widen_bytes = widen_bytes;
    kernels->narrow_to_bytes = narrow_to_bytes;

    kernels->scale_bytes = scale_bytes;
    kernels->add = add;
    kernels->multiply = multiply;
    kernels->maximum = maximum;
    kernels->relu = relu;
    kernels->sigmoid = sigmoid;
    kernels->gelu = gelu;
    kernels->mask_bias = mask_bias;
    kernels->add_moments = add_moments;
    kernels->scale = scale_floats;
    kernels->relu_gradient = relu_gradient;
    kernels->add_scaled = add_scaled;
    kernels->layer_norm = layer_norm;
    kernels->layer_norm_gradient = layer_norm_gradient;
    kernels->gather = gather;
    kernels->scatter = scatter;
    kernels->winograd_enter = winograd_enter;
    kernels->winograd_enter_floats = winograd_enter_floats;
    kernels->winograd_leave_floats = winograd_leave_floats;
    kernels->winograd_leave = winograd_leave;
}
