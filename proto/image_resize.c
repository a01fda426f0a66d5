// Each row of the target is made alone: the source's rows are blended into one row of floats, which
// stays in the cache, and that is filtered across with a pixel in each vector. Rounding happens
// once.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "proto/image_codec.h"

// Red, green, blue and a spare lane.
#define PIXEL_VECTOR float __attribute__((vector_size(4 * sizeof(float))))

// Along one axis, target pixel i is the sum of `taps` source pixels from first[i] on.
struct filter {
    int taps;
    int *first;
    float *weights; // target pixels x taps
};

// Stretches 0 .. extent of a source that has `size` pixels.
static bool filter_init(struct filter *filter, int size, double extent, int target_size,
                        struct status *status) {
    double scale = extent / target_size, radius = MAX(scale, 1);
    int taps = scale == 1 ? 1 : MIN((int)ceil(2 * radius), size);
    *filter = (struct filter){taps, calloc((size_t)target_size, sizeof(int)),
                              calloc((size_t)target_size * (size_t)taps, sizeof(float))};
    if (!filter->first || !filter->weights)
        return FAIL_MEMORY(status);

    float *weights = filter->weights;
    for (int i = 0; i < target_size; i++, weights += taps) {
        double centre = (i + 0.5) * scale - 0.5, sum = 0;
        int first = CLAMP((int)floor(centre - radius) + 1, 0, size - taps);
        for (int tap = 0; tap < taps; tap++) {
            weights[tap] = (float)MAX(1 - fabs(first + tap - centre) / radius, 0);
            sum += weights[tap];
        }
        for (int tap = 0; tap < taps; tap++)
            weights[tap] /= (float)sum;
        filter->first[i] = first;
    }
    return true;
}

static void filter_fini(struct filter *filter) {
    free(filter->first);
    free(filter->weights);
}

static void blend_rows(const struct image *source, const struct filter *filter, int y, float *sum) {
    const float *weights = filter->weights + (size_t)y * (size_t)filter->taps;
    size_t length = image_row_bytes(source);
    const uint8_t *row = image_row(source, filter->first[y]);
    float weight = weights[0];
#pragma omp simd
    for (size_t i = 0; i < length; i++)
        sum[i] = weight * (float)row[i];
    for (int tap = 1; tap < filter->taps; tap++) {
        row += length;
        weight = weights[tap];
        if (weight == 0)
            continue;
#pragma omp simd
        for (size_t i = 0; i < length; i++)
            sum[i] += weight * (float)row[i];
    }
}

// Both rows have one float more than their pixels need, for the last pixel's spare lane.
static inline void filter_pixels(const float *row, const struct filter *filter, int taps, int width,
                                 float *filtered) {
    const int *first = filter->first;
    const float *weights = filter->weights;
    for (int x = 0; x < width; x++, weights += taps, filtered += 3) {
        const float *samples = row + (ptrdiff_t)first[x] * 3;
        PIXEL_VECTOR sum = {0.5f, 0.5f, 0.5f, 0.5f}; // so that cutting off the fraction rounds
#pragma GCC unroll 3
        for (int tap = 0; tap < taps; tap++, samples += 3) {
            PIXEL_VECTOR pixel;
            memcpy(&pixel, samples, sizeof pixel);
            sum += pixel * weights[tap];
        }
        memcpy(filtered, &sum, sizeof sum);
    }
}

// Enlarging takes two taps and shrinking by up to a third takes three; those get unrolled loops.
static void filter_row(const float *row, const struct filter *filter, int width, float *filtered) {
    if (filter->taps == 2)
        filter_pixels(row, filter, 2, width, filtered);
    else if (filter->taps == 3)
        filter_pixels(row, filter, 3, width, filtered);
    else
        filter_pixels(row, filter, filter->taps, width, filtered);
}

static void narrow_row(const float *row, size_t length, uint8_t *bytes) {
#pragma omp simd
    for (size_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)(int)row[i];
}

bool image_resize_part(const struct image *source, double width, double height,
                       struct image *target, struct status *status) {
    struct filter across = {0}, down = {0};
    float *blended = calloc(image_row_bytes(source) + 1, sizeof(float));
    float *filtered = calloc(image_row_bytes(target) + 1, sizeof(float));
    bool ok = ((blended && filtered) || FAIL_MEMORY(status)) &&
              filter_init(&across, source->width, width, target->width, status) &&
              filter_init(&down, source->height, height, target->height, status);
    for (int y = 0; ok && y < target->height; y++) {
        blend_rows(source, &down, y, blended);
        filter_row(blended, &across, target->width, filtered);
        narrow_row(filtered, image_row_bytes(target), image_row(target, y));
    }
    filter_fini(&across);
    filter_fini(&down);
    free(blended);
    free(filtered);
    return ok;
}

bool image_resize(const struct image *source, struct image *target, struct status *status) {
    if (source->width != target->width || source->height != target->height)
        return image_resize_part(source, source->width, source->height, target, status);
    memcpy(target->pixels, source->pixels, image_row_bytes(source) * (size_t)source->height);
    return true;
}

bool image_cut(const struct image *source, const int part[4], struct image *target,
               struct status *status) {
    struct image cut = {0};
    bool ok = image_init(&cut, part[2], part[3], status);
    for (ptrdiff_t y = 0; ok && y < cut.height; y++)
        memcpy(cut.pixels + y * cut.width * 3,
               source->pixels + ((part[1] + y) * source->width + part[0]) * 3,
               image_row_bytes(&cut));
    ok = ok && image_resize(&cut, target, status);
    image_fini(&cut);
    return ok;
}
