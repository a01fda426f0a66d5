// The kernels, built for AVX-512.
#include <immintrin.h>

#define LANES 16
#define TILE_ROWS 8 // the sums take 16 of the 32 registers
#define vector_max _mm512_max_ps
#define vector_dot_pairs(a, b) ((sum_vector)_mm512_madd_epi16((__m512i)(a), (__m512i)(b)))
#define vector_widen(bf16)                                                                         \
    ((vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(bf16))), 16))

#include "engine/cpu/vector_kernels.h"

void kernels_fill_avx512(struct kernels *kernels) {
    fill_with_vectors(kernels, "avx512");
}
