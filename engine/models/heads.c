// Each map is cropped to the object's window at a resolution that suits its stride. A small U-Net
// then decides which object is meant at 16x16 and below, and finds its edge at 32x32 from the early
// features and at 64x64 from the pixels.
#include "engine/models/heads.h"

#include "engine/engine.h"

static const float WINDOW_SCALE = 1.25f;

enum map { MAP_PIXELS, MAP_EDGES, MAP_TEXTURE, MAP_PARTS, MAP_OBJECTS, MAP_SCENE };

static const struct {
    const char *name;
    enum feature feature;
    int stride;
    int channels; // 0 to keep the feature as it is
    int side;     // of its crop
} map_table[HEADS_MAP_COUNT] = {
    [MAP_PIXELS] = {"pixels", FEATURE_PIXELS, 1, 0, HEADS_MASK_SIDE},
    [MAP_EDGES] = {"edges", FEATURE_STRIDE_4, 4, 32, 32},
    [MAP_TEXTURE] = {"texture", FEATURE_STRIDE_8, 8, 32, 32},
    [MAP_PARTS] = {"parts", FEATURE_STRIDE_8, 8, 96, 16},
    [MAP_OBJECTS] = {"objects", FEATURE_STRIDE_16, 16, 96, 16},
    [MAP_SCENE] = {"scene", FEATURE_MEMORY, 32, 96, 16},
};

struct box heads_window(struct box box) {
    return box_scale(box, WINDOW_SCALE);
}

void heads_narrow(const struct scope *adapter, struct node *const features[FEATURE_COUNT],
                  struct node *maps[HEADS_MAP_COUNT]) {
    struct scope narrow = scope_enter(adapter, "narrow");
    for (int i = 0; i < HEADS_MAP_COUNT; i++) {
        maps[i] = features[map_table[i].feature];
        if (map_table[i].channels > 0)
            maps[i] = layer_linear(&narrow, map_table[i].name, maps[i], map_table[i].channels);
    }
}

// A ResNet's value lies on the first pixel of its cell, and not in the middle.
static struct node *crop(const struct scope *adapter, enum map map, struct node *x,
                         struct node *windows) {
    int side = map_table[map].side;
    x = graph_crop(adapter->graph, x, windows, 0.5f / (float)map_table[map].stride, side, side);
    struct scope norms = scope_enter(adapter, "norm");
    return map == MAP_PIXELS ? x : layer_norm(&norms, map_table[map].name, x);
}

// `x`, stretched or shrunk to the size of `onto`, added to it.
static struct node *merge(struct graph *graph, struct node *onto, struct node *x) {
    return graph_add(graph, onto, graph_resize(graph, x, onto->shape.height, onto->shape.width));
}

static struct node *pool(struct graph *graph, struct node *x, int height, int width) {
    struct shape flat = {x->shape.batch, 1, 1, height * width * x->shape.channels};
    return graph_reshape(graph, graph_resize(graph, x, height, width), flat);
}

// Which of the things in the window is the query's, at 16x16.
static struct node *find_object(const struct scope *mask, struct node *const crops[],
                                struct node *queries) {
    struct graph *graph = mask->graph;
    struct shape shape = crops[MAP_SCENE]->shape;
    int width = shape.channels, deep = 128;
    struct node *x = graph_add(graph, crops[MAP_PARTS], crops[MAP_OBJECTS]);
    struct node *wanted = layer_gate(mask, "query_gain", queries, width, 1);
    x = graph_add(graph, x, graph_multiply(graph, crops[MAP_SCENE], wanted));
    x = graph_add(graph, x, layer_gate(mask, "query_bias", queries, width, 0));
    int grid[] = {shape.height, shape.width, width};
    x = graph_relu(graph, graph_add(graph, x, layer_weight(mask, "places", 3, grid, 0, 0.1f)));

    struct node *at_16 = layer_block(mask, "down_16", x, width, 1);
    struct node *at_8 =
        layer_block(mask, "at_8", layer_block(mask, "down_8", at_16, deep, 2), deep, 1);
    struct node *at_4 =
        layer_block(mask, "at_4", layer_block(mask, "down_4", at_8, deep, 2), deep, 1);
    at_8 = layer_block(mask, "up_8", merge(graph, at_8, at_4), width, 1);
    return layer_block(mask, "up_16", merge(graph, at_16, at_8), width, 1);
}

