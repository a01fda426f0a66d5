// Inverse search (Kroeger et al., 2016), from coarse to fine. Each patch starts from the best of a
// few guesses, its parent's and its neighbours', and takes Gauss-Newton steps from there. A patch
// that already fits to within a grey level is left alone, so a fixed camera costs little.
//
// A patch's row is one vector of 16-bit integers, which every CPU has, and its sums are exact.
#include "sessions/keyframes/flow.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

enum {
    LEVELS = 5,
    SIDE = 8, // of a patch
    AREA = SIDE * SIDE,
    MARGIN = 12,   // around a level, in which its edge is repeated
    SUBPIXEL = 16, // shifts are in these parts of a pixel
    GAIN = 4,      // patches are in these parts of a grey level
    SAMPLE_GAP = 13,
    MAX_STEPS = 3,
    MIN_STEP = SUBPIXEL / 8,
    MIN_GUESS_GAP = SUBPIXEL, // a guess nearer to the best so far is left to the steps
};

static const float DAMPING = 0.02f; // keeps a patch from sliding along an edge

#define ROW_VECTOR uint16_t __attribute__((vector_size(SIDE * sizeof(uint16_t))))

struct level {
    int width, height;
    ptrdiff_t stride;
    uint16_t *origin; // pixel (0, 0)
};

struct shift {
    int x, y;
};

// One patch's search for its place in the picture before.
struct search {
    const struct level *before;
    int left, top;
    int16_t patch[AREA], across[AREA], down[AREA]; // and its gradients, over two pixels
    int16_t differences[2][AREA];
    int best_differences; // which of the two
    struct shift best;
    int cost; // of the best
};

bool sketch_init(struct sketch *sketch, const struct image *input, struct status *status) {
    int width = input->width / FLOW_SHRINK, height = input->height / FLOW_SHRINK;
    ptrdiff_t row_bytes = (ptrdiff_t)input->width * 3;
    uint16_t *sums = malloc((size_t)row_bytes * sizeof *sums);
    *sketch = (struct sketch){width, height, malloc((size_t)width * (size_t)height)};
    bool ok = (sums && sketch->pixels) || FAIL_MEMORY(status);
    for (ptrdiff_t y = 0; ok && y < height; y++) {
        const uint8_t *upper = input->pixels + FLOW_SHRINK * y * row_bytes;
#pragma omp simd
        for (ptrdiff_t i = 0; i < row_bytes; i++)
            sums[i] = upper[i] + upper[row_bytes + i];
        uint8_t *grey = sketch->pixels + y * width;
        for (const uint16_t *pair = sums; pair < sums + row_bytes; pair += 6)
            *grey++ = (pair[0] + pair[3] + 2 * (pair[1] + pair[4]) + pair[2] + pair[5] + 8) / 16;
    }
    free(sums);
    return ok;
}

void sketch_fini(struct sketch *sketch) {
    free(sketch->pixels);
    *sketch = (struct sketch){0};
}

static size_t level_size(int width, int height) {
    return (size_t)(width + 2 * MARGIN) * (size_t)(height + 2 * MARGIN);
}

static size_t pyramid_size(int width, int height) {
    size_t size = 0;
    for (int i = 0; i < LEVELS; i++)
        size += level_size(width >> i, height >> i);
    return size;
}

static void fill_margin(const struct level *level) {
    for (ptrdiff_t y = 0; y < level->height; y++) {
        uint16_t *row = level->origin + y * level->stride;
        for (int i = 0; i < MARGIN; i++) {
            row[-1 - i] = row[0];
            row[level->width + i] = row[level->width - 1];
        }
    }
    uint16_t *first = level->origin - MARGIN, *last = first + (level->height - 1) * level->stride;
    for (ptrdiff_t i = 1; i <= MARGIN; i++) {
        memcpy(first - i * level->stride, first, (size_t)level->stride * sizeof *first);
        memcpy(last + i * level->stride, last, (size_t)level->stride * sizeof *last);
    }
}

static void widen_row(uint16_t *row, const uint8_t *bytes, int width, int16_t lift) {
#pragma omp simd
    for (int x = 0; x < width; x++) {
        int16_t grey = (int16_t)(bytes[x] + lift);
        row[x] = (uint16_t)CLAMP(grey, 0, UINT8_MAX);
    }
}

static void halve_rows(uint16_t *row, const struct level *finer, ptrdiff_t y) {
    const uint16_t *upper = finer->origin + 2 * y * finer->stride, *lower = upper + finer->stride;
    ptrdiff_t width = finer->width / 2;
#pragma omp simd
    for (ptrdiff_t x = 0; x < width; x++)
        row[x] =
            (uint16_t)(upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1] + 2) / 4;
}

