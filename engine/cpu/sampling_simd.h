// Deformable attention, for a file that includes attention_simd.h and defines vector_widen.
//
// First the lanes hold points, and work out the four cells that each blends. Then they hold a
// head's channels. A cell outside its map gets no weight, and the place of one inside.
#pragma once

#include "engine/cpu/attention_simd.h"

typedef int32_t loose_ints __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

// The two neighbouring cells along one axis.
struct neighbours {
    int_vector cells[2];
    vector weights[2];
};

static inline struct neighbours find_neighbours(float reference, vector offset, int_vector size) {
    vector length = __builtin_convertvector(size, vector);
    vector at = vector_max(reference * length - 0.5f + offset, (vector){0} - 2.0f); // tames a NaN
    at = -vector_max(-at, -length);
    int_vector low = __builtin_convertvector(at + 2.0f, int_vector) - 2;
    vector past = at - __builtin_convertvector(low, vector);
    struct neighbours both = {{low, low + 1}, {1.0f - past, past}};
    for (int i = 0; i < 2; i++) {
        int_vector inside = (both.cells[i] >= 0) & (both.cells[i] < size);
        both.cells[i] &= inside;
        both.weights[i] = (vector)((int_vector)both.weights[i] & inside);
    }
    return both;
}

// `places` and `weights` have a row of `room` for each corner, and `odds` has one.
static inline void locate(const struct sampling *sampling, int32_t *places, float *weights,
                          float *odds, ptrdiff_t room) {
    for (ptrdiff_t i = 0; i < room; i += LANES) {
        const vector *pairs = (const vector *)(sampling->offsets + 2 * i);
        int_vector width = *(const loose_ints *)(sampling->widths + i);
        struct neighbours x = find_neighbours(sampling->x, EVEN_LANES(pairs[0], pairs[1]), width);
        struct neighbours y = find_neighbours(sampling->y, ODD_LANES(pairs[0], pairs[1]),
                                              *(const loose_ints *)(sampling->heights + i));
        vector odd = *(vector *)(odds + i) = power_of_two(*(vector *)(odds + i) * (float)M_LOG2E);
#pragma GCC unroll 4
        for (int corner = 0; corner < 4; corner++) {
            int_vector cell = *(const loose_ints *)(sampling->starts + i) +
                              y.cells[corner / 2] * width + x.cells[corner % 2];
            *(loose_ints *)(places + corner * room + i) = cell * (sampling->heads * sampling->size);
            *(vector *)(weights + corner * room + i) =
                y.weights[corner / 2] * x.weights[corner % 2] * odd;
        }
    }
}

static inline vector load_values(const void *values, bool bf16, ptrdiff_t at) {
    return bf16 ? vector_widen((const uint16_t *)values + at)
                : *(const vector *)((const float *)values + at);
}

// The channels of one head, whose first point is at `places` and `weights`.
static inline __attribute__((always_inline)) void blend(const struct sampling *sampling, bool bf16,
                                                        ptrdiff_t first, const int32_t *places,
                                                        const float *weights, ptrdiff_t room,
                                                        float scale) {
    const void *values = sampling->values;
    ptrdiff_t c = first, end = first + sampling->size;
    for (; c + BLOCK <= end; c += BLOCK) {
        vector sums[4][2] = {0};
        for (int k = 0; k < sampling->points; k++) {
#pragma GCC unroll 4
            for (int corner = 0; corner < 4; corner++) {
                ptrdiff_t at = places[corner * room + k] + c;
                float weight = weights[corner * room + k];
                sums[corner][0] += weight * load_values(values, bf16, at);
                sums[corner][1] += weight * load_values(values, bf16, at + LANES);
            }
        }
        vector *out = (vector *)(sampling->out + c);
        out[0] = (sums[0][0] + sums[1][0] + sums[2][0] + sums[3][0]) * scale;
        out[1] = (sums[0][1] + sums[1][1] + sums[2][1] + sums[3][1]) * scale;
    }
    for (; c < end; c++) {
        float sum = 0;
        for (int corner = 0; corner < 4; corner++)
            for (ptrdiff_t k = corner * room; k < corner * room + sampling->points; k++)
                sum += weights[k] * sampling_value(sampling, places[k] + c);
        sampling->out[c] = sum * scale;
    }
}

static inline void sample(const struct sampling *sampling) {
    const ptrdiff_t points = sampling->points, count = sampling->heads * points;
    const ptrdiff_t room = ROUND_UP(count, SAMPLING_STEP);
    float *odds = sampling->scratch, *weights = odds + room;
    int32_t *places = (int32_t *)(weights + 4 * room);
    memset(odds + room - SAMPLING_STEP, 0, SAMPLING_STEP * sizeof(float));
    for (ptrdiff_t first = 0; first < count; first += points) {
        float highest = sampling->logits[first];
        for (ptrdiff_t k = first + 1; k < first + points; k++)
            highest = MAX(highest, sampling->logits[k]);
        for (ptrdiff_t k = first; k < first + points; k++)
            odds[k] = sampling->logits[k] - highest;
    }
    locate(sampling, places, weights, odds, room);
    for (ptrdiff_t head = 0; head < sampling->heads; head++) {
        ptrdiff_t first = head * points, channel = head * sampling->size;
        float total = 0;
        for (ptrdiff_t k = first; k < first + points; k++)
            total += odds[k];
        if (sampling->bf16)
            blend(sampling, true, channel, places + first, weights + first, room, 1 / total);
        else
            blend(sampling, false, channel, places + first, weights + first, room, 1 / total);
    }
}
