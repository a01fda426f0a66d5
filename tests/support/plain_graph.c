// A linear operator and its gradients visit the same products, so each has one loop, and a
// `direction` says which of the product's three values is the unknown.
#include "tests/support/plain_graph.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "engine/cpu/program.h"

enum { MAX_PORTS = 64, THREADS = 2 };

enum direction { FORWARD, BY_INPUT, BY_KERNEL };

struct value {
    struct shape shape;
    double *data; // NULL for an input that is absent
};

struct place {
    int item, y, x, channel;
};

static struct place place_of(struct shape shape, size_t index) {
    size_t position = index / shape.channels, line = position / shape.width;
    return (struct place){(int)(line / shape.height), (int)(line % shape.height),
                          (int)(position % shape.width), (int)(index % shape.channels)};
}

// An axis of length one repeats.
static double *at(struct value value, int item, int y, int x, int channel) {
    struct shape shape = value.shape;
    size_t line = (size_t)(item % shape.batch) * shape.height + y % shape.height;
    return &value.data[(line * shape.width + x % shape.width) * shape.channels +
                       channel % shape.channels];
}

static double stored(double value, const struct node *node) {
    enum type type = node->type;
    if (type_is_integer(type)) {
        double lowest = type == TYPE_S8 ? INT8_MIN : 0;
        return CLAMP(rint(value / node->scale.step), lowest, lowest + UINT8_MAX) * node->scale.step;
    }
    int exponent;
    double fraction = frexp(value, &exponent);
    return type == TYPE_BF16 ? ldexp(rint(fraction * 256), exponent - 8) : (float)value;
}

static bool is_inside(struct shape shape, int y, int x) {
    return y >= 0 && y < shape.height && x >= 0 && x < shape.width;
}

static void multiply(enum direction direction, double *x, double *weight, double *y) {
    if (direction == FORWARD)
        *y += *x * *weight;
    else if (direction == BY_INPUT)
        *x += *y * *weight;
    else
        *weight += *x * *y;
}

static void convolve(const struct node *node, enum direction direction, struct value x,
                     struct value kernel, struct value y) {
    int size = node->window.size, stride = node->window.stride, area = size * size;
    for (size_t i = 0; i < shape_count(y.shape); i++) {
        struct place to = place_of(y.shape, i);
        double *weights = kernel.data + (size_t)to.channel * x.shape.channels * area;
        for (int tap = 0; tap < area; tap++) {
            int row = to.y * stride + tap / size - size / 2;
            int column = to.x * stride + tap % size - size / 2;
            double *pixel = is_inside(x.shape, row, column) ? at(x, to.item, row, column, 0) : NULL;
            for (int c = 0; pixel && c < x.shape.channels; c++)
                multiply(direction, &pixel[c], &weights[c * area + tap], &y.data[i]);
        }
    }
}

// The weight of each source cell in one result cell.
static void triangle(double *weights, int from, int to, int cell, double begin, double end,
                     const struct node *node) {
    double centre = node->resample.centre;
    double step = (end - begin) * from / to, total = 0;
    double middle = CLAMP(begin * from + (cell + 0.5) * step - centre, 0, from - 1);
    double radius = node->resample.sharp ? 1 : fmax(fmin(step, 2.0 * from / to), 1);
    for (int k = 0; k < from; k++)
        total += weights[k] = fmax(1 - fabs(k - middle) / radius, 0);
    for (int k = 0; k < from; k++)
        weights[k] /= total;
}

static void resample(const struct node *node, enum direction direction, struct value x,
                     struct value windows, struct value y) {
    double rows[x.shape.height], columns[x.shape.width];
    for (size_t i = 0; i < shape_count(y.shape); i++) {
        struct place to = place_of(y.shape, i);
        const double *box = windows.data ? at(windows, to.item, 0, 0, 0) : (double[]){0, 0, 1, 1};
        triangle(rows, x.shape.height, y.shape.height, to.y, box[1], box[3], node);
        triangle(columns, x.shape.width, y.shape.width, to.x, box[0], box[2], node);
        for (int row = 0; row < x.shape.height; row++)
            for (int column = 0; rows[row] > 0 && column < x.shape.width; column++)
                multiply(direction, at(x, to.item, row, column, to.channel),
                         &(double){rows[row] * columns[column]}, &y.data[i]);
    }
}

