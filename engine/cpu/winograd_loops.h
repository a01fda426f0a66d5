// The transforms of Winograd's F(4, 3) (Lavin and Gray, 2016), down the columns and then along the
// rows, on a few channels at a time. Like loops.h, it is built once for each instruction set.
#pragma once

#include "base/macros.h"
#include "engine/cpu/kernels.h"

enum { WINOGRAD_LANES = 64 };

// Six rows of words to six.
static inline void enter_rows(int16_t *restrict out, ptrdiff_t out_step, const int16_t *restrict in,
                              ptrdiff_t step, int count) {
#pragma omp simd
    for (int c = 0; c < count; c++) {
        int a = in[c], b = in[step + c], d = in[2 * step + c], e = in[3 * step + c],
            f = in[4 * step + c], g = in[5 * step + c];
        out[c] = (int16_t)(4 * (a - d) + f - d);
        out[out_step + c] = (int16_t)(e + f - 4 * (b + d));
        out[2 * out_step + c] = (int16_t)(f - e + 4 * (b - d));
        out[3 * out_step + c] = (int16_t)(f - d + 2 * (e - b));
        out[4 * out_step + c] = (int16_t)(f - d - 2 * (e - b));
        out[5 * out_step + c] = (int16_t)(g - e - 4 * (e - b));
    }
}

static void winograd_enter(int16_t *words, ptrdiff_t step, const uint8_t *const *bytes,
                           int channels) {
    const ptrdiff_t side = WINOGRAD_SIDE, lanes = WINOGRAD_LANES;
    int16_t wide[WINOGRAD_SIDE * WINOGRAD_SIDE * WINOGRAD_LANES], half[COUNT_OF(wide)];
    for (int first = 0; first < channels; first += WINOGRAD_LANES) {
        int count = MIN(channels - first, WINOGRAD_LANES);
        for (ptrdiff_t i = 0; i < side * side; i++) {
            const uint8_t *from = bytes[i] + first;
#pragma omp simd
            for (int c = 0; c < count; c++)
                wide[i * lanes + c] = from[c];
        }
        for (ptrdiff_t x = 0; x < side; x++)
            enter_rows(half + x * lanes, side * lanes, wide + x * lanes, side * lanes, count);
        for (ptrdiff_t y = 0; y < side; y++)
            enter_rows(words + y * side * step + first, step, half + y * side * lanes, lanes,
                       count);
    }
}

// Six values to four.
static inline void leave_line(float *out, ptrdiff_t step, float bias, float a, float b, float d,
                              float e, float f, float g) {
    out[0] = bias + a + (b + d) + (e + f);
    out[step] = bias + (b - d) + 2 * (e - f);
    out[2 * step] = bias + (b + d) + 4 * (e + f);
    out[3 * step] = bias + (b - d) + 8 * (e - f) + g;
}

static void winograd_leave(float *results, const int32_t *sums, ptrdiff_t step, const float *scales,
                           const float *bias, int channels) {
    const ptrdiff_t side = WINOGRAD_SIDE, count = channels;
    float half[(WINOGRAD_SIDE - 2) * WINOGRAD_SIDE * WINOGRAD_MAX_LEAVING];
#define POINT(y) ((float)sums[((y)*side + x) * step + c] * scales[((y)*side + x) * count + c])
    for (ptrdiff_t x = 0; x < side; x++) {
#pragma omp simd
        for (ptrdiff_t c = 0; c < count; c++)
            leave_line(half + x * count + c, side * count, 0, POINT(0), POINT(1), POINT(2),
                       POINT(3), POINT(4), POINT(5));
    }
#undef POINT
    for (ptrdiff_t y = 0; y < side - 2; y++) {
        const float *row = half + y * side * count;
#pragma omp simd
        for (ptrdiff_t c = 0; c < count; c++)
            leave_line(results + y * (side - 2) * count + c, count, bias[c], row[c], row[count + c],
                       row[2 * count + c], row[3 * count + c], row[4 * count + c],
                       row[5 * count + c]);
    }
}
