#include "engine/looks.h"

#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/vector.h"

static const float WHOLE_SCALE = 0.8f, GRID_SCALE = 1.2f; // of the box
static const float FIRST_EDGE = 0.47f; // the share of the first cell that is outside the picture

// Of the picture: the largest of the boxes around an object, their gap to it, and those elsewhere.
static const float MOST_NEIGHBOUR_SIDE = 0.2f, NEIGHBOUR_GAP = 0.04f;
static const float LEAST_STRAY_SIDE = 0.05f, MOST_STRAY_SIDE = 0.25f;
enum { STRAY_ATTEMPTS = 60 };

void look_pack(struct look *look, const float values[LOOK_SIZE]) {
    for (enum look_level level = 0; level < LOOK_LEVELS; level++) {
        int start = look_start(level), end = start + look_size(level);
        float peak = 1e-20f;
        for (int i = start; i < end; i++)
            peak = fmaxf(peak, fabsf(values[i]));
        for (int i = start; i < end; i++)
            look->values[i] = (int8_t)lrintf(values[i] / peak * INT8_MAX);
    }
}

void look_unpack(const struct look *look, enum look_level level, float *values) {
    for (int i = 0; i < look_size(level); i++)
        values[i] = look->values[look_start(level) + i];
    vector_normalise(values, look_size(level));
}

struct box look_part(struct box box, int part) {
    if (part == 0)
        return box_scale(box, WHOLE_SCALE);
    box = box_scale(box, GRID_SCALE);
    int column = (part - 1) % LOOK_GRID, row = (part - 1) / LOOK_GRID;
    float width = (box.right - box.left) / LOOK_GRID, height = (box.bottom - box.top) / LOOK_GRID;
    float left = box.left + (float)column * width, top = box.top + (float)row * height;
    return (struct box){left, top, left + width, top + height};
}

// The sum of all that is above and to the left of a corner.
static float *corner_at(const struct map_sums *sums, ptrdiff_t x, ptrdiff_t y) {
    return sums->sums + (y * (sums->width + 1) + x) * sums->channels;
}

bool map_sums_init(struct map_sums *sums, const struct look_map *map) {
    size_t channels = map->channels, row = (map->width + 1) * channels;
    *sums = (struct map_sums){map->width, map->height, map->channels,
                              calloc(row * (map->height + 1), sizeof(float))};
    const float *cell = map->values;
    for (int y = 1; sums->sums && y <= map->height; y++) {
        for (int x = 1; x <= map->width; x++, cell += channels) {
            memcpy(corner_at(sums, x, y), cell, channels * sizeof(float));
            vector_add(corner_at(sums, x, y), 1, corner_at(sums, x - 1, y), channels);
        }
        vector_add(corner_at(sums, 0, y), 1, corner_at(sums, 0, y - 1), row);
    }
    return sums->sums != NULL;
}

void map_sums_fini(struct map_sums *sums) {
    free(sums->sums);
    sums->sums = NULL;
}

// An interval of cells, as a weight for each of the corners next to its two ends.
struct span {
    int corners[4];
    float weights[4], length;
};

static struct span span_of(float low, float high, int cells) {
    struct span span;
    float ends[] = {low * (float)cells + FIRST_EDGE, high * (float)cells + FIRST_EDGE};
    for (size_t i = 0; i < 2; i++) {
        ends[i] = ends[i] > 0 ? MIN(ends[i], (float)cells) : 0;
        int corner = MIN((int)ends[i], cells - 1);
        float sign = i == 0 ? -1 : 1, blend = ends[i] - (float)corner;
        span.corners[2 * i] = corner;
        span.corners[2 * i + 1] = corner + 1;
        span.weights[2 * i] = sign * (1 - blend);
        span.weights[2 * i + 1] = sign * blend;
    }
    span.length = ends[1] - ends[0];
    return span;
}

float map_sums_mean(const struct map_sums *sums, struct box box, float *mean) {
    struct span across = span_of(box.left, box.right, sums->width);
    struct span down = span_of(box.top, box.bottom, sums->height);
    float cells = across.length * down.length;
    memset(mean, 0, sums->channels * sizeof(float));
    for (int y = 0; y < 4 && cells > 1e-3f; y++)
        for (int x = 0; x < 4; x++)
            vector_add(mean, across.weights[x] * down.weights[y] / cells,
                       corner_at(sums, across.corners[x], down.corners[y]), sums->channels);
    return cells;
}

static void look_at(struct look *look, const struct map_sums sums[LOOK_LEVELS], struct box box) {
    float values[LOOK_SIZE];
    for (enum look_level level = 0; level < LOOK_LEVELS; level++)
        map_sums_mean(&sums[level], box, values + look_start(level));
    look_pack(look, values);
}

static void add_other(struct study *study, const struct map_sums sums[LOOK_LEVELS],
                      const struct sitting *sitting, struct box box) {
    if (study->other_count < STUDY_MAX_OTHERS && box_share_in(box, sitting->picture) > 0.5f &&
        box_share_in(box, sitting->object) == 0)
        look_at(&study->others[study->other_count++], sums, box);
}

void study_make(struct study *study, const struct map_sums sums[LOOK_LEVELS],
                const struct sitting *sitting, const struct box *things, int thing_count) {
    struct box box = sitting->object;
    float width = box.right - box.left, height = box.bottom - box.top;
    *study = (struct study){.aspect = logf(width / height)};
    for (int part = 0; part < LOOK_PARTS; part++)
        look_at(&study->parts[part], sums, look_part(box, part));
    for (int i = 0; i < thing_count; i++)
        add_other(study, sums, sitting, look_part(things[i], 0));

    float across = MIN(width / 2, MOST_NEIGHBOUR_SIDE), down = MIN(height / 2, MOST_NEIGHBOUR_SIDE);
    for (int row = -1; row <= 1; row++) {
        for (int column = -1; column <= 1; column++) {
            float x = box.left + width / 2 + (float)column * ((width + across) / 2 + NEIGHBOUR_GAP);
            float y = box.top + height / 2 + (float)row * ((height + down) / 2 + NEIGHBOUR_GAP);
            add_other(study, sums, sitting, box_around(x, y, across, down));
        }
    }
    struct random random = {(uint64_t)(1e6f * width)};
    for (int i = 0; i < STRAY_ATTEMPTS; i++) {
        float side = random_uniform(&random, LEAST_STRAY_SIDE, MOST_STRAY_SIDE);
        float x = random_uniform(&random, 0, 1), y = random_uniform(&random, 0, 1);
        add_other(study, sums, sitting, box_around(x, y, side, side));
    }
}
