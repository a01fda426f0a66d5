#include "engine/models/layers.h"

#include <stdarg.h>
#include <string.h>

struct scope scope_enter(const struct scope *scope, const char *format, ...) {
    struct scope inner = *scope;
    size_t used = strlen(inner.prefix);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(inner.prefix + used, sizeof inner.prefix - used - 1, format, arguments);
    va_end(arguments);
    inner.prefix[strlen(inner.prefix)] = '.'; // the rest is still zeros
    return inner;
}

struct name {
    char text[192];
};

static struct name full_name(const struct scope *scope, const char *name) {
    struct name full;
    snprintf(full.text, sizeof full.text, "%s%s", scope->prefix, name);
    return full;
}

bool scope_has(const struct scope *scope, const char *name) {
    return tensors_find(scope->tensors, full_name(scope, name).text) != NULL;
}

static struct name shape_text(int rank, const int *dims) {
    struct name shape = {""};
    for (int i = 0; i < rank; i++) {
        size_t used = strlen(shape.text);
        snprintf(shape.text + used, sizeof shape.text - used, dims[i] ? "%s%d" : "%sany",
                 i > 0 ? ", " : "", dims[i]);
    }
    return shape;
}

static bool has_shape(const struct tensor *tensor, int rank, const int *dims) {
    bool fits = tensor->rank == rank && tensor->count > 0;
    for (int i = 0; fits && i < rank; i++)
        fits = dims[i] == ANY_SIZE || dims[i] == tensor->dims[i];
    return fits;
}

struct node *layer_weight(const struct scope *scope, const char *name, int rank, const int *dims,
                          float mean, float deviation) {
    struct graph *graph = scope->graph;
    struct name full = full_name(scope, name);
    struct tensor *tensor = tensors_find(scope->tensors, full.text);
    if (!tensor && scope->random && !graph_failed(graph)) {
        if (!(tensor = tensors_add(scope->tensors, full.text, rank, dims)))
            return graph_fail(graph, STATUS_NO_MEMORY, "out of memory");
        for (size_t i = 0; i < tensor->count; i++)
            tensor->data[i] = mean + deviation * random_normal(scope->random);
    }
    if (!tensor)
        return graph_fail(graph, STATUS_INVALID, "%s: tensor %s is missing", scope->file,
                          full.text);
    if (!tensor->data)
        return graph_fail(graph, STATUS_UNSUPPORTED,
                          "%s: tensor %s is not stored as F32, F16 or BF16", scope->file,
                          full.text);
    if (!has_shape(tensor, rank, dims))
        return graph_fail(graph, STATUS_INVALID, "%s: tensor %s has the shape [%s], not [%s]",
                          scope->file, full.text, shape_text(tensor->rank, tensor->dims).text,
                          shape_text(rank, dims).text);
    return graph_weight(graph, tensor);
}

static struct node *vector(const struct scope *scope, const char *name, int count, float mean) {
    return layer_weight(scope, name, 1, &count, mean, 0);
}

static struct node *weigh_and_add_bias(const struct scope *scope, const char *name, struct node *x,
                                       int rank, const int dims[4], int stride) {
    struct scope layer = scope_enter(scope, "%s", name);
    float deviation = 1 / sqrtf((float)(dims[1] * dims[2] * dims[3]));
    struct node *kernel = layer_weight(&layer, "weight", rank, dims, 0, deviation);
    return graph_conv(scope->graph, x, kernel, vector(&layer, "bias", dims[0], 0), NULL, stride);
}

// LoRA (Hu et al., 2021). A new change is none.
static struct node *low_rank_change(const struct scope *scope, const char *name, struct node *x,
                                    int channels) {
    enum { RANK = 16 };
    struct scope change = scope_enter(scope->changes, "%s%s", scope->prefix, name);
    int width = x->shape.channels;
    struct node *down =
        layer_weight(&change, "down", 2, (int[]){RANK, width}, 0, 1 / sqrtf((float)width));
    struct node *up = layer_weight(&change, "up", 2, (int[]){channels, RANK}, 0, 0);
    return graph_conv(scope->graph, graph_conv(scope->graph, x, down, NULL, NULL, 1), up, NULL,
                      NULL, 1);
}

