// The transforms of Winograd's F(4, 3) (Lavin and Gray, 2016), down the columns and then along the
// rows, on a few channels at a time. Like loops.h, it is built once for each instruction set.
#pragma once

#include "base/macros.h"
#include "engine/cpu/kernels.h"

enum { WINOGRAD_LANES = 64 };

// Six rows to six, worked out in the type `wide`.
#define ENTER_ROWS(name, type, wide)                                                               \
    static inline void name(type out[restrict], ptrdiff_t out_step, const type in[restrict],       \
                            ptrdiff_t step, int count) {                                           \
        _Pragma("omp simd") for (int c = 0; c < count; c++) {                                      \
            wide a = in[c], b = in[step + c], d = in[2 * step + c], e = in[3 * step + c],          \
                 f = in[4 * step + c], g = in[5 * step + c];                                       \
            out[c] = (type)(4 * (a - d) + f - d);                                                  \
            out[out_step + c] = (type)(e + f - 4 * (b + d));                                       \
            out[2 * out_step + c] = (type)(f - e + 4 * (b - d));                                   \
            out[3 * out_step + c] = (type)(f - d + 2 * (e - b));                                   \
            out[4 * out_step + c] = (type)(f - d - 2 * (e - b));                                   \
            out[5 * out_step + c] = (type)(g - e - 4 * (e - b));                                   \
        }                                                                                          \
    }

ENTER_ROWS(enter_rows, int16_t, int)
ENTER_ROWS(enter_float_rows, float, float)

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

static void winograd_enter_floats(float *points, ptrdiff_t step, const float *tile, int channels) {
    const ptrdiff_t side = WINOGRAD_SIDE, lanes = WINOGRAD_LANES;
    float half[WINOGRAD_SIDE * WINOGRAD_SIDE * WINOGRAD_LANES];
    for (ptrdiff_t first = 0; first < channels; first += WINOGRAD_LANES) {
        int count = (int)MIN(channels - first, WINOGRAD_LANES);
        for (ptrdiff_t x = 0; x < side; x++)
            enter_float_rows(half + x * lanes, side * lanes, tile + x * channels + first,
                             side * channels, count);
        for (ptrdiff_t y = 0; y < side; y++)
            enter_float_rows(points + y * side * step + first, step, half + y * side * lanes, lanes,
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

// The sums are integers to be scaled, or else floats.
static inline __attribute__((always_inline)) void leave_tile(float *results, const void *sums,
                                                             ptrdiff_t step, bool scaled,
                                                             const float *scales, const float *bias,
                                                             int channels) {
    const ptrdiff_t side = WINOGRAD_SIDE, count = channels;
    float half[(WINOGRAD_SIDE - 2) * WINOGRAD_SIDE * WINOGRAD_MAX_LEAVING];
#define POINT(y)                                                                                   \
    (scaled ? (float)((const int32_t *)sums)[((y)*side + x) * step + c] *                          \
                  scales[((y)*side + x) * count + c]                                               \
            : ((const float *)sums)[((y)*side + x) * step + c])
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

static void winograd_leave(float *results, const int32_t *sums, ptrdiff_t step, const float *scales,
                           const float *bias, int channels) {
    leave_tile(results, sums, step, true, scales, bias, channels);
}

static void winograd_leave_floats(float *results, const float *sums, ptrdiff_t step,
                                  const float *bias, int channels) {
    leave_tile(results, sums, step, false, NULL, bias, channels);
}
