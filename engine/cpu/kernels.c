// The plain C kernels, which any CPU runs and the others are tested against, and the choice among
// the tables.
#include <dnnl.h>

#include "base/macros.h"
#include "engine/cpu/loops.h"

static float dot(const float *a, const float *b, size_t size) {
    return covariance(a, 0, b, 0, size) * (float)size;
}

// How much query `i` takes of each value.
static void weigh(float *weights, const struct attention *head, ptrdiff_t i) {
    const ptrdiff_t size = head->size;
    float highest = -INFINITY, total = 0;
    for (int k = 0; k < head->key_count; k++) {
        weights[k] =
            dot(head->queries + i * size, head->keys + k * size, size) / sqrtf((float)size);
        weights[k] += head->bias ? head->bias[i * head->key_count + k] : 0;
        highest = fmaxf(highest, weights[k]);
    }
    for (int k = 0; k < head->key_count; k++)
        total += weights[k] = expf(weights[k] - highest);
    for (int k = 0; k < head->key_count; k++)
        weights[k] /= total;
}

static void attend(const struct attention *head) {
    const ptrdiff_t size = head->size;
    float *weights = head->scratch;
    for (int i = 0; i < head->query_count; i++) {
        weigh(weights, head, i);
        float *out = memset(head->out + i * size, 0, size * sizeof(float));
        for (int k = 0; k < head->key_count; k++)
            add_scaled(out, head->values + k * size, weights[k], size);
    }
}

static void attend_gradient(const struct attention *head, const float *gradient,
                            enum attention_input by) {
    const ptrdiff_t size = head->size;
    float *weights = head->scratch, *slopes = weights + head->key_count;
    memset(head->out, 0,
           sizeof(float) * size * (by == ATTENTION_QUERIES ? head->query_count : head->key_count));
    for (int i = 0; i < head->query_count; i++, gradient += size) {
        weigh(weights, head, i);
        for (int k = 0; k < head->key_count; k++)
            slopes[k] = dot(gradient, head->values + k * size, size);
        float mean = dot(weights, slopes, head->key_count);
        for (int k = 0; k < head->key_count; k++) {
            float by_product = weights[k] * (slopes[k] - mean) / sqrtf((float)size);
            if (by == ATTENTION_QUERIES)
                add_scaled(head->out + i * size, head->keys + k * size, by_product, size);
            else if (by == ATTENTION_KEYS)
                add_scaled(head->out + k * size, head->queries + i * size, by_product, size);
            else
                add_scaled(head->out + k * size, gradient, weights[k], size);
        }
    }
}

static void product(const struct product *rows) {
    for (ptrdiff_t i = 0; i < rows->a_count; i++)
        for (ptrdiff_t k = 0; k < rows->b_count; k++)
            rows->out[i * rows->out_step + k] =
                dot(rows->a + i * rows->size, rows->b + k * rows->size, rows->size);
}

// Adds what point `k` samples to its head's channels. fmin and fmax also tame a NaN.
static void sample_point(const struct sampling *query, ptrdiff_t k, float weight) {
    int width = query->widths[k], height = query->heights[k];
    float x = query->x * (float)width - 0.5f + query->offsets[2 * k];
    float y = query->y * (float)height - 0.5f + query->offsets[2 * k + 1];
    int left = (int)floorf(fminf(fmaxf(x, -2), (float)width));
    int top = (int)floorf(fminf(fmaxf(y, -2), (float)height));
    for (int row = MAX(top, 0); row < MIN(top + 2, height); row++) {
        for (int column = MAX(left, 0); column < MIN(left + 2, width); column++) {
            float share = (1 - fabsf(y - (float)row)) * (1 - fabsf(x - (float)column));
            ptrdiff_t cell = query->starts[k] + row * width + column;
            ptrdiff_t first = k / query->points * query->size;
            for (ptrdiff_t c = first; c < first + query->size; c++)
                query->out[c] +=
                    weight * share * sampling_value(query, cell * query->heads * query->size + c);
        }
    }
}

static void sample(const struct sampling *query) {
    memset(query->out, 0, sizeof(float) * query->heads * query->size);
    for (int first = 0; first < query->heads * query->points; first += query->points) {
        float highest = -INFINITY, total = 0;
        for (int k = first; k < first + query->points; k++)
            highest = fmaxf(highest, query->logits[k]);
        for (int k = first; k < first + query->points; k++)
            total += expf(query->logits[k] - highest);
        for (int k = first; k < first + query->points; k++)
            sample_point(query, k, expf(query->logits[k] - highest) / total);
    }
}

static void multiply_words(int32_t *sums, ptrdiff_t step, const int16_t *rows, int row_count,
                           const int16_t *panel, int depth) {
    for (ptrdiff_t i = 0; i < row_count; i++) {
        for (ptrdiff_t column = 0; column < WORD_PANEL; column++) {
            uint32_t sum = 0;
            for (ptrdiff_t k = 0; k < depth; k++)
                sum += rows[i * depth + k] * panel[(k / 2 * WORD_PANEL + column) * 2 + k % 2];
            sums[i * step + column] = (int32_t)sum;
        }
    }
}

static void multiply_floats(float *sums, ptrdiff_t step, const float *rows, int row_count,
                            const float *panel, int depth) {
    for (ptrdiff_t i = 0; i < row_count; i++) {
        memset(sums + i * step, 0, WORD_PANEL * sizeof(float));
        for (ptrdiff_t k = 0; k < depth; k++)
            add_scaled(sums + i * step, panel + k * WORD_PANEL, rows[i * depth + k], WORD_PANEL);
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
    struct kernels kernels = {.name = "c",
                              .attend = attend,
                              .attend_bf16 = attend,
                              .attend_gradient = attend_gradient,
                              .product = product,
                              .multiply_words = multiply_words,
                              .multiply_floats = multiply_floats,
                              .sample = sample};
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
