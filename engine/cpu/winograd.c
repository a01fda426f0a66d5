// The map is cut into tiles of 4x4 results. The 6x6 bytes under a tile become 36 words, exactly;
// each of the 36 is multiplied by a matrix of its own; and the sums become the results in fp32.
// Only the kernel is rounded, as finely as the 32-bit sums allow without overflow on any input.
// In fp32, all of these are floats.
#include "engine/cpu/winograd.h"

#include <math.h>
#include <stdlib.h>

#include "base/macros.h"

enum {
    SIDE = WINOGRAD_SIDE,
    POINTS = SIDE * SIDE,
    STEP = SIDE - 2,
    PANEL = WORD_PANEL,
    BLOCK = 5 * WORD_ROWS,         // tiles that share a pass over the kernel
    STRIPE = WINOGRAD_MAX_LEAVING, // output channels whose sums wait together
    LEAST_FLOATS = 64,             // input channels, for the transforms to pay
};

struct winograd {
    LIST_ENTRY(winograd) link;
    const struct tensor *kernel;
    int users;
    enum type type; // of the map
    void *panels;   // by stripe and point; each as multiply_words or multiply_floats reads it
    float *steps;   // by stripe, point and channel
    float *bias;
    uint8_t *zeros; // what lies outside the map
};

static int count_tiles(struct shape shape) {
    return shape.batch * ((shape.height + STEP - 1) / STEP) * ((shape.width + STEP - 1) / STEP);
}

bool winograd_suits(const struct node *node) {
    const struct node *x = node->inputs[CONV_X];
    if (node->op != OP_CONV || node->window.size != 3 || node->window.stride != 1 ||
        node->window.gelu || node->inputs[CONV_RESIDUAL] || x->type != node->type ||
        node->shape.channels % STRIPE != 0)
        return false;
    if (x->type ==
        TYPE_F32) // a kernel that is being trained would have to be transformed each step
        return kernels_best_isa() >= ISA_AVX2 && x->shape.channels >= LEAST_FLOATS &&
               count_tiles(node->shape) >= BLOCK && !node->window.relu &&
               !node->inputs[CONV_KERNEL]->weight->writable;
    return x->type == TYPE_U8 && x->shape.channels % 2 == 0 && kernels_best_isa() == ISA_AVX2 &&
           !kernels_have_vnni();
}

// Of a point's value, and of its weights.
static ptrdiff_t value_bytes(const struct node *node) {
    return node->type == TYPE_F32 ? sizeof(float) : sizeof(int16_t);
}

// The largest size that bytes can take at a point, from the sums of the positive and of the
// negative factors in each row of the input's transform.
static float largest_word(int point) {
    static const float up[SIDE] = {5, 2, 5, 3, 3, 5}, down[SIDE] = {5, 8, 5, 3, 3, 5};
    int y = point / SIDE, x = point % SIDE;
    return UINT8_MAX * (up[y] * up[x] + down[y] * down[x]);
}

// Three rows of `count` to six.
static void widen_taps(float *out, ptrdiff_t out_step, const float *taps, ptrdiff_t step,
                       int count) {
#pragma omp simd
    for (int c = 0; c < count; c++) {
        float a = taps[c], b = taps[step + c], d = taps[2 * step + c];
        out[c] = a * (1.0f / 4);
        out[out_step + c] = (a + b + d) * (-1.0f / 6);
        out[2 * out_step + c] = (a - b + d) * (-1.0f / 6);
        out[3 * out_step + c] = (a + 2 * b + 4 * d) * (1.0f / 24);
        out[4 * out_step + c] = (a - 2 * b + 4 * d) * (1.0f / 24);
        out[5 * out_step + c] = d;
    }
}

// Writes every PANELth pair of words, and returns their step.
static float round_point(int16_t *words, const float *weights, int count, int point) {
    float largest = 1e-20f, total = 0;
#pragma omp simd reduction(max : largest) reduction(+ : total)
    for (int c = 0; c < count; c++) {
        largest = MAX(largest, fabsf(weights[c]));
        total += fabsf(weights[c]);
    }
    float most_total = 0.999f * (float)INT32_MAX / largest_word(point) - (float)count / 2;
    float step = fmaxf(largest / (INT16_MAX - 1), total / most_total), per_step = 1 / step;
    for (int c = 0; c < count; c += 2)
        for (int k = 0; k < 2; k++)
            words[c * PANEL + k] =
                (int16_t)(weights[c + k] * per_step + copysignf(0.5f, weights[c + k]));
    return step;
}

