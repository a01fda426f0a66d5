// A network as a list of typed operators, in the order in which they run. Model code builds it, the
// trainer differentiates it and a back end plans it; none of them knows the others.
//
// Building never fails on the spot. The first wrong shape, missing tensor or failed allocation is
// kept in `status`, and later calls return a harmless placeholder, so a network reads like its
// paper and is checked once, at the end.
#pragma once

#include "proto/safetensors.h"

enum type { TYPE_F32, TYPE_BF16, TYPE_U8, TYPE_S8 };

// What the integers of an 8-bit value stand for.
struct scale {
    float step; // the value is its integer times this
    // By channel, and borrowed. Gains are for a value that only convolutions read: it is their
    // input times these. Means are those of that input, on typical pictures.
    const float *gains, *means;
    bool centred; // the means were taken off, and the linear layers that read it put them back
};

// Every value is a batch of maps, stored channels last. A sequence of tokens is a map one high.
struct shape {
    int batch, height, width, channels;
};

enum op {
    OP_INPUT,
    OP_WEIGHT,
    OP_PIXELS,     // (bytes)
    OP_COPY,       // (x), into another type or shape
    OP_BROADCAST,  // (x)
    OP_ADD,        // (a, b)
    OP_MULTIPLY,   // (a, b)
    OP_RELU,       // (x)
    OP_SIGMOID,    // (x)
    OP_LAYER_NORM, // (x, gain, bias), the last two optional
    OP_CONV,       // see enum conv_input
    OP_MAX_POOL,   // (x)
    OP_RESAMPLE,   // (x, windows), the last optional
    OP_ATTENTION,  // see enum attention_input
    OP_CONCAT,     // (a, b)
    OP_SLICE,      // (x)
    OP_GELU,       // (x)
    OP_GROUP_NORM, // (x, gain, bias)
    OP_GATHER,     // (x, indices)
    OP_PRODUCT,    // (a, b)
    OP_MASK_BIAS,  // (logits)

    OP_WINDOW_ATTENTION,     // see enum attention_input; its bias is the table
    OP_DEFORMABLE_ATTENTION, // see enum deformable_input

    // What differentiation adds. Each takes the gradient of its operator's result first.
    OP_SUM,                  // (gradient), undoing a broadcast
    OP_RELU_GRADIENT,        // (gradient, the result)
    OP_LAYER_NORM_GRADIENT,  // (gradient, x)
    OP_CONV_INPUT_GRADIENT,  // (gradient, kernel)
    OP_CONV_KERNEL_GRADIENT, // (gradient, x)
    OP_RESAMPLE_GRADIENT,    // (gradient, windows)
    OP_ATTENTION_GRADIENT,   // (gradient, and attention's inputs)
    OP_COUNT,
};

// For messages and profiles.
const char *op_name(enum op op);

// Only the first two are needed. The residual is the planner's to fill.
enum conv_input { CONV_X, CONV_KERNEL, CONV_BIAS, CONV_GAIN, CONV_RESIDUAL, NODE_MAX_INPUTS };

// The last is optional.
enum attention_input { ATTENTION_QUERIES, ATTENTION_KEYS, ATTENTION_VALUES, ATTENTION_BIAS };

enum deformable_input { DEFORMABLE_VALUES, DEFORMABLE_OFFSETS, DEFORMABLE_LOGITS };

// Maps of several sizes, which lie one after another in a sequence.
enum { PYRAMID_MAX_LEVELS = 4 };
struct pyramid {
    int count, heights[PYRAMID_MAX_LEVELS], widths[PYRAMID_MAX_LEVELS];
};

enum { NO_PORT = -1, GRAPH_MAX_PORTS = 64 };

struct node {
    enum op op;
    enum type type;
    struct scale scale;
    struct shape shape;
    struct node *inputs[NODE_MAX_INPUTS];
    int index; // in the graph
    int port;  // which of the caller's buffers holds it, or NO_PORT
    union {
        const struct tensor *weight; // OP_WEIGHT
        struct {
            float mean[3], deviation[3]; // on a scale of 0 to 1
        } pixels;
        struct {
            bool detached; // no gradient passes
        } copy;
        struct {
            int size, stride; // padded by size / 2 all round
            bool relu, gelu;  // fused by the planner; at most one of them
        } window;             // convolutions and pools
        struct {
            float centre; // where in its cell a source value lies; 0.5 is the middle
            bool sharp;   // the filter does not widen
        } resample;
        struct {
            int heads;
            enum attention_input by; // of a gradient
            int window, shift;       // of OP_WINDOW_ATTENTION
        } attention;
        struct {
            int heads;
            struct pyramid levels;
        } deformable;
        struct {
            int groups;
        } norm;
        struct {
            size_t first_position;
        } slice;
    };
};

