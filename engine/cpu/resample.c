// Cropping and resizing of feature maps, and its transpose for training. The filter is separable:
// whole lines are blended first, which vectorises for any number of channels, and then the one
// blended line is filtered sideways.
#include <math.h>

#include "base/box.h"
#include "engine/cpu/operators.h"

// The filter stops widening when a window is this many times the size of the map.
enum { WIDEST_WINDOW = 2 };

// The filter for one window.
struct filter {
    struct taps *rows, *columns; // the columns count from `left`
    size_t left, span;           // the elements of a source line that the window touches
    float *rooms[2];             // each holds a line of either map
};

static int max_taps(int from, int to) {
    return 2 * (WIDEST_WINDOW * from / to + 1) + 1;
}

// Fills in the taps of one axis, and returns where their weights end. fmin and fmax also tame a
// window that is not a number.
static float *make_taps(struct taps *taps, int from, int to, float begin, float end,
                        const struct node *node, float *weights) {
    float centre = node->resample.centre;
    float step = (end - begin) * (float)from / (float)to;
    float radius =
        node->resample.sharp ? 1 : fmaxf(fminf(step, (float)(WIDEST_WINDOW * from) / (float)to), 1);
    for (int i = 0; i < to; i++) {
        float middle = begin * (float)from + ((float)i + 0.5f) * step - centre;
        middle = fminf(fmaxf(middle, 0), (float)(from - 1));
        int first = MAX((int)floorf(middle - radius) + 1, 0);
        int count = MIN((int)ceilf(middle + radius), from) - first;
        float total = 0;
        for (int k = 0; k < count; k++)
            total += weights[k] = radius - fabsf((float)(first + k) - middle);
        for (int k = 0; k < count; k++)
            weights[k] /= total;
        taps[i] = (struct taps){first, count, weights};
        weights += count;
    }
    return weights;
}

static size_t scratch_count(struct shape from, struct shape to) {
    size_t taps_count = sizeof(struct taps) / sizeof(float);
    return 2 * (size_t)MAX(from.width, to.width) * to.channels +
           to.height * (taps_count + max_taps(from.height, to.height)) +
           to.width * (taps_count + max_taps(from.width, to.width));
}

static struct filter make_filter(const struct call *call, struct shape from, struct shape to,
                                 int item, void *scratch) {
    struct box window = {0, 0, 1, 1};
    if (call->in[1])
        window = ((const struct box *)call->in[1])[item];
    struct filter filter = {.rows = scratch};
    filter.columns = filter.rows + to.height;
    filter.rooms[0] = (float *)(filter.columns + to.width);
    filter.rooms[1] = filter.rooms[0] + (size_t)MAX(from.width, to.width) * to.channels;

    float *weights = filter.rooms[1];
    weights += filter.rooms[1] - filter.rooms[0];
    weights = make_taps(filter.rows, from.height, to.height, window.top, window.bottom, call->node,
                        weights);
    make_taps(filter.columns, from.width, to.width, window.left, window.right, call->node, weights);

    int left = from.width, right = 0;
    for (int x = 0; x < to.width; x++) {
        left = MIN(left, filter.columns[x].first);
        right = MAX(right, filter.columns[x].first + filter.columns[x].count);
    }
    for (int x = 0; x < to.width; x++)
        filter.columns[x].first -= left;
    filter.left = (size_t)left * to.channels;
    filter.span = (size_t)(right - left) * to.channels;
    return filter;
}

// Where a line of a batch of maps begins. A lone map serves every item.
static size_t line_start(struct shape shape, int item, int y) {
    return ((size_t)(shape.batch > 1 ? item : 0) * shape.height + y) * shape.width * shape.channels;
}

static void run_resample(const struct call *call) {
    struct shape from = call->node->inputs[0]->shape, to = call->node->shape;
    int bands = to.batch == 1 && call_is_large(call) ? omp_get_max_threads() : 1;
#pragma omp parallel for if (to.batch * bands > 1)
    for (int task = 0; task < to.batch * bands; task++) {
        int item = task / bands, band = task % bands;
        struct filter filter = make_filter(call, from, to, item, call_scratch(call));
        for (int y = band * to.height / bands; y < (band + 1) * to.height / bands; y++) {
            struct taps rows = filter.rows[y];
            float *blend = memset(filter.rooms[0], 0, filter.span * sizeof(float));
            for (int k = 0; k < rows.count; k++) {
                size_t first = line_start(from, item, rows.first + k) + filter.left;
                const float *line = call_read(call, 0, first, filter.span, filter.rooms[1]);
                call->kernels->add_scaled(blend, line, rows.weights[k], filter.span);
            }
            float *out = call_target(call, line_start(to, item, y), filter.rooms[1]);
            call->kernels->gather(out, blend, filter.columns, to.width, to.channels);
            call_write(call, line_start(to, item, y), (size_t)to.width * to.channels, out);
        }
    }
}

// On one thread, since windows overlap. The result is always fp32.
static void run_resample_gradient(const struct call *call) {
    struct shape from = call->node->shape, to = call->node->inputs[0]->shape;
    float *out = memset(call->out, 0, node_bytes(call->node));
    for (int item = 0; item < to.batch; item++) {
        struct filter filter = make_filter(call, from, to, item, call->scratch);
        for (int y = 0; y < to.height; y++) {
            struct taps rows = filter.rows[y];
            float *blend = memset(filter.rooms[0], 0, filter.span * sizeof(float));
            const float *line = call_read(call, 0, line_start(to, item, y),
                                          (size_t)to.width * to.channels, filter.rooms[1]);
            call->kernels->scatter(blend, line, filter.columns, to.width, to.channels);
            for (int k = 0; k < rows.count; k++)
                call->kernels->add_scaled(out + line_start(from, item, rows.first + k) +
                                              filter.left,
                                          blend, rows.weights[k], filter.span);
        }
    }
}

static size_t resample_scratch(const struct node *node) {
    return scratch_count(node->inputs[0]->shape, node->shape);
}

static size_t resample_gradient_scratch(const struct node *node) {
    return scratch_count(node->shape, node->inputs[0]->shape);
}

const struct cpu_operator cpu_resample = {run_resample, resample_scratch};
const struct cpu_operator cpu_resample_gradient = {run_resample_gradient,
                                                   resample_gradient_scratch};