struct node *layer_linear(const struct scope *scope, const char *name, struct node *x,
                          int channels) {
    struct node *y =
        weigh_and_add_bias(scope, name, x, 2, (int[]){channels, x->shape.channels, 1, 1}, 1);
    return scope->changes ? graph_add(scope->graph, y, low_rank_change(scope, name, x, channels))
                          : y;
}

struct node *layer_unbiased(const struct scope *scope, const char *name, struct node *x,
                            int channels) {
    struct scope layer = scope_enter(scope, "%s", name);
    int dims[] = {channels, x->shape.channels};
    struct node *kernel = layer_weight(&layer, "weight", 2, dims, 0, 1 / sqrtf((float)dims[1]));
    return graph_conv(scope->graph, x, kernel, NULL, NULL, 1);
}

struct node *layer_gate(const struct scope *scope, const char *name, struct node *x, int channels,
                        float resting) {
    struct scope layer = scope_enter(scope, "%s", name);
    struct node *kernel =
        layer_weight(&layer, "weight", 2, (int[]){channels, x->shape.channels}, 0, 0);
    return graph_conv(scope->graph, x, kernel, vector(&layer, "bias", channels, resting), NULL, 1);
}

struct node *layer_conv(const struct scope *scope, const char *name, struct node *x, int channels,
                        int size, int stride) {
    int dims[] = {channels, x->shape.channels, size, size};
    return weigh_and_add_bias(scope, name, x, 4, dims, stride);
}

struct node *layer_norm(const struct scope *scope, const char *name, struct node *x) {
    struct scope layer = scope_enter(scope, "%s", name);
    struct node *gain = vector(&layer, "weight", x->shape.channels, 1);
    return graph_layer_norm(scope->graph, x, gain, vector(&layer, "bias", x->shape.channels, 0));
}

struct node *layer_block(const struct scope *scope, const char *name, struct node *x, int channels,
                         int stride) {
    x = layer_conv(scope, name, x, channels, 3, stride);
    return graph_relu(scope->graph, graph_layer_norm(scope->graph, x, NULL, NULL));
}

struct node *layer_conv_batch_norm(const struct scope *scope, const char *conv_name,
                                   const char *norm_name, struct node *x, int size, int stride) {
    struct graph *graph = scope->graph;
    struct scope conv = scope_enter(scope, "%s", conv_name),
                 norm = scope_enter(scope, "%s", norm_name);
    struct node *kernel =
        layer_weight(&conv, "weight", 4, (int[]){ANY_SIZE, x->shape.channels, size, size}, 0, 0);
    int channels = kernel->shape.batch;
    struct node *weight = vector(&norm, "weight", channels, 1);
    struct node *bias = vector(&norm, "bias", channels, 0);
    struct node *mean = vector(&norm, "running_mean", channels, 0);
    struct node *variance = vector(&norm, "running_var", channels, 1);

    float *gains, *shifts;
    struct node *gain = graph_constant(graph, weight->shape, &gains);
    struct node *shift = graph_constant(graph, weight->shape, &shifts);
    for (int c = 0; c < channels && !graph_failed(graph); c++) {
        if (variance->weight->data[c] < 0)
            return graph_fail(graph, STATUS_INVALID, "%s: tensor %s has a negative variance",
                              scope->file, variance->weight->name);
        gains[c] = weight->weight->data[c] / sqrtf(variance->weight->data[c] + 1e-5f);
        shifts[c] = bias->weight->data[c] - mean->weight->data[c] * gains[c];
    }
    return graph_conv(graph, x, kernel, shift, gain, stride);
}