// How much brighter the picture has become, as when a camera adjusts its exposure: the median
// change of a sample of pixels. A change that few pixels are near comes of motion, and counts as
// none.
static int16_t exposure_change(const struct sketch *before, const struct sketch *now) {
    int counts[2 * UINT8_MAX + 1] = {0}, total = 0, near = 0, median = 0;
    for (int i = 0; i < now->width * now->height; i += SAMPLE_GAP, total++)
        counts[now->pixels[i] - before->pixels[i] + UINT8_MAX]++;
    for (int below = counts[0]; 2 * below < total;)
        below += counts[++median];
    for (int i = 0; i < (int)COUNT_OF(counts); i++)
        near += abs(i - median) <= FLOW_NOISE + abs(median - UINT8_MAX) / 4 ? counts[i] : 0;
    return (int16_t)(2 * near > total ? median - UINT8_MAX : 0);
}

static void build_pyramid(struct level levels[LEVELS], const struct sketch *sketch, int16_t lift,
                          uint16_t *memory) {
    for (int i = 0; i < LEVELS; i++) {
        int width = sketch->width >> i, height = sketch->height >> i;
        ptrdiff_t stride = width + 2 * MARGIN;
        levels[i] = (struct level){width, height, stride, memory + MARGIN * stride + MARGIN};
        for (ptrdiff_t y = 0; y < height; y++) {
            if (i == 0)
                widen_row(levels[i].origin + y * stride, sketch->pixels + y * width, width, lift);
            else
                halve_rows(levels[i].origin + y * stride, &levels[i - 1], y);
        }
        fill_margin(&levels[i]);
        memory += level_size(width, height);
    }
}

static inline ROW_VECTOR load_row(const void *pixels) {
    ROW_VECTOR row;
    memcpy(&row, pixels, sizeof row);
    return row;
}

static inline void store_row(int16_t *patch, ptrdiff_t y, ROW_VECTOR row) {
    memcpy(patch + y * SIDE, &row, sizeof row);
}

static inline int dot(const int16_t *a, const int16_t *b) {
    int sum = 0;
#pragma GCC unroll 8
    for (int i = 0; i < AREA; i++)
        sum += a[i] * b[i];
    return sum;
}

static void cut_patch(struct search *search, const struct level *now) {
    const uint16_t *row = now->origin + search->top * now->stride + search->left;
#pragma GCC unroll 8
    for (int y = 0; y < SIDE; y++, row += now->stride) {
        store_row(search->patch, y, load_row(row) * GAIN);
        store_row(search->across, y, load_row(row + 1) - load_row(row - 1));
        store_row(search->down, y, load_row(row + now->stride) - load_row(row - now->stride));
    }
}

// Takes the shift if the patch fits better there, and says so.
static bool try_shift(struct search *search, struct shift shift) {
    const struct level *level = search->before;
    // From the margin's corner, so that they are not negative.
    unsigned x = (search->left + MARGIN) * SUBPIXEL + shift.x;
    unsigned y = (search->top + MARGIN) * SUBPIXEL + shift.y;
    if (x / SUBPIXEL >= (unsigned)level->width + 2 * MARGIN - SIDE ||
        y / SUBPIXEL >= (unsigned)level->height + 2 * MARGIN - SIDE)
        return false;

    uint16_t right = x % SUBPIXEL, left = SUBPIXEL - right;
    uint16_t down = y % SUBPIXEL, up = SUBPIXEL - down;
    const uint16_t *row =
        level->origin + ((int)(y / SUBPIXEL) - MARGIN) * level->stride + x / SUBPIXEL - MARGIN;
    int16_t *differences = search->differences[!search->best_differences];
    ROW_VECTOR upper = load_row(row) * left + load_row(row + 1) * right;
#pragma GCC unroll 8
    for (ptrdiff_t i = 0; i < SIDE; i++) {
        row += level->stride;
        ROW_VECTOR lower = load_row(row) * left + load_row(row + 1) * right;
        ROW_VECTOR blend = (upper * up + lower * down) / (SUBPIXEL * SUBPIXEL / GAIN);
        store_row(differences, i, blend - load_row(search->patch + i * SIDE));
        upper = lower;
    }
    int cost = dot(differences, differences);
    if (cost >= search->cost)
        return false;
    search->best = shift;
    search->cost = cost;
    search->best_differences = !search->best_differences;
    return true;
}

static bool fits(const struct search *search) {
    return search->cost <= GAIN * GAIN * AREA;
}