static struct node *find_edge(const struct scope *mask, struct node *const crops[],
                              struct node *object) {
    struct graph *graph = mask->graph;
    int width = crops[MAP_EDGES]->shape.channels, fine = 16;
    struct node *x = graph_add(graph, crops[MAP_EDGES], crops[MAP_TEXTURE]);
    x = graph_relu(graph, merge(graph, x, layer_conv(mask, "up_32", object, width, 3, 1)));
    struct node *y = graph_relu(graph, layer_conv(mask, "at_32.0", x, width, 3, 1));
    x = graph_relu(graph, graph_add(graph, layer_conv(mask, "at_32.1", y, width, 3, 1), x));

    y = layer_conv(mask, "pixels", crops[MAP_PIXELS], fine, 3, 1);
    x = graph_relu(graph, merge(graph, y, layer_linear(mask, "up_64", x, fine)));
    x = graph_relu(graph, layer_conv(mask, "at_64", x, fine, 3, 1));
    return graph_cast(graph, layer_linear(mask, "logits", x, 1), TYPE_F32);
}

static struct node *judge(const struct scope *quality, struct node *object, struct node *inside,
                          struct node *queries) {
    struct graph *graph = quality->graph;
    struct node *x = layer_linear(quality, "object", object, 32);
    x = graph_relu(graph, graph_add(graph, x, layer_conv(quality, "mask", inside, 32, 3, 1)));
    x = layer_linear(quality, "cells", pool(graph, x, 4, 4), 64);
    x = graph_relu(graph, graph_add(graph, x, layer_linear(quality, "query", queries, 64)));
    return graph_cast(graph, layer_linear(quality, "logit", x, 1), TYPE_F32);
}

// Colour and texture are pooled inside the mask alone, so that neither the background nor an
// occluder counts, and in bands from top to bottom, so that a shirt differs from trousers.
static struct node *embed(const struct scope *look, struct node *const crops[],
                          struct node *inside) {
    enum { WIDTH = 96, BANDS = 4 };
    struct graph *graph = look->graph;
    struct node *x = NULL;
    for (int i = MAP_PIXELS; i <= MAP_OBJECTS; i++) {
        struct node *y = crops[i];
        if (y->shape.width != inside->shape.width)
            y = graph_resize(graph, y, inside->shape.height, inside->shape.width);
        y = layer_linear(look, map_table[i].name, y, WIDTH);
        x = x ? graph_add(graph, y, x) : y;
    }
    x = graph_relu(graph, layer_linear(look, "mix", graph_relu(graph, x), WIDTH));
    x = layer_norm(look, "norm", pool(graph, graph_multiply(graph, x, inside), BANDS, 1));
    return graph_cast(graph, layer_linear(look, "embedding", x, ENGINE_EMBEDDING_SIZE), TYPE_F32);
}

struct heads_outputs heads_describe(const struct scope *adapter,
                                    struct node *const maps[HEADS_MAP_COUNT], struct node *windows,
                                    struct node *queries) {
    struct graph *graph = adapter->graph;
    struct scope mask = scope_enter(adapter, "mask"), look = scope_enter(adapter, "look");
    struct scope quality = scope_enter(adapter, "quality");
    struct node *crops[HEADS_MAP_COUNT];
    for (int i = 0; i < HEADS_MAP_COUNT; i++)
        crops[i] = crop(adapter, i, maps[i], windows);
    queries = graph_cast(graph, queries, graph->type);

    struct node *object = find_object(&mask, crops, queries);
    struct heads_outputs outputs = {.logits = find_edge(&mask, crops, object)};
    struct node *inside = graph_resize(graph, graph_detach(graph, outputs.logits),
                                       object->shape.height, object->shape.width);
    inside = graph_sigmoid(graph, inside);
    outputs.quality = judge(&quality, object, inside, queries);
    outputs.embedding = embed(&look, crops, inside);
    return outputs;
}
