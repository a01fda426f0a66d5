// The kernels, built for AVX2.
#include <immintrin.h>

#define LANES 8
#define TILE_ROWS 4 // the sums take 8 of the 16 registers
#define vector_max _mm256_max_ps
#define vector_dot_pairs(a, b) ((sum_vector)_mm256_madd_epi16((__m256i)(a), (__m256i)(b)))
#define vector_widen(bf16)                                                                         \
    ((vector)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)(bf16))), 16))

#include "engine/cpu/vector_kernels.h"

void kernels_fill_avx2(struct kernels *kernels) {
    fill_with_vectors(kernels, "avx2");
}
