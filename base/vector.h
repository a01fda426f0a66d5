// The few things that are done to rows of floats outside a graph.
#pragma once

#include <math.h>
#include <stddef.h>

static inline float vector_dot(const float *a, const float *b, size_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static inline void vector_add(float *sum, float factor, const float *more, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        sum[i] += factor * more[i];
}

static inline void vector_scale(float *vector, float factor, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        vector[i] *= factor;
}

// To length 1. Zeros stay zeros.
static inline void vector_normalise(float *vector, size_t count) {
    vector_scale(vector, 1 / (sqrtf(vector_dot(vector, vector, count)) + 1e-12f), count);
}
