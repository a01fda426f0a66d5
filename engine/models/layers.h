// Layers that find their weights by name, as PyTorch modules do, so that model code reads like the
// checkpoint. A missing or misshapen tensor fails the graph, naming the tensor and its file.
#pragma once

#include "base/random.h"
#include "engine/graph/graph.h"

struct int8_probes;

struct scope {
    struct graph *graph;
    struct tensors *tensors;
    const char *file;       // for messages
    struct random *random;  // if set, a missing tensor is created, ready to be trained
    struct tensors *ranges; // the adapter, if values are to be rounded to 8 bits or probed
    struct int8_probes *probes;
    const struct scope *changes; // if set, it holds a change of low rank to each linear layer
    char prefix[128];            // empty, or ending in a dot
};

// A size that the checkpoint decides.
enum { ANY_SIZE = 0 };

struct scope scope_enter(const struct scope *scope, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
bool scope_has(const struct scope *scope, const char *name);

// A new tensor is drawn around `mean` with the given deviation.
struct node *layer_weight(const struct scope *scope, const char *name, int rank, const int *dims,
                          float mean, float deviation);

struct node *layer_linear(const struct scope *scope, const char *name, struct node *x,
                          int channels);
struct node *layer_unbiased(const struct scope *scope, const char *name, struct node *x,
                            int channels);
// A linear layer that, when new, ignores `x` and gives `resting`.
struct node *layer_gate(const struct scope *scope, const char *name, struct node *x, int channels,
                        float resting);
struct node *layer_conv(const struct scope *scope, const char *name, struct node *x, int channels,
                        int size, int stride);
struct node *layer_norm(const struct scope *scope, const char *name, struct node *x);
// A 3x3 convolution, a layer norm with no weights, and a ReLU.
struct node *layer_block(const struct scope *scope, const char *name, struct node *x, int channels,
                         int stride);

// A convolution with no bias, and the frozen batch norm that follows it.
struct node *layer_conv_batch_norm(const struct scope *scope, const char *conv_name,
                                   const char *norm_name, struct node *x, int size, int stride);