static double highest_in_window(const struct node *node, struct value x, struct place to) {
    int reach = node->window.size / 2, stride = node->window.stride;
    double highest = -INFINITY;
    for (int row = to.y * stride - reach; row <= to.y * stride + reach; row++)
        for (int column = to.x * stride - reach; column <= to.x * stride + reach; column++)
            if (is_inside(x.shape, row, column))
                highest = fmax(highest, *at(x, to.item, row, column, to.channel));
    return highest;
}

static double *row_of(struct value x, int item, int position) {
    return at(x, item, position / x.shape.width, position % x.shape.width, 0);
}

static double dot(const double *a, const double *b, int first, int size) {
    double sum = 0;
    for (int c = first; c < first + size; c++)
        sum += a[c] * b[c];
    return sum;
}

// One head of one query, whose channels begin at `first`. It adds to `out`.
static void attend_once(const struct node *node, const struct value *inputs, struct value out,
                        int item, int i, int first) {
    bool forward = node->op == OP_ATTENTION;
    const struct value *in = inputs + !forward, bias = in[ATTENTION_BIAS];
    int size = out.shape.channels / node->attention.heads, keys = (int)shape_positions(in[1].shape);
    const double *query = row_of(in[0], item, i), *gradient = row_of(inputs[0], item, i);
    double *weights = calloc(keys, sizeof(double)), total = 0, mean = 0;
    for (int k = 0; k < keys; k++)
        total += weights[k] = exp(dot(query, row_of(in[1], item, k), first, size) / sqrt(size) +
                                  (bias.data ? row_of(bias, item, i)[k] : 0));
    for (int k = 0; k < keys; k++)
        mean += weights[k] / total * dot(gradient, row_of(in[2], item, k), first, size);
    for (int k = 0; k < keys; k++) {
        const double *key = row_of(in[1], item, k), *value = row_of(in[2], item, k);
        double weight = weights[k] / total;
        double by_product = weight * (dot(gradient, value, first, size) - mean) / sqrt(size);
        for (int c = first; c < first + size; c++) {
            if (forward)
                row_of(out, item, i)[c] += weight * value[c];
            else if (node->attention.by == ATTENTION_QUERIES)
                row_of(out, item, i)[c] += by_product * key[c];
            else if (node->attention.by == ATTENTION_KEYS)
                row_of(out, item, k)[c] += by_product * query[c];
            else
                row_of(out, item, k)[c] += weight * gradient[c];
        }
    }
    free(weights);
}

static void attend(const struct node *node, const struct value *in, struct value out) {
    int size = out.shape.channels / node->attention.heads;
    for (int item = 0; item < out.shape.batch; item++)
        for (int i = 0; i < (int)shape_positions(in[0].shape); i++)
            for (int first = 0; first < out.shape.channels; first += size)
                attend_once(node, in, out, item, i, first);
}

static double joined(const struct node *node, const struct value *in, struct place to) {
    int position = (int)node->slice.first_position + to.y * node->shape.width + to.x;
    int in_first = (int)shape_positions(in[0].shape);
    return position < in_first ? row_of(in[0], to.item, position)[to.channel]
                               : row_of(in[1], to.item, position - in_first)[to.channel];
}

static double attended_in_window(const struct node *node, const struct value *in, struct place to) {
    int side = node->attention.window, shift = node->attention.shift;
    int size = node->shape.channels / node->attention.heads, head = to.channel / size;
    int height = ROUND_UP(node->shape.height, side), width = ROUND_UP(node->shape.width, side);
    int y = (to.y - shift + height) % height, x = (to.x - shift + width) % width; // once rolled
    double sum = 0, total = 0;
    for (int row = y / side * side; row < y / side * side + side; row++) {
        for (int column = x / side * side; column < x / side * side + side; column++) {
            int from_y = (row + shift) % height, from_x = (column + shift) % width;
            int entry = (y - row + side - 1) * (2 * side - 1) + x - column + side - 1;
            double score = *at(in[ATTENTION_BIAS], 0, 0, entry, head);
            if ((from_y < shift) != (to.y < shift) || (from_x < shift) != (to.x < shift))
                score += WINDOW_APART;
            if (is_inside(node->shape, from_y, from_x)) {
                score += dot(at(in[0], to.item, to.y, to.x, 0),
                             at(in[1], to.item, from_y, from_x, 0), head * size, size) /
                         sqrt(size);
                sum += exp(score) * *at(in[2], to.item, from_y, from_x, to.channel);
            }
            total += exp(score);
        }
    }
    return sum / total;
}

