// The libraries' arithmetic. It is most of an emulated run, so the sanitizers leave the sums alone.
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "tests/engine/cuda/emulator.h"

// An fp16 is a float of 13 bits less, whose exponent counts from 112 further down.
float emulator_read(cudaDataType type, const void *values, size_t index) {
    if (type == CUDA_R_32F)
        return ((const float *)values)[index];
    uint32_t half = ((const uint16_t *)values)[index], bits = half << 16;
    if (type == CUDA_R_16F)
        bits = (half & 0x8000) << 16 | (half & 0x7fff) << 13;
    float value;
    memcpy(&value, &bits, sizeof value);
    return type == CUDA_R_16BF ? value : (half & 0x7c00) == 0x7c00 ? NAN : value * 0x1p112f;
}

void emulator_write(cudaDataType type, void *values, size_t index, float value) {
    if (type == CUDA_R_32F) {
        ((float *)values)[index] = value;
        return;
    }
    int dropped = type == CUDA_R_16F ? 13 : 16;
    float size = fabsf(value) * (type == CUDA_R_16F ? 0x1p-112f : 1);
    uint32_t bits;
    memcpy(&bits, &size, sizeof bits);
    bits = (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    ((uint16_t *)values)[index] = (bits > 0x7fff ? 0x7fff : bits) | (signbit(value) ? 0x8000 : 0);
}

#ifdef __x86_64__
__attribute__((target_clones("fma", "default")))
#endif
__attribute__((no_sanitize("address", "undefined"), optimize("O3"))) float
emulator_dot(const float *a, const float *b, size_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}
