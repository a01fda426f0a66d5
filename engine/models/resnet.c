#include "engine/models/resnet.h"

static struct node *bottleneck(const struct scope *block, struct node *x, int stride) {
    struct graph *graph = block->graph;
    struct node *y = graph_relu(graph, layer_conv_batch_norm(block, "conv1", "bn1", x, 1, 1));
    y = graph_relu(graph, layer_conv_batch_norm(block, "conv2", "bn2", y, 3, stride));
    if (scope_has(block, "downsample.0.weight") || scope_has(block, "downsample.1.weight"))
        x = layer_conv_batch_norm(block, "downsample.0", "downsample.1", x, 1, stride);
    return graph_relu(graph,
                      graph_add(graph, layer_conv_batch_norm(block, "conv3", "bn3", y, 1, 1), x));
}

void resnet_build(const struct scope *scope, struct node *pixels,
                  struct node *stages[RESNET_STAGES]) {
    struct node *x = layer_conv_batch_norm(scope, "conv1", "bn1", pixels, 7, 2);
    x = graph_max_pool(scope->graph, graph_relu(scope->graph, x), 3, 2);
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