struct graph {
    struct node **nodes;
    int count;
    int forward_count; // in a differentiated graph, where the backward pass begins; else 0
    enum type type;    // in which new values are stored. A model may widen it for a while
    uint64_t kept;     // a bit for each port; see graph_keep
    struct tensors constants;
    struct status status;
    struct node placeholder;
};

struct graph *graph_create(enum type type);
void graph_destroy(struct graph *graph);

static inline bool graph_failed(const struct graph *graph) {
    return graph->status.code != STATUS_OK;
}

// Keeps the first failure, and returns the placeholder.
struct node *graph_fail(struct graph *graph, enum status_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Appends a copy of `node`, unchecked. The builders below are made of it.
struct node *graph_append(struct graph *graph, struct node node);

// Inputs and outputs live in buffers that the caller passes to each run, numbered by `port`.
struct node *graph_input(struct graph *graph, int port, enum type type, struct shape shape);
void graph_output(struct graph *graph, int port, struct node *x);
// The input or output at a port, or NULL.
const struct node *graph_port(const struct graph *graph, int port);
// An input that takes what `source` has at the same port.
struct node *graph_input_from(struct graph *graph, int port, const struct graph *source);
// The same for `count` ports in a row.
void graph_output_all(struct graph *graph, int first, struct node *const *nodes, int count);
void graph_input_all(struct graph *graph, int first, struct node **nodes, int count,
                     const struct graph *source);

// Says of `count` outputs in a row that only other graphs read them. They then stay on a GPU.
void graph_keep(struct graph *graph, int first, int count);
// Whether a node that has a port is such an output, or an input from one.
static inline bool graph_keeps(const struct graph *graph, const struct node *node) {
    return node->port < GRAPH_MAX_PORTS && graph->kept >> node->port & 1;
}

// A borrowed tensor. Its dimensions fill the shape from the channels backwards.
struct node *graph_weight(struct graph *graph, const struct tensor *tensor);
// Zeros that the graph owns, for the caller to fill through `values` unless the graph has failed.
struct node *graph_constant(struct graph *graph, struct shape shape, float **values);
struct node *graph_scalar(struct graph *graph, float value);

// RGB bytes to (x / 255 - mean) / deviation.
struct node *graph_pixels(struct graph *graph, struct node *bytes, const float mean[3],
                          const float deviation[3]);
struct node *graph_cast(struct graph *graph, struct node *x, enum type type);
// Rounds to an 8-bit type, and clips. A convolution of the result multiplies in 8 bits too.
struct node *graph_round(struct graph *graph, struct node *x, enum type type, struct scale scale);
struct node *graph_reshape(struct graph *graph, struct node *x, struct shape shape);
struct node *graph_detach(struct graph *graph, struct node *x);

// Repeats `x` along the batch, the map or the channels, wherever it has only one.
struct node *graph_broadcast(struct graph *graph, struct node *x, struct shape shape);
// `b` is broadcast to the shape of `a`.
struct node *graph_add(struct graph *graph, struct node *a, struct node *b);
struct node *graph_multiply(struct graph *graph, struct node *a, struct node *b);
struct node *graph_relu(struct graph *graph, struct node *x);
struct node *graph_sigmoid(struct graph *graph, struct node *x);
struct node *graph_gelu(struct graph *graph, struct node *x); // the exact one, by erf

// Over the channels, with an epsilon of 1e-5.
struct node *graph_layer_norm(struct graph *graph, struct node *x, struct node *gain,
                              struct node *bias);
// Over each map and each of `groups` runs of channels, with the same epsilon.
struct node *graph_group_norm(struct graph *graph, struct node *x, struct node *gain,
                              struct node *bias, int groups);

// `kernel` is a weight of [out, in, size, size], or of [out, in] for a linear layer. The result is
// gain * (kernel * x) + bias. A kernel always comes with the same gain and 8-bit scales, which
// back ends fold in.
struct node *graph_conv(struct graph *graph, struct node *x, struct node *kernel, struct node *bias,
                        struct node *gain, int stride);
struct node *graph_max_pool(struct graph *graph, struct node *x, int size, int stride);

// Cuts a `struct box` of `windows` [n, 1, 1, 4], in fractions of the map, out of the one map `x`,
// and stretches it to height x width. The filter is a triangle that widens when shrinking, and
// edges repeat. `centre` is where in its cell each value of `x` lies.
struct node *graph_crop(struct graph *graph, struct node *x, struct node *windows, float centre,
                        int height, int width);
// The same filter, on each whole map of a batch.
struct node *graph_resize(struct graph *graph, struct node *x, int height, int width);
// Plain bilinear, which skips values when it shrinks.
struct node *graph_interpolate(struct graph *graph, struct node *x, int height, int width);

// softmax(queries . keys / sqrt(head size) + bias) . values, over all positions of each map. The
// heads share `bias`, which is NULL or [batch or 1, 1, queries, keys] in fp32, and has no gradient.
// It is finite: ATTENTION_BLOCKED hides a key.
#define ATTENTION_BLOCKED (-1e9f)
struct node *graph_attention(struct graph *graph, struct node *queries, struct node *keys,
                             struct node *values, struct node *bias, int heads);

// The positions of `a` and then those of `b`, as a sequence.
struct node *graph_concat(struct graph *graph, struct node *a, struct node *b);
// The rows of `a` and then those of `b`, stored as `a` is.
struct node *graph_stack(struct graph *graph, struct node *a, struct node *b);
// The positions of `x` from `first` on, as a map of height x width.
struct node *graph_slice(struct graph *graph, struct node *x, int first, int height, int width);

// `indices` is a weight of [1, height, width, k]: positions of `x`, or -1 for zeros. The result is
// height x width, and has the channels of those k positions side by side.
struct node *graph_gather(struct graph *graph, struct node *x, struct node *indices);

// The dot product of each position of `a` with each of `b`: [batch, 1, a's, b's], in fp32.
struct node *graph_product(struct graph *graph, struct node *a, struct node *b);
// A bias of attention, in fp32, that hides the keys whose logits are negative. A query that would
// be left with none sees them all. No gradient passes.
struct node *graph_mask_bias(struct graph *graph, struct node *logits);

// Swin's attention. The maps are padded with zeros to whole windows, rolled up and left by `shift`,
// and attended within each window. `table` is a weight of [(2 window - 1)^2, heads]: the bias for
// each query's row less its key's, and within that for the columns, both from the lowest. Two
// tokens of which only one has come round an edge get WINDOW_APART as well.
#define WINDOW_APART (-100.0f)
struct node *graph_window_attention(struct graph *graph, struct node *queries, struct node *keys,
                                    struct node *values, struct node *table, int window, int shift);

// Deformable DETR's attention, of a sequence of `levels` to itself. Each position has a logit for
// each head, level and point, in that order, and an offset (x, y) for each, in cells of that level
// from its own centre. Values are sampled bilinearly, with zeros outside, and weighed by the
// softmax of a head's logits.
struct node *graph_deformable_attention(struct graph *graph, struct node *values,
                                        struct node *offsets, struct node *logits, int heads,
                                        struct pyramid levels);

// Where a level begins; for one past the last, the sequence's length.
static inline int pyramid_start(const struct pyramid *levels, int level) {
    int start = 0;
    for (int i = 0; i < level; i++)
        start += levels->heights[i] * levels->widths[i];
    return start;
}

static inline size_t type_bytes(enum type type) {
    return type == TYPE_F32 ? 4 : type == TYPE_BF16 ? 2 : 1;
}

static inline bool type_is_integer(enum type type) {
    return type == TYPE_U8 || type == TYPE_S8;
}

static inline size_t shape_positions(struct shape shape) {
    return (size_t)shape.height * shape.width;
}

static inline size_t shape_count(struct shape shape) {
    return shape.batch * shape_positions(shape) * shape.channels;
}

static inline size_t node_bytes(const struct node *node) {
    return shape_count(node->shape) * type_bytes(node->type);
}
