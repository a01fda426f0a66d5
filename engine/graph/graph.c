// The builders: each checks its operands and works out the shape of its result.
#include "engine/graph/graph.h"

#include <assert.h>
#include <float.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

const char *op_name(enum op op) {
    static const char *const names[OP_COUNT] = {
        [OP_INPUT] = "input",
        [OP_WEIGHT] = "weight",
        [OP_PIXELS] = "pixels",
        [OP_COPY] = "copy",
        [OP_BROADCAST] = "broadcast",
        [OP_ADD] = "add",
        [OP_MULTIPLY] = "multiply",
        [OP_RELU] = "relu",
        [OP_SIGMOID] = "sigmoid",
        [OP_LAYER_NORM] = "layer norm",
        [OP_CONV] = "conv",
        [OP_MAX_POOL] = "max pool",
        [OP_RESAMPLE] = "resample",
        [OP_ATTENTION] = "attention",
        [OP_CONCAT] = "concat",
        [OP_SLICE] = "slice",
        [OP_GELU] = "gelu",
        [OP_GROUP_NORM] = "group norm",
        [OP_GATHER] = "gather",
        [OP_PRODUCT] = "product",
        [OP_MASK_BIAS] = "mask bias",
        [OP_WINDOW_ATTENTION] = "window attention",
        [OP_DEFORMABLE_ATTENTION] = "deformable attention",
    };
    return op < OP_SUM ? names[op] : "gradient";
}

struct graph *graph_create(enum type type) {
    struct graph *graph = calloc(1, sizeof *graph);
    if (graph)
        *graph = (struct graph){.type = type, .placeholder.shape = {1, 1, 1, 1}};
    return graph;
}

void graph_destroy(struct graph *graph) {
    if (!graph)
        return;
    for (int i = 0; i < graph->count; i++)
        free(graph->nodes[i]);
    free(graph->nodes);
    tensors_fini(&graph->constants);
    free(graph);
}

struct node *graph_fail(struct graph *graph, enum status_code code, const char *format, ...) {
    if (!graph_failed(graph)) {
        graph->status.code = code;
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(graph->status.detail, sizeof graph->status.detail, format, arguments);
        va_end(arguments);
    }
    return &graph->placeholder;
}

struct node *graph_append(struct graph *graph, struct node node) {
    if (graph_failed(graph))
        return &graph->placeholder;
    struct node **nodes = reallocarray(graph->nodes, graph->count + 1, sizeof(void *));
    if (nodes)
        graph->nodes = nodes;
    struct node *added = nodes ? malloc(sizeof *added) : NULL;
    if (!added)
        return graph_fail(graph, STATUS_NO_MEMORY, "out of memory");
    *added = node;
    added->index = graph->count;
    added->port = NO_PORT;
    return nodes[graph->count++] = added;
}

static struct node *mismatch(struct graph *graph, const char *what, struct shape a,
                             struct shape b) {
    return graph_fail(graph, STATUS_INVALID,
                      "%s of shapes that do not fit: %dx%dx%dx%d, %dx%dx%dx%d", what, a.batch,
                      a.height, a.width, a.channels, b.batch, b.height, b.width, b.channels);
}

// A node of the graph's type and of x's shape.
static struct node like(const struct graph *graph, enum op op, struct node *x, struct node *other) {
    return (struct node){.op = op, .type = graph->type, .shape = x->shape, .inputs = {x, other}};
}

struct node *graph_input(struct graph *graph, int port, enum type type, struct shape shape) {
    struct node *node =
        graph_append(graph, (struct node){.op = OP_INPUT, .type = type, .shape = shape});
    node->port = port;
    return node;
}

void graph_output(struct graph *graph, int port, struct node *x) {
    if (x->port != NO_PORT || x->op == OP_WEIGHT) // it has a home already
        x = graph_reshape(graph, x, x->shape);
    x->port = port;
}

const struct node *graph_port(const struct graph *graph, int port) {
    for (int i = 0; i < graph->count; i++)
        if (graph->nodes[i]->port == port)
            return graph->nodes[i];
    return NULL;
}

struct node *graph_input_from(struct graph *graph, int port, const struct graph *source) {
    const struct node *output = graph_port(source, port);
    assert(output);
    struct node *input = graph_input(graph, port, output->type, output->shape);
    input->scale = output->scale;
    graph_keep(graph, port, graph_keeps(source, output));
    return input;
}

void graph_keep(struct graph *graph, int first, int count) {
    assert(first + count <= GRAPH_MAX_PORTS);
    for (int port = first; port < first + count; port++)
        graph->kept |= (uint64_t)1 << port;
}