static double sampled(const struct node *node, const struct value *in, struct place to) {
    const struct pyramid *levels = &node->deformable.levels;
    int own = 0, points = in[DEFORMABLE_LOGITS].shape.channels / node->deformable.heads;
    while (pyramid_start(levels, own + 1) <= to.x)
        own++;
    div_t cell = div(to.x - pyramid_start(levels, own), levels->widths[own]);
    int first = to.channel / (node->shape.channels / node->deformable.heads) * points;
    double sum = 0, total = 0;
    for (int k = 0; k < points; k++) {
        int level = k / (points / levels->count);
        int width = levels->widths[level], height = levels->heights[level];
        const double *offset = at(in[DEFORMABLE_OFFSETS], to.item, 0, to.x, 2 * (first + k));
        double x = (cell.rem + 0.5) / levels->widths[own] * width + offset[0] - 0.5;
        double y = (cell.quot + 0.5) / levels->heights[own] * height + offset[1] - 0.5;
        double odds = exp(*at(in[DEFORMABLE_LOGITS], to.item, 0, to.x, first + k));
        total += odds;
        for (int i = 0; i < width * height; i++) {
            div_t other = div(i, width);
            sum += odds * fmax(1 - fabs(other.rem - x), 0) * fmax(1 - fabs(other.quot - y), 0) *
                   *at(in[DEFORMABLE_VALUES], to.item, 0, pyramid_start(levels, level) + i,
                       to.channel);
        }
    }
    return sum / total;
}

static double gathered(const struct value *in, struct place to) {
    int channels = in[0].shape.channels;
    double index = *at(in[1], 0, to.y, to.x, to.channel / channels);
    return index < 0 ? 0 : row_of(in[0], to.item, (int)index)[to.channel % channels];
}

static double mask_bias(struct value logits, struct place to) {
    const double *row = at(logits, to.item, to.y, to.x, 0);
    for (int k = 0; k < logits.shape.channels; k++)
        if (row[k] >= 0)
            return row[to.channel] < 0 ? ATTENTION_BLOCKED : 0;
    return 0;
}

// Returns one over the deviation.
static double standardise(double *out, const double *x, int count) {
    double mean = 0, variance = 0;
    for (int c = 0; c < count; c++)
        mean += x[c] / count;
    for (int c = 0; c < count; c++)
        variance += (x[c] - mean) * (x[c] - mean) / count;
    for (int c = 0; c < count; c++)
        out[c] = (x[c] - mean) / sqrt(variance + 1e-5);
    return 1 / sqrt(variance + 1e-5);
}

static void normalise(const struct node *node, const struct value *in, struct value out) {
    int count = out.shape.channels;
    bool forward = node->op == OP_LAYER_NORM;
    for (size_t first = 0; first < shape_count(out.shape); first += count) {
        double unit[count], scale = standardise(unit, in[!forward].data + first, count);
        for (int c = 0; c < count; c++) {
            double *y = &out.data[first + c];
            if (forward)
                *y = in[1].data ? unit[c] * in[1].data[c] + in[2].data[c] : unit[c];
            for (int k = 0; !forward && k < count; k++) // the Jacobian, entry by entry
                *y += in[0].data[first + k] * scale * ((k == c) - (1 + unit[k] * unit[c]) / count);
        }
    }
}

static void normalise_groups(const struct node *node, const struct value *in, struct value out) {
    int size = out.shape.channels / node->norm.groups,
        count = (int)shape_positions(out.shape) * size;
    double *group = calloc(count, sizeof(double));
    for (int item = 0; item < out.shape.batch; item++) {
        for (int first = 0; first < out.shape.channels; first += size) {
            for (int i = 0; i < count; i++)
                group[i] = row_of(in[0], item, i / size)[first + i % size];
            standardise(group, group, count);
            for (int i = 0; i < count; i++) {
                int c = first + i % size;
                row_of(out, item, i / size)[c] = group[i] * in[1].data[c] + in[2].data[c];
            }
        }
    }
    free(group);
}

