// The drivers of operators that relate the positions of a map to one another, or to queries.
#include <math.h>

#include "base/macros.h"
#include "engine/cpu/operators.h"

static void run_gather(const struct call *call) {
    const struct node *x = call->node->inputs[0];
    const float *indices = call->in[1];
    size_t row_bytes = x->shape.channels * type_bytes(x->type);
    size_t count = shape_count(call->node->inputs[1]->shape);
#pragma omp parallel for collapse(2) if (call_is_large(call))
    for (size_t item = 0; item < (size_t)x->shape.batch; item++) {
        for (size_t i = 0; i < count; i++) {
            char *out = (char *)call->out + (item * count + i) * row_bytes;
            const char *map =
                (const char *)call->in[0] + item * shape_positions(x->shape) * row_bytes;
            if (indices[i] < 0)
                memset(out, 0, row_bytes);
            else
                memcpy(out, map + (size_t)indices[i] * row_bytes, row_bytes);
        }
    }
}

const struct cpu_operator cpu_gather = {run_gather, NULL};

// ---- Group norm: the moments are added up in a fixed number of parts, whatever the threads ----

enum { NORM_PARTS = 32, NORM_RUN = 32 }; // a run of rows is summed in fp32, and the runs in fp64

struct moments {
    double sum, squares;
};

static void add_up(struct moments *groups, const struct call *call, size_t first, size_t end,
                   float *room) {
    size_t channels = call->node->shape.channels, count = call->node->norm.groups;
    float *sums = room + channels, *squares = sums + channels;
    memset(groups, 0, count * sizeof *groups);
    for (; first < end; first += NORM_RUN) {
        memset(sums, 0, 2 * channels * sizeof(float));
        for (size_t row = first; row < MIN(first + NORM_RUN, end); row++)
            call->kernels->add_moments(
                sums, squares, call_read(call, 0, row * channels, channels, room), channels);
        for (size_t group = 0, c = 0; group < count; group++) {
            for (size_t k = 0; k < channels / count; k++, c++) {
                groups[group].sum += sums[c];
                groups[group].squares += squares[c];
            }
        }
    }
}

static void find_scales(float *gains, float *biases, const struct call *call,
                        const struct moments *parts) {
    const float *gain = call->in[1], *bias = call->in[2];
    int groups = call->node->norm.groups, size = call->node->shape.channels / groups;
    double count = (double)shape_positions(call->node->shape) * size;
    for (int group = 0; group < groups; group++) {
        double mean = 0, square = 0;
        for (int part = 0; part < NORM_PARTS; part++) {
            mean += parts[part * groups + group].sum / count;
            square += parts[part * groups + group].squares / count;
        }
        double scale = 1 / sqrt(fmax(square - mean * mean, 0) + 1e-5);
        for (int c = group * size; c < (group + 1) * size; c++) {
            gains[c] = (float)(gain[c] * scale);
            biases[c] = (float)(bias[c] - gain[c] * scale * mean);
        }
    }
}

static size_t parts_count(const struct node *node) {
    return sizeof(struct moments) / sizeof(float) * NORM_PARTS * node->norm.groups;
}

static void run_group_norm(const struct call *call) {
    const struct node *node = call->node;
    size_t channels = node->shape.channels, rows = shape_positions(node->shape);
    struct moments *parts = (struct moments *)call->scratch; // all threads use the first share's
#pragma omp parallel if (call_is_large(call))
    for (size_t first = 0; first < node->shape.batch * rows; first += rows) {
        float *room = call_scratch(call) + parts_count(node);
#pragma omp for
        for (size_t part = 0; part < NORM_PARTS; part++)
            add_up(parts + part * node->norm.groups, call, first + part * rows / NORM_PARTS,
                   first + (part + 1) * rows / NORM_PARTS, room);
        float *gains = room + channels, *biases = gains + channels;
        find_scales(gains, biases, call, parts);
#pragma omp for
        for (size_t row = first; row < first + rows; row++) {
            float *out = call_target(call, row * channels, room);
            call->kernels->scale(out, call_read(call, 0, row * channels, channels, room), gains,
                                 biases, channels);
            call_write(call, row * channels, channels, out);
        }
    }
}

static size_t group_norm_scratch(const struct node *node) {
    return parts_count(node) + 3 * (size_t)node->shape.channels;
}

const struct cpu_operator cpu_group_norm = {run_group_norm, group_norm_scratch};

// ---- Masks of queries ----

enum { PRODUCT_PIECE = 192 }; // positions of the map

static void run_product(const struct call *call) {
    struct shape a = call->node->inputs[0]->shape, b = call->node->inputs[1]->shape;
    size_t size = a.channels, rows = shape_positions(a), columns = shape_positions(b);
#pragma omp parallel
    for (size_t item = 0; item < (size_t)a.batch; item++) {
        float *room = call_scratch(call);
        struct product product = {.a = call_read(call, 0, item * rows * size, rows * size, room),
                                  .a_count = (int)rows,
                                  .size = (int)size,
                                  .out_step = columns,
                                  .scratch = room + (rows + PRODUCT_PIECE) * size};
#pragma omp for nowait
        for (size_t first = 0; first < columns; first += PRODUCT_PIECE) {
            product.b_count = (int)MIN(columns - first, PRODUCT_PIECE);
            product.b = call_read(call, 1, (item * columns + first) * size, product.b_count * size,
                                  room + rows * size);
            product.out = (float *)call->out + item * rows * columns + first;
            call->kernels->product(&product);
        }
    }
}

static size_t product_scratch(const struct node *node) {
    struct shape a = node->inputs[0]->shape;
    return (shape_positions(a) + PRODUCT_PIECE) * a.channels +
           product_scratch_count(PRODUCT_PIECE, a.channels);
}

const struct cpu_operator cpu_product = {run_product, product_scratch};

static void run_mask_bias(const struct call *call) {
    size_t count = call->node->shape.channels, total = shape_count(call->node->shape);
#pragma omp parallel for if (call_is_large(call))
    for (size_t first = 0; first < total; first += count) {
        float *out = (float *)call->out + first;
        call->kernels->mask_bias(out, call_read(call, 0, first, count, out), NULL, count);
    }
}

const struct cpu_operator cpu_mask_bias = {run_mask_bias, NULL};