void graph_output_all(struct graph *graph, int first, struct node *const *nodes, int count) {
    for (int i = 0; i < count; i++)
        graph_output(graph, first + i, nodes[i]);
}

void graph_input_all(struct graph *graph, int first, struct node **nodes, int count,
                     const struct graph *source) {
    for (int i = 0; i < count; i++)
        nodes[i] = graph_input_from(graph, first + i, source);
}

struct node *graph_weight(struct graph *graph, const struct tensor *tensor) {
    int dims[TENSOR_MAX_RANK] = {1, 1, 1, 1};
    memcpy(dims + TENSOR_MAX_RANK - tensor->rank, tensor->dims, tensor->rank * sizeof(int));
    return graph_append(graph, (struct node){.op = OP_WEIGHT,
                                             .type = TYPE_F32,
                                             .shape = {dims[0], dims[1], dims[2], dims[3]},
                                             .weight = tensor});
}

struct node *graph_constant(struct graph *graph, struct shape shape, float **values) {
    int dims[] = {shape.batch, shape.height, shape.width, shape.channels};
    struct tensor *tensor =
        graph_failed(graph) ? NULL : tensors_add(&graph->constants, "", TENSOR_MAX_RANK, dims);
    *values = tensor ? tensor->data : NULL;
    return tensor ? graph_weight(graph, tensor)
                  : graph_fail(graph, STATUS_NO_MEMORY, "out of memory");
}

struct node *graph_scalar(struct graph *graph, float value) {
    float *values;
    struct node *scalar = graph_constant(graph, (struct shape){1, 1, 1, 1}, &values);
    if (values)
        *values = value;
    return scalar;
}

struct node *graph_pixels(struct graph *graph, struct node *bytes, const float mean[3],
                          const float deviation[3]) {
    assert(graph_failed(graph) || (bytes->type == TYPE_U8 && bytes->shape.channels == 3));
    struct node node = like(graph, OP_PIXELS, bytes, NULL);
    memcpy(node.pixels.mean, mean, sizeof node.pixels.mean);
    memcpy(node.pixels.deviation, deviation, sizeof node.pixels.deviation);
    return graph_append(graph, node);
}

// A node that stores its values as `x` does.
static struct node moved(enum op op, struct node *x, struct shape shape) {
    return (struct node){
        .op = op, .type = x->type, .scale = x->scale, .shape = shape, .inputs = {x}};
}

struct node *graph_cast(struct graph *graph, struct node *x, enum type type) {
    assert(!type_is_integer(type));
    struct node node = moved(OP_COPY, x, x->shape);
    node.type = type;
    return x->type == type ? x : graph_append(graph, node);
}

struct node *graph_round(struct graph *graph, struct node *x, enum type type, struct scale scale) {
    assert(type_is_integer(type));
    struct node node = moved(OP_COPY, x, x->shape);
    node.type = type;
    node.scale = scale;
    return graph_append(graph, node);
}

struct node *graph_reshape(struct graph *graph, struct node *x, struct shape shape) {
    if (shape_count(shape) != shape_count(x->shape))
        return mismatch(graph, "a reshape", x->shape, shape);
    return graph_append(graph, moved(OP_COPY, x, shape));
}

struct node *graph_detach(struct graph *graph, struct node *x) {
    struct node *node = graph_reshape(graph, x, x->shape);
    node->copy.detached = true;
    return node;
}

struct node *graph_broadcast(struct graph *graph, struct node *x, struct shape shape) {
    struct shape from = x->shape;
    if (memcmp(&from, &shape, sizeof shape) == 0)
        return x;
    bool same_map = from.height == shape.height && from.width == shape.width;
    if ((from.batch != 1 && from.batch != shape.batch) ||
        (shape_positions(from) != 1 && !same_map) ||
        (from.channels != 1 && from.channels != shape.channels))
        return mismatch(graph, "a broadcast", from, shape);
    return graph_append(graph, moved(OP_BROADCAST, x, shape));
}

struct node *graph_add(struct graph *graph, struct node *a, struct node *b) {
    return graph_append(graph, like(graph, OP_ADD, a, graph_broadcast(graph, b, a->shape)));
}

struct node *graph_multiply(struct graph *graph, struct node *a, struct node *b) {
    return graph_append(graph, like(graph, OP_MULTIPLY, a, graph_broadcast(graph, b, a->shape)));
}

struct node *graph_relu(struct graph *graph, struct node *x) {
    return graph_append(graph, like(graph, OP_RELU, x, NULL));
}

struct node *graph_sigmoid(struct graph *graph, struct node *x) {
    return graph_append(graph, like(graph, OP_SIGMOID, x, NULL));
}

struct node *graph_gelu(struct graph *graph, struct node *x) {
    return graph_append(graph, like(graph, OP_GELU, x, NULL));
}