// `room` holds 9 + 18 + 36 rows of the input's channels.
static void transform_output(struct winograd *winograd, const struct node *node, ptrdiff_t output,
                             float *room) {
    const struct node *x = node->inputs[CONV_X], *gain = node->inputs[CONV_GAIN],
                      *bias = node->inputs[CONV_BIAS];
    const ptrdiff_t count = x->shape.channels;
    float *taps = room, *half = taps + 9 * count, *points = half + 18 * count;
    for (ptrdiff_t c = 0; c < count; c++) {
        float share = x->scale.gains ? 1 / x->scale.gains[c] : 1;
        for (int tap = 0; tap < 9; tap++)
            taps[tap * count + c] = winograd->kernel->data[(output * count + c) * 9 + tap] * share;
    }
    widen_taps(half, 3 * count, taps, 3 * count, 3 * (int)count);
    for (ptrdiff_t y = 0; y < SIDE; y++)
        widen_taps(points + y * SIDE * count, count, half + y * 3 * count, count, (int)count);

    for (int point = 0; point < POINTS; point++) {
        ptrdiff_t place = (output / STRIPE * POINTS + point) * STRIPE + output % STRIPE;
        ptrdiff_t panel = place / PANEL * PANEL * count, column = place % PANEL;
        const float *weights = points + point * count;
        float factor = gain ? gain->weight->data[output] : 1;
        if (node->type == TYPE_U8) {
            int16_t *words = (int16_t *)winograd->panels + panel + 2 * column;
            winograd->steps[place] =
                round_point(words, weights, (int)count, point) * x->scale.step * factor;
            continue;
        }
        for (ptrdiff_t c = 0; c < count; c++)
            ((float *)winograd->panels)[panel + c * PANEL + column] = weights[c] * factor;
    }
    winograd->bias[output] = bias ? bias->weight->data[output] : 0;
}

static bool transform(struct winograd *winograd, const struct node *node) {
    size_t count = node->inputs[CONV_X]->shape.channels, outputs = node->shape.channels;
    size_t room_count = (9 + 18 + POINTS) * count;
    winograd->panels = aligned_alloc(64, value_bytes(node) * POINTS * outputs * count);
    winograd->steps = calloc(POINTS * outputs, sizeof(float));
    winograd->bias = calloc(outputs, sizeof(float));
    winograd->zeros = calloc(count, 1);
    float *rooms = calloc(omp_get_max_threads() * room_count, sizeof(float));
    bool ok = winograd->panels && winograd->steps && winograd->bias && winograd->zeros && rooms;
#pragma omp parallel for
    for (size_t output = 0; output < (ok ? outputs : 0); output++)
        transform_output(winograd, node, (ptrdiff_t)output,
                         rooms + omp_get_thread_num() * room_count);
    free(rooms);
    return ok;
}

struct winograd *winograd_share(struct winograd_list *list, const struct node *node,
                                struct status *status) {
    struct winograd *winograd;
    LIST_FOREACH (winograd, list, link) {
        if (winograd->kernel == node->inputs[CONV_KERNEL]->weight && winograd->type == node->type) {
            winograd->users++;
            return winograd;
        }
    }
    if ((winograd = malloc(sizeof *winograd))) {
        *winograd = (struct winograd){
            .kernel = node->inputs[CONV_KERNEL]->weight, .type = node->type, .users = 1};
        LIST_INSERT_HEAD(list, winograd, link);
        if (transform(winograd, node))
            return winograd;
    }
    winograd_release(winograd);
    FAIL_MEMORY(status);
    return NULL;
}

void winograd_release(struct winograd *winograd) {
    if (!winograd || --winograd->users > 0)
        return;
    LIST_REMOVE(winograd, link);
    free(winograd->panels);
    free(winograd->steps);
    free(winograd->bias);
    free(winograd->zeros);
    free(winograd);
}

// Between one point's values and the next one's. The extra line spreads them over the cache's sets.
static ptrdiff_t point_bytes(const struct node *node) {
    return BLOCK * value_bytes(node) * node->inputs[CONV_X]->shape.channels + 64;
}

// A block's sums, its points, and one tile.
size_t winograd_scratch_count(const struct node *node) {
    return POINTS * ((ptrdiff_t)BLOCK * STRIPE + point_bytes(node) / 4 +
                     node->inputs[CONV_X]->shape.channels);
}

// A tile's first result.
struct corner {
    int item, y, x;
};

static struct corner corner_of(struct shape shape, int tile) {
    int across = (shape.width + STEP - 1) / STEP, down = (shape.height + STEP - 1) / STEP;
    return (struct corner){tile / across / down, tile / across % down * STEP, tile % across * STEP};
}

// Where a position's channels begin, or -1 outside the map.
static ptrdiff_t offset_of(struct shape shape, struct corner corner, int down, int across) {
    ptrdiff_t y = corner.y + down, x = corner.x + across;
    bool inside = y >= 0 && y < shape.height && x >= 0 && x < shape.width;
    return inside ? (((ptrdiff_t)corner.item * shape.height + y) * shape.width + x) * shape.channels
                  : -1;
}

