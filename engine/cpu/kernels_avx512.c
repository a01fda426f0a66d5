// The kernels, built for AVX-512.
#include <immintrin.h>

#define LANES 16
#define TILE_ROWS 8 // the sums take 16 of the 32 registers
#define vector_max _mm512_max_ps

#include "engine/cpu/attention_simd.h"
#include "engine/cpu/loops.h"

void kernels_fill_avx512(struct kernels *kernels) {
    kernels->name = "avx512";
    fill_with_loops(kernels);
    kernels->attend = kernels->attend_bf16 = attend;
    kernels->attend_gradient = attend_gradient;
}