// Whether `vector` is absent, or a weight with one value for each channel.
static bool fits_channels(const struct node *vector, int channels) {
    return !vector || (vector->op == OP_WEIGHT && shape_count(vector->shape) == (size_t)channels);
}

struct node *graph_layer_norm(struct graph *graph, struct node *x, struct node *gain,
                              struct node *bias) {
    assert(!gain == !bias);
    if (gain && !(fits_channels(gain, x->shape.channels) && fits_channels(bias, x->shape.channels)))
        return mismatch(graph, "a layer norm", x->shape, gain->shape);
    struct node node = like(graph, OP_LAYER_NORM, x, gain);
    node.inputs[2] = bias;
    return graph_append(graph, node);
}

struct node *graph_group_norm(struct graph *graph, struct node *x, struct node *gain,
                              struct node *bias, int groups) {
    int channels = x->shape.channels;
    if (channels % groups != 0 || !fits_channels(gain, channels) || !fits_channels(bias, channels))
        return mismatch(graph, "a group norm", x->shape, gain->shape);
    struct node node = like(graph, OP_GROUP_NORM, x, gain);
    node.inputs[2] = bias;
    node.norm.groups = groups;
    return graph_append(graph, node);
}

static struct node slide(const struct graph *graph, enum op op, struct node *x, int size,
                         int stride) {
    struct node node = like(graph, op, x, NULL);
    node.window.size = size;
    node.window.stride = stride;
    node.shape.height = (x->shape.height - 1) / stride + 1;
    node.shape.width = (x->shape.width - 1) / stride + 1;
    return node;
}

struct node *graph_conv(struct graph *graph, struct node *x, struct node *kernel, struct node *bias,
                        struct node *gain, int stride) {
    if (graph_failed(graph))
        return &graph->placeholder;
    const int *dims = kernel->weight->dims;
    if (dims[1] != x->shape.channels || dims[2] != dims[3] || dims[2] % 2 == 0 ||
        !fits_channels(bias, dims[0]) || !fits_channels(gain, dims[0]))
        return mismatch(graph, kernel->weight->name, x->shape, kernel->shape);

    x = type_is_integer(x->type) ? x : graph_cast(graph, x, graph->type);
    struct node node = slide(graph, OP_CONV, x, dims[2], stride);
    node.shape.channels = dims[0];
    node.inputs[CONV_KERNEL] = kernel;
    node.inputs[CONV_BIAS] = bias;
    node.inputs[CONV_GAIN] = gain;
    return graph_append(graph, node);
}

struct node *graph_max_pool(struct graph *graph, struct node *x, int size, int stride) {
    return graph_append(graph, slide(graph, OP_MAX_POOL, x, size, stride));
}

struct node *graph_crop(struct graph *graph, struct node *x, struct node *windows, float centre,
                        int height, int width) {
    if (windows && (x->shape.batch != 1 || windows->type != TYPE_F32 ||
                    shape_count(windows->shape) != (size_t)windows->shape.batch * 4))
        return mismatch(graph, "a crop", x->shape, windows->shape);
    struct node node = like(graph, OP_RESAMPLE, x, windows);
    node.shape =
        (struct shape){(windows ? windows : x)->shape.batch, height, width, x->shape.channels};
    node.resample.centre = centre;
    return graph_append(graph, node);
}

struct node *graph_resize(struct graph *graph, struct node *x, int height, int width) {
    return graph_crop(graph, x, NULL, 0.5f, height, width);
}

struct node *graph_interpolate(struct graph *graph, struct node *x, int height, int width) {
    struct node *node = graph_resize(graph, x, height, width);
    node->resample.sharp = true;
    return node;
}

struct node *graph_attention(struct graph *graph, struct node *queries, struct node *keys,
                             struct node *values, struct node *bias, int heads) {
    struct shape shape = queries->shape;
    if (memcmp(&keys->shape, &values->shape, sizeof shape) != 0 ||
        keys->shape.batch != shape.batch || keys->shape.channels != shape.channels ||
        shape.channels % heads != 0)
        return mismatch(graph, "attention", shape, keys->shape);
    if (bias &&
        (bias->type != TYPE_F32 || (bias->shape.batch != 1 && bias->shape.batch != shape.batch) ||
         shape_positions(bias->shape) != shape_positions(shape) ||
         (size_t)bias->shape.channels != shape_positions(keys->shape)))
        return mismatch(graph, "a bias of attention", keys->shape, bias->shape);
    struct node node = like(graph, OP_ATTENTION, queries, keys);
    node.inputs[ATTENTION_VALUES] = values;
    node.inputs[ATTENTION_BIAS] = bias;
    node.attention.heads = heads;
    return graph_append(graph, node);
}

