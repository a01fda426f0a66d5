// The kernels, built for AVX2.
#include <immintrin.h>

#define LANES 8
#define TILE_ROWS 4 // the sums take 8 of the 16 registers
#define vector_max _mm256_max_ps

#include "engine/cpu/attention_simd.h"
#include "engine/cpu/loops.h"

void kernels_fill_avx2(struct kernels *kernels) {
    kernels->name = "avx2";
    fill_with_loops(kernels);
    kernels->attend = kernels->attend_bf16 = attend;
    kernels->attend_gradient = attend_gradient;
}