static void enter(const struct winograd *winograd, const struct call *call, int tile, void *points,
                  float *room) {
    struct shape shape = call->node->inputs[CONV_X]->shape;
    struct corner corner = corner_of(shape, tile);
    const uint8_t *bytes[POINTS];
    for (ptrdiff_t i = 0; i < POINTS; i++) {
        ptrdiff_t offset = offset_of(shape, corner, (int)i / SIDE - 1, (int)i % SIDE - 1);
        if (winograd->type == TYPE_U8)
            bytes[i] = offset < 0 ? winograd->zeros : (const uint8_t *)call->in[CONV_X] + offset;
        else if (offset < 0)
            memset(room + i * shape.channels, 0, shape.channels * sizeof(float));
        else
            call_copy(call, CONV_X, offset, shape.channels, room + i * shape.channels);
    }
    ptrdiff_t step = point_bytes(call->node) / value_bytes(call->node);
    if (winograd->type == TYPE_U8)
        call->kernels->winograd_enter(points, step, bytes, shape.channels);
    else
        call->kernels->winograd_enter_floats(points, step, room, shape.channels);
}

// Storing in unsigned bytes does a ReLU's work.
static void leave(const struct winograd *winograd, const struct call *call, int tile,
                  ptrdiff_t stripe, const void *sums) {
    struct shape shape = call->node->shape;
    struct corner corner = corner_of(shape, tile);
    const float *bias = winograd->bias + stripe * STRIPE;
    float results[STEP * STEP * STRIPE];
    uint8_t bytes[STEP * STEP][STRIPE];
    if (winograd->type == TYPE_U8) {
        call->kernels->winograd_leave(results, sums, (ptrdiff_t)BLOCK * STRIPE,
                                      winograd->steps + stripe * POINTS * STRIPE, bias, STRIPE);
        call->kernels->narrow_to_bytes(bytes[0], results, 0, call->node->scale.step,
                                       COUNT_OF(results));
    } else {
        call->kernels->winograd_leave_floats(results, sums, (ptrdiff_t)BLOCK * STRIPE, bias,
                                             STRIPE);
    }
    for (ptrdiff_t i = 0; i < (ptrdiff_t)STEP * STEP; i++) {
        ptrdiff_t offset = offset_of(shape, corner, (int)i / STEP, (int)i % STEP);
        if (offset >= 0 && winograd->type == TYPE_U8)
            memcpy((uint8_t *)call->out + offset + stripe * STRIPE, bytes[i], STRIPE);
        else if (offset >= 0)
            call_write(call, offset + stripe * STRIPE, STRIPE, results + i * STRIPE);
    }
}

// A sum takes four bytes in either type.
static void run_stripe(const struct winograd *winograd, const struct call *call, int first,
                       int count, ptrdiff_t stripe, const char *points, float *sums) {
    int channels = call->node->inputs[CONV_X]->shape.channels,
        row_count = ROUND_UP(count, WORD_ROWS);
    ptrdiff_t column_bytes = channels * value_bytes(call->node);
    for (ptrdiff_t point = 0; point < POINTS; point++) {
        const void *rows = points + point * point_bytes(call->node);
        for (int column = 0; column < STRIPE; column += PANEL) {
            const void *panel = (const char *)winograd->panels +
                                ((stripe * POINTS + point) * STRIPE + column) * column_bytes;
            void *out = sums + point * BLOCK * STRIPE + column;
            if (winograd->type == TYPE_U8)
                call->kernels->multiply_words(out, STRIPE, rows, row_count, panel, channels);
            else
                call->kernels->multiply_floats(out, STRIPE, rows, row_count, panel, channels);
        }
    }
    for (ptrdiff_t i = 0; i < count; i++)
        leave(winograd, call, first + (int)i, stripe, sums + i * STRIPE);
}

// A thread gets a run of stripes, block after block, and transforms each block that it meets.
void winograd_run(const struct winograd *winograd, const struct call *call) {
    struct shape shape = call->node->shape;
    int tiles = count_tiles(shape);
    int blocks = (tiles + BLOCK - 1) / BLOCK, stripes = shape.channels / STRIPE;
    ptrdiff_t row_bytes = call->node->inputs[CONV_X]->shape.channels * value_bytes(call->node);
#pragma omp parallel
    {
        float *sums = call_scratch(call);
        char *points = (char *)(sums + (ptrdiff_t)POINTS * BLOCK * STRIPE);
        float *room = (float *)(points + POINTS * point_bytes(call->node));
        int entered = -1;
#pragma omp for schedule(static)
        for (int task = 0; task < blocks * stripes; task++) {
            int first = task / stripes * BLOCK, count = MIN(tiles - first, BLOCK);
            for (ptrdiff_t i = 0; entered != first && i < count; i++)
                enter(winograd, call, first + (int)i, points + i * row_bytes, room);
            entered = first;
            run_stripe(winograd, call, first, count, task % stripes, points, sums);
        }
    }
}