struct node *graph_concat(struct graph *graph, struct node *a, struct node *b) {
    if (a->shape.batch != b->shape.batch || a->shape.channels != b->shape.channels)
        return mismatch(graph, "a concatenation", a->shape, b->shape);
    struct node node = like(graph, OP_CONCAT, a, b);
    node.shape.height = 1;
    node.shape.width = (int)(shape_positions(a->shape) + shape_positions(b->shape));
    return graph_append(graph, node);
}

struct node *graph_stack(struct graph *graph, struct node *a, struct node *b) {
    struct shape shape = a->shape;
    if (shape.batch != b->shape.batch || shape.width != b->shape.width ||
        shape.channels != b->shape.channels)
        return mismatch(graph, "a stack", shape, b->shape);
    shape.height += b->shape.height;
    struct node node = moved(OP_CONCAT, a, shape);
    node.inputs[1] = b;
    return graph_append(graph, node);
}

struct node *graph_slice(struct graph *graph, struct node *x, int first, int height, int width) {
    struct shape shape = {x->shape.batch, height, width, x->shape.channels};
    if (first + shape_positions(shape) > shape_positions(x->shape))
        return mismatch(graph, "a slice", x->shape, shape);
    struct node node = moved(OP_SLICE, x, shape);
    node.slice.first_position = first;
    return graph_append(graph, node);
}

struct node *graph_gather(struct graph *graph, struct node *x, struct node *indices) {
    struct shape shape = indices->shape;
    if (indices->op != OP_WEIGHT || shape.batch != 1 ||
        shape_positions(x->shape) > 1 << FLT_MANT_DIG) // beyond which an index would be rounded
        return mismatch(graph, "a gather", x->shape, shape);
    shape.batch = x->shape.batch;
    shape.channels *= x->shape.channels;
    struct node node = moved(OP_GATHER, x, shape);
    node.inputs[1] = indices;
    return graph_append(graph, node);
}

struct node *graph_product(struct graph *graph, struct node *a, struct node *b) {
    if (a->shape.batch != b->shape.batch || a->shape.channels != b->shape.channels)
        return mismatch(graph, "a product", a->shape, b->shape);
    struct node node = like(graph, OP_PRODUCT, a, b);
    node.type = TYPE_F32;
    node.shape = (struct shape){a->shape.batch, 1, (int)shape_positions(a->shape),
                                (int)shape_positions(b->shape)};
    return graph_append(graph, node);
}

struct node *graph_mask_bias(struct graph *graph, struct node *logits) {
    struct node node = like(graph, OP_MASK_BIAS, logits, NULL);
    node.type = TYPE_F32;
    return graph_append(graph, node);
}

struct node *graph_window_attention(struct graph *graph, struct node *queries, struct node *keys,
                                    struct node *values, struct node *table, int window,
                                    int shift) {
    assert(shift >= 0 && shift < window);
    struct shape shape = queries->shape;
    int heads = table->shape.channels;
    if (memcmp(&keys->shape, &shape, sizeof shape) != 0 ||
        memcmp(&values->shape, &shape, sizeof shape) != 0 || shape.channels % heads != 0 ||
        table->op != OP_WEIGHT || table->shape.width != (2 * window - 1) * (2 * window - 1))
        return mismatch(graph, "attention in windows", shape, table->shape);
    struct node node = like(graph, OP_WINDOW_ATTENTION, queries, keys);
    node.inputs[ATTENTION_VALUES] = values;
    node.inputs[ATTENTION_BIAS] = table;
    node.attention.heads = heads;
    node.attention.window = window;
    node.attention.shift = shift;
    return graph_append(graph, node);
}

struct node *graph_deformable_attention(struct graph *graph, struct node *values,
                                        struct node *offsets, struct node *logits, int heads,
                                        struct pyramid levels) {
    struct shape shape = values->shape;
    size_t rows = shape.batch * shape_positions(shape), points = logits->shape.channels;
    if (type_is_integer(values->type) || shape.height != 1 ||
        shape.width != pyramid_start(&levels, levels.count) || shape.channels % heads != 0 ||
        points % ((size_t)heads * levels.count) != 0 ||
        shape_count(logits->shape) != rows * points ||
        shape_count(offsets->shape) != rows * points * 2)
        return mismatch(graph, "deformable attention", shape, offsets->shape);
    struct node node = like(graph, OP_DEFORMABLE_ATTENTION, values, offsets);
    node.inputs[DEFORMABLE_LOGITS] = logits;
    node.deformable.heads = heads;
    node.deformable.levels = levels;
    return graph_append(graph, node);
}
