// The plain C kernels, which any CPU runs and the others are tested against, and the choice among
// the tables.
#include <dnnl.h>

#include "engine/cpu/loops.h"

static void attend(const struct attention *head) {
    const ptrdiff_t size = head->size;
    float *weights = head->scratch;
    for (int i = 0; i < head->query_count; i++) {
        float highest = -INFINITY, total = 0;
        for (int k = 0; k < head->key_count; k++) {
            float mean = covariance(head->queries + i * size, 0, head->keys + k * size, 0, size);
            weights[k] = mean * sqrtf((float)size);
            highest = fmaxf(highest, weights[k]);
        }
        for (int k = 0; k < head->key_count; k++)
            total += weights[k] = expf(weights[k] - highest);

        float *out = memset(head->out + i * size, 0, size * sizeof(float));
        for (int k = 0; k < head->key_count; k++)
            add_scaled(out, head->values + k * size, weights[k] / total, size);
    }
}

#ifdef __x86_64__
static bool has_isa(dnnl_cpu_isa_t wanted) {
    return (dnnl_get_effective_cpu_isa() & wanted) == wanted;
}
#endif

enum isa kernels_best_isa(void) {
#ifdef __x86_64__
    if (has_isa(dnnl_cpu_isa_avx512_core_bf16))
        return ISA_AVX512_BF16;
    if (has_isa(dnnl_cpu_isa_avx512_core))
        return ISA_AVX512;
    if (has_isa(dnnl_cpu_isa_avx2) && __builtin_cpu_supports("fma"))
        return ISA_AVX2;
#endif
    return ISA_C;
}

bool kernels_have_vnni(void) {
#ifdef __x86_64__
    return has_isa(dnnl_cpu_isa_avx512_core_vnni) || has_isa(dnnl_cpu_isa_avx2_vnni);
#else
    return false;
#endif
}

struct kernels kernels_for(enum isa isa) {
    struct kernels kernels = {.name = "c", .attend = attend, .attend_bf16 = attend};
    fill_with_loops(&kernels);
#ifdef __x86_64__
    if (isa >= ISA_AVX2)
        kernels_fill_avx2(&kernels);
    if (isa >= ISA_AVX512)
        kernels_fill_avx512(&kernels);
    if (isa >= ISA_AVX512_BF16)
        kernels_fill_avx512bf16(&kernels);
#else
    (void)isa;
#endif
    return kernels;
}
