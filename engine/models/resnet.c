#include "engine/models/resnet.h"

#include "base/macros.h"
#include "engine/models/int8.h"

enum {
    STEM_STRIDE = 4,
    STEM_REACH = 2,        // the rows of its result, each way, whose pixels one of them reads
    BAND_PIXELS = 1 << 20, // for which its convolution makes 64 MiB
};

bool resnet_rename(struct tensors *tensors, const char *prefix) {
    static const char *const names[][2] = {
        {".embedder.embedder.convolution.", ".conv1."},
        {".embedder.embedder.normalization.", ".bn1."},
        {".encoder.stages.0.layers.", ".layer1."},
        {".encoder.stages.1.layers.", ".layer2."},
        {".encoder.stages.2.layers.", ".layer3."},
        {".encoder.stages.3.layers.", ".layer4."},
        {".layer.0.convolution.", ".conv1."},
        {".layer.1.convolution.", ".conv2."},
        {".layer.2.convolution.", ".conv3."},
        {".layer.0.normalization.", ".bn1."},
        {".layer.1.normalization.", ".bn2."},
        {".layer.2.normalization.", ".bn3."},
        {".shortcut.convolution.", ".downsample.0."},
        {".shortcut.normalization.", ".downsample.1."},
    };
    return tensors_rename(tensors, prefix, names, COUNT_OF(names));
}

static struct node *activate(const struct scope *scope, const char *name, struct node *x) {
    return int8_point(scope, name, graph_relu(scope->graph, x), INT8_POSITIVE);
}

static struct node *bottleneck(const struct scope *block, struct node *x, int stride) {
    struct node *y = activate(block, "act1", layer_conv_batch_norm(block, "conv1", "bn1", x, 1, 1));
    y = activate(block, "act2", layer_conv_batch_norm(block, "conv2", "bn2", y, 3, stride));
    y = layer_conv_batch_norm(block, "conv3", "bn3", y, 1, 1);
    if (scope_has(block, "downsample.0.weight") || scope_has(block, "downsample.1.weight")) {
        x = layer_conv_batch_norm(block, "downsample.0", "downsample.1", x, 1, stride);
        // One of the two must be stored. After the stem, the shortcut has twice the branch's range.
        if (stride == 1)
            y = int8_point(block, "branch", y, INT8_SIGNED);
        else
            x = int8_point(block, "downsample", x, INT8_SIGNED);
    }
    return activate(block, "act3", graph_add(block->graph, y, x));
}

// It stays wide: rounding it costs more accuracy than rounding all that follows.
static struct node *stem(const struct scope *scope, struct node *pixels) {
    struct node *x = layer_conv_batch_norm(scope, "conv1", "bn1", pixels, 7, 2);
    x = graph_max_pool(scope->graph, graph_relu(scope->graph, x), 3, 2);
    return int8_point(scope, "stem", x, INT8_POSITIVE);
}

static struct node *rows_of(struct graph *graph, struct node *x, int top, int bottom) {
    int width = x->shape.width;
    return graph_slice(graph, x, top * width, MIN(bottom, x->shape.height) - top, width);
}

struct node *resnet_stem(const struct scope *scope, struct node *pixels, int bands) {
    if (bands == 1)
        return stem(scope, pixels);
    struct graph *graph = scope->graph;
    struct node *all = NULL;
    int rows = (pixels->shape.height + STEM_STRIDE - 1) / STEM_STRIDE;
    for (int i = 0; i < bands; i++) {
        int top = i * rows / bands, bottom = (i + 1) * rows / bands;
        int first = MAX(top - STEM_REACH, 0), end = bottom + STEM_REACH;
        struct node *band =
            stem(scope, rows_of(graph, pixels, first * STEM_STRIDE, end * STEM_STRIDE));
        band = rows_of(graph, band, top - first, bottom - first);
        all = all ? graph_stack(graph, all, band) : band;
    }
    return all;
}

void resnet_build(const struct scope *scope, struct node *pixels,
                  struct node *stages[RESNET_STAGES]) {
    int bands = (int)((shape_positions(pixels->shape) + BAND_PIXELS - 1) / BAND_PIXELS);
    struct node *x = resnet_stem(scope, pixels, scope->probes ? 1 : bands); // a probe sees all
    for (int stage = 0; stage < RESNET_STAGES; stage++) {
        for (int i = 0;; i++) {
            struct scope block = scope_enter(scope, "layer%d.%d", stage + 1, i);
            if (i > 0 && !scope_has(&block, "conv1.weight") && !scope_has(&block, "conv2.weight"))
                break;
            x = bottleneck(&block, x, i == 0 && stage > 0 ? 2 : 1);
        }
        stages[stage] = x;
    }
}