// Element `i` of the result. `so_far` is what the loops over whole values left there.
static double element(const struct node *node, const struct value *in, size_t i, double so_far) {
    struct place to = place_of(node->shape, i);
    switch (node->op) {
    case OP_WEIGHT:
        return node->weight->data[i];
    case OP_PIXELS:
        return (in[0].data[i] / 255 - node->pixels.mean[i % 3]) / node->pixels.deviation[i % 3];
    case OP_COPY:
        return in[0].data[i];
    case OP_BROADCAST:
        return *at(in[0], to.item, to.y, to.x, to.channel);
    case OP_ADD:
        return in[0].data[i] + in[1].data[i];
    case OP_MULTIPLY:
        return in[0].data[i] * in[1].data[i];
    case OP_RELU:
        return fmax(in[0].data[i], 0);
    case OP_RELU_GRADIENT:
        return in[1].data[i] > 0 ? in[0].data[i] : 0;
    case OP_SIGMOID:
        return 1 / (1 + exp(-in[0].data[i]));
    case OP_CONV:
        return so_far * (in[CONV_GAIN].data ? in[CONV_GAIN].data[to.channel] : 1) +
               (in[CONV_BIAS].data ? in[CONV_BIAS].data[to.channel] : 0);
    case OP_MAX_POOL:
        return highest_in_window(node, in[0], to);
    case OP_CONCAT:
    case OP_SLICE:
        return joined(node, in, to);
    case OP_GELU:
        return in[0].data[i] * erfc(-in[0].data[i] / M_SQRT2) / 2;
    case OP_GATHER:
        return gathered(in, to);
    case OP_PRODUCT:
        return dot(row_of(in[0], to.item, to.x), row_of(in[1], to.item, to.channel), 0,
                   in[0].shape.channels);
    case OP_MASK_BIAS:
        return mask_bias(in[0], to);
    case OP_WINDOW_ATTENTION:
        return attended_in_window(node, in, to);
    case OP_DEFORMABLE_ATTENTION:
        return sampled(node, in, to);
    default:
        return so_far;
    }
}

static void sum_into(struct value out, struct value x) {
    for (size_t i = 0; i < shape_count(x.shape); i++) {
        struct place from = place_of(x.shape, i);
        *at(out, from.item, from.y, from.x, from.channel) += x.data[i];
    }
}

// An 8-bit input stands for what it was before its gains, and before its means were taken off.
static void convolve_forward(const struct node *node, const struct value *in, struct value out) {
    struct scale scale = node->inputs[CONV_X]->scale;
    struct value x = {in[CONV_X].shape, calloc(shape_count(in[CONV_X].shape), sizeof(double))};
    for (size_t i = 0; i < shape_count(x.shape); i++) {
        size_t c = i % x.shape.channels;
        x.data[i] = in[CONV_X].data[i] / (scale.gains ? scale.gains[c] : 1) +
                    (scale.centred ? scale.means[c] : 0);
    }
    convolve(node, FORWARD, x, in[CONV_KERNEL], out);
    free(x.data);
}

static void evaluate(const struct node *node, struct value *values) {
    struct value in[NODE_MAX_INPUTS] = {0}, out = values[node->index];
    for (int k = 0; k < NODE_MAX_INPUTS; k++)
        if (node->inputs[k])
            in[k] = values[node->inputs[k]->index];
    if (node->op == OP_CONV)
        convolve_forward(node, in, out);
    else if (node->op == OP_CONV_INPUT_GRADIENT)
        convolve(node, BY_INPUT, out, in[1], in[0]);
    else if (node->op == OP_CONV_KERNEL_GRADIENT)
        convolve(node, BY_KERNEL, in[1], out, in[0]);
    else if (node->op == OP_RESAMPLE)
        resample(node, FORWARD, in[0], in[1], out);
    else if (node->op == OP_RESAMPLE_GRADIENT)
        resample(node, BY_INPUT, out, in[1], in[0]);
    else if (node->op == OP_LAYER_NORM || node->op == OP_LAYER_NORM_GRADIENT)
        normalise(node, in, out);
    else if (node->op == OP_ATTENTION || node->op == OP_ATTENTION_GRADIENT)
        attend(node, in, out);
    else if (node->op == OP_GROUP_NORM)
        normalise_groups(node, in, out);
    else if (node->op == OP_SUM)
        sum_into(out, in[0]);
    for (size_t i = 0; i < shape_count(out.shape); i++)
        out.data[i] = stored(element(node, in, i, out.data[i]), node);
}

static double read_element(const void *buffer, const struct node *node, size_t i) {
    enum type type = node->type;
    double step = node->scale.step > 0 ? node->scale.step : 1; // pixels have none
    if (type_is_integer(type))
        return step *
               (type == TYPE_U8 ? ((const uint8_t *)buffer)[i] : ((const int8_t *)buffer)[i]);
    float value = 0; // bf16 is the upper half of a float
    size_t bytes = type_bytes(type);
    memcpy((char *)&value + sizeof value - bytes, (const char *)buffer + i * bytes, bytes);
    return value;
}