// Returns the patch's contrast.
static float descend(struct search *search) {
    float xx = (float)dot(search->across, search->across);
    float yy = (float)dot(search->down, search->down);
    float contrast = sqrtf((xx + yy) / (4 * AREA));
    if (fits(search))
        return contrast;
    float xy = (float)dot(search->across, search->down);
    float damping = FLOW_NOISE * FLOW_NOISE * AREA + DAMPING * (xx + yy);
    xx += damping;
    yy += damping;
    float scale = -2.0f * SUBPIXEL / GAIN / (xx * yy - xy * xy);
    for (int i = 0; i < MAX_STEPS; i++) {
        const int16_t *differences = search->differences[search->best_differences];
        float x = (float)dot(search->across, differences) * scale;
        float y = (float)dot(search->down, differences) * scale;
        struct shift step = {(int)(yy * x - xy * y), (int)(xx * y - xy * x)};
        if (abs(step.x) + abs(step.y) < MIN_STEP ||
            !try_shift(search, (struct shift){search->best.x + step.x, search->best.y + step.y}))
            break;
    }
    return contrast;
}

// The shifts of one level's patches.
struct field {
    int columns, rows;
    struct shift *shifts;
};

static struct shift inherit(const struct field *coarser, int x, int y) {
    x = CLAMP(x, 0, coarser->columns - 1);
    y = CLAMP(y, 0, coarser->rows - 1);
    struct shift shift = coarser->shifts[y * coarser->columns + x];
    return (struct shift){2 * shift.x, 2 * shift.y};
}

// The patches to the left and above are done. For those to the right and below, parents stand in.
static void guess(struct search *search, const struct field *field, const struct field *coarser,
                  int x, int y) {
    struct shift guesses[] = {
        inherit(coarser, x / 2, y / 2),
        {0, 0},
        x > 0 ? field->shifts[y * field->columns + x - 1] : (struct shift){0},
        y > 0 ? field->shifts[(y - 1) * field->columns + x] : (struct shift){0},
        inherit(coarser, x / 2 + 1, y / 2 + 1),
    };
    for (size_t i = 0; i < COUNT_OF(guesses) && !fits(search); i++)
        if (search->cost == INT32_MAX ||
            abs(guesses[i].x - search->best.x) + abs(guesses[i].y - search->best.y) > MIN_GUESS_GAP)
            try_shift(search, guesses[i]);
}

// Each level writes its patches over the coarser one's.
static void search_level(const struct level *before, const struct level *now,
                         const struct field *coarser, struct field *field,
                         struct flow_patch *patches) {
    field->columns = (now->width + FLOW_STEP - 1) / FLOW_STEP;
    field->rows = (now->height + FLOW_STEP - 1) / FLOW_STEP;
    struct search search = {.before = before};
    for (int y = 0; y < field->rows; y++) {
        for (int x = 0; x < field->columns; x++) {
            search.left = x * FLOW_STEP - (SIDE - FLOW_STEP) / 2;
            search.top = y * FLOW_STEP - (SIDE - FLOW_STEP) / 2;
            search.cost = INT32_MAX;
            cut_patch(&search, now);
            guess(&search, field, coarser, x, y);
            float contrast = descend(&search);
            field->shifts[y * field->columns + x] = search.best;
            *patches++ = (struct flow_patch){
                .x = (float)search.best.x / (SUBPIXEL * FLOW_STEP),
                .y = (float)search.best.y / (SUBPIXEL * FLOW_STEP),
                .error = sqrtf((float)search.cost / (AREA * GAIN * GAIN)),
                .contrast = contrast,
            };
        }
    }
}

bool flow_measure(struct flow *flow, const struct sketch *before, const struct sketch *now,
                  struct status *status) {
    *flow = (struct flow){now->width / FLOW_STEP, now->height / FLOW_STEP, NULL};
    size_t count = (size_t)flow->columns * (size_t)flow->rows;
    size_t size = pyramid_size(now->width, now->height);
    uint16_t *pixels = malloc(2 * size * sizeof *pixels);
    struct shift *shifts = calloc(2 * count, sizeof *shifts);
    flow->patches = malloc(count * sizeof *flow->patches);
    bool ok = (pixels && shifts && flow->patches) || FAIL_MEMORY(status);
    if (ok) {
        struct level befores[LEVELS], nows[LEVELS];
        build_pyramid(befores, before, exposure_change(before, now), pixels);
        build_pyramid(nows, now, 0, pixels + size);
        struct field fields[2] = {{1, 1, shifts}, {1, 1, shifts + count}};
        for (int i = LEVELS - 1; i >= 0; i--)
            search_level(&befores[i], &nows[i], &fields[(i + 1) % 2], &fields[i % 2],
                         flow->patches);
    } else {
        flow_fini(flow);
    }
    free(pixels);
    free(shifts);
    return ok;
}

void flow_fini(struct flow *flow) {
    free(flow->patches);
    *flow = (struct flow){0};
}

size_t flow_bytes(int input_width, int input_height) {
    int width = input_width / FLOW_SHRINK, height = input_height / FLOW_SHRINK;
    size_t pixels = (size_t)width * (size_t)height;
    return pixels + 2 * pyramid_size(width, height) * sizeof(uint16_t) +
           pixels / FLOW_STEP / FLOW_STEP * (sizeof(struct flow_patch) + 2 * sizeof(struct shift));
}
