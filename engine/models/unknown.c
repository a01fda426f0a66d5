// A small feature pyramid: down from stride 16 to 64, to see large objects whole, and up again to
// stride 8 for small ones. Each level answers for objects a few cells wide.
#include "engine/models/unknown.h"

enum { WIDTH = 80, FINE_WIDTH = 48, SCRATCH_WIDTH = 16 };

unsigned unknown_parts_in(const struct tensors *adapter) {
    return (tensors_find(adapter, UNKNOWN_PREFIX "scratch.0.weight") ? UNKNOWN_SCRATCH : 0) |
           (tensors_find(adapter, UNKNOWN_PREFIX "fusion.0.weight") ? UNKNOWN_FUSION : 0);
}

static struct node *narrow(const struct scope *scope, const char *name, struct node *x,
                           int channels) {
    return graph_layer_norm(scope->graph, layer_linear(scope, name, x, channels), NULL, NULL);
}

// `x`, stretched to twice its size, added to `onto`. Each value lies on its cell's first pixel.
static struct node *merge(struct graph *graph, struct node *onto, struct node *x) {
    return graph_add(graph, onto,
                     graph_crop(graph, x, NULL, 0.25f, onto->shape.height, onto->shape.width));
}

// ScratchNet. Its kernels are spatial, since the engine sees one frame at a time.
static struct node *scratch(const struct scope *scope, struct node *pixels) {
    struct graph *graph = scope->graph;
    struct node *x = layer_conv(scope, "scratch.0", pixels, SCRATCH_WIDTH, 5, 4);
    x = graph_relu(graph, graph_layer_norm(graph, x, NULL, NULL));
    return layer_norm(scope, "scratch.norm", layer_conv(scope, "scratch.1", x, WIDTH, 5, 4));
}

static struct node *fuse_layers(const struct scope *scope, unsigned parts,
                                struct node *const inputs[UNKNOWN_INPUT_COUNT]) {
    struct scope fusion = scope_enter(scope, "fusion");
    struct node *x = layer_linear(scope, "memory", inputs[UNKNOWN_MEMORY], WIDTH);
    for (int i = 0; parts & UNKNOWN_FUSION && i < UNKNOWN_MAX_LAYERS; i++) {
        const char name[] = {(char)('0' + i), '\0'};
        if (inputs[UNKNOWN_LAYERS + i])
            x = graph_add(scope->graph,
                          layer_linear(&fusion, name, inputs[UNKNOWN_LAYERS + i], WIDTH), x);
    }
    return graph_layer_norm(scope->graph, x, NULL, NULL);
}

static void build_levels(const struct scope *scope, unsigned parts,
                         struct node *const inputs[UNKNOWN_INPUT_COUNT],
                         struct node *levels[UNKNOWN_LEVELS]) {
    struct graph *graph = scope->graph;
    struct node *at_8 = narrow(scope, "stride_8", inputs[UNKNOWN_STRIDE_8], FINE_WIDTH);
    struct node *x = narrow(scope, "stride_16", inputs[UNKNOWN_STRIDE_16], WIDTH);
    x = graph_add(graph, layer_conv(scope, "down_8", at_8, WIDTH, 3, 2), x);
    if (parts & UNKNOWN_SCRATCH)
        x = graph_add(graph, x, scratch(scope, inputs[UNKNOWN_PIXELS]));
    struct node *at_16 = layer_block(scope, "at_16", graph_relu(graph, x), WIDTH, 1);

    x = graph_add(graph, layer_block(scope, "down_16", at_16, WIDTH, 2),
                  fuse_layers(scope, parts, inputs));
    levels[2] = layer_block(scope, "at_32", x, WIDTH, 1);
    levels[3] = layer_block(scope, "down_32", levels[2], WIDTH, 2);
    levels[1] = layer_block(scope, "up_16", merge(graph, at_16, levels[2]), WIDTH, 1);
    x = merge(graph, at_8, layer_linear(scope, "up_8", levels[1], FINE_WIDTH));
    levels[0] = layer_block(scope, "at_8", graph_relu(graph, x), FINE_WIDTH, 1);
}

struct unknown_outputs unknown_build(const struct scope *adapter, unsigned parts,
                                     struct node *const inputs[UNKNOWN_INPUT_COUNT]) {
    struct graph *graph = adapter->graph;
    struct scope scope = scope_enter(adapter, "unknown"), answers = scope_enter(&scope, "answers");
    struct node *levels[UNKNOWN_LEVELS], *all = NULL;
    build_levels(&scope, parts, inputs, levels);
    for (int i = 0; i < UNKNOWN_LEVELS; i++) {
        const char name[] = {(char)('0' + i), '\0'};
        struct node *more = layer_gate(&answers, name, levels[i], ANSWER_COUNT, 0);
        all = all ? graph_concat(graph, all, more) : more;
    }
    struct unknown_outputs outputs = {.answers = graph_cast(graph, all, TYPE_F32)};
    if (parts & UNKNOWN_OBJECTNESS)
        outputs.objectness =
            graph_cast(graph,
                       layer_conv(&scope, "objectness", levels[UNKNOWN_OBJECTNESS_LEVEL],
                                  UNKNOWN_OBJECTNESS_TAPS, 3, 1),
                       TYPE_F32);
    return outputs;
}