static void fill_input(const struct node *node, void *buffer, struct value value) {
    struct random random = random_fork(1, node->index);
    size_t bytes = type_bytes(node->type);
    for (size_t i = 0; i < shape_count(node->shape); i++) {
        float normal = random_normal(&random);
        if (node->type == TYPE_U8)
            ((uint8_t *)buffer)[i] = (uint8_t)random_next(&random);
        else
            memcpy((char *)buffer + i * bytes, (char *)&normal + sizeof normal - bytes, bytes);
        value.data[i] = read_element(buffer, node, i);
    }
}

static void check_output(const struct node *node, const void *buffer, struct value wanted,
                         double tolerance, const char *name) {
    cr_assert_arr_eq(&node->shape, &wanted.shape, sizeof wanted.shape, "%s", name);
    double largest = 0, worst = 0;
    for (size_t i = 0; i < shape_count(wanted.shape); i++) {
        double error = fabs(read_element(buffer, node, i) - wanted.data[i]);
        worst = isnan(error) ? INFINITY : fmax(worst, error);
        largest = fmax(largest, fabs(wanted.data[i]));
    }
    cr_expect_leq(worst, tolerance * largest, "%s: port %d is off by %g, among values up to %g",
                  name, node->port, worst, largest);
}

static void run(const struct program *program, struct workspace *workspace, void *const *ports) {
    struct status status;
    cr_assert(program_run(program, PASS_FORWARD, workspace, ports, &status) &&
                  program_run(program, PASS_BACKWARD, workspace, ports, &status),
              "%s", status.detail);
}

// An output starts as not-a-number.
static void *port_buffer(const struct node *node, struct value value) {
    void *buffer = memset(malloc(node_bytes(node)), 0xff, node_bytes(node));
    if (node->op == OP_INPUT)
        fill_input(node, buffer, value);
    return buffer;
}

void plain_graph_check(struct graph *graph, double tolerance, const char *name) {
    cr_assert_not(graph_failed(graph), "%s: %s", name, graph->status.detail);
    struct value *values = calloc(graph->count, sizeof *values);
    void *(*buffers)[2] = calloc(graph->count, sizeof *buffers); // by node, for each run
    void *ports[MAX_PORTS] = {0}, *again[MAX_PORTS] = {0};
    int threads = THREADS;
    for (int i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        values[i] = (struct value){node->shape, calloc(shape_count(node->shape), sizeof(double))};
        if (node->op == OP_CONV_KERNEL_GRADIENT) // see program.h
            threads = 1;
        if (node->op != OP_INPUT)
            evaluate(node, values);
        if (node->port != NO_PORT) {
            buffers[i][0] = ports[node->port] = port_buffer(node, values[i]);
            buffers[i][1] = again[node->port] = port_buffer(node, values[i]);
        }
    }

    struct status status;
    struct workspace workspace = {0};
    struct cpu *cpu = cpu_create(&status);
    struct program *program = program_create(cpu, graph, threads, &status);
    cr_assert(program, "%s: %s", name, status.detail);
    run(program, &workspace, ports);
    memset(workspace.bytes, 0xff, workspace.size);
#pragma omp parallel master num_threads(THREADS)
    run(program, &workspace, again);

    for (int i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->port != NO_PORT) { // an input must be as it was, too
            check_output(node, ports[node->port], values[i], tolerance, name);
            cr_expect_arr_eq(ports[node->port], again[node->port], node_bytes(node),
                             "%s: port %d depends on the threads", name, node->port);
        }
        free(buffers[i][0]);
        free(buffers[i][1]);
        free(values[i].data);
    }
    free(buffers);
    free(values);
    workspace_fini(&workspace);
    program_destroy(program);
    cpu_destroy(cpu);
}

struct node *plain_weight(struct graph *graph, struct tensors *weights, struct random *random,
                          struct shape shape, float deviation) {
    char name[16];
    snprintf(name, sizeof name, "%d", weights->count);
    int dims[] = {shape.batch, shape.height, shape.width, shape.channels};
    struct tensor *tensor = tensors_add(weights, name, 4, dims);
    for (size_t i = 0; i < tensor->count; i++)
        tensor->data[i] = deviation * random_normal(random);
    return graph_weight(graph, tensor);
}
