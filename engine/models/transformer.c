#include "engine/models/transformer.h"

#include <string.h>

#include "engine/models/int8.h"

struct node *transformer_pixels(struct graph *graph, struct node *image) {
    static const float mean[] = {0.485f, 0.456f, 0.406f}, deviation[] = {0.229f, 0.224f, 0.225f};
    return graph_pixels(graph, image, mean, deviation);
}

static void fill_waves(float *values, int count, int cell, int cells) {
    float along = (float)(cell + 1) / ((float)cells + 1e-6f);
    for (int c = 0; c < count; c++) {
        float frequency = 2 * (float)M_PI / powf(10000, (float)(c - c % 2) / (float)count);
        values[c] = c % 2 == 0 ? sinf(along * frequency) : cosf(along * frequency);
    }
}

// Half of the channels tell the row and half the column, each by sines and cosines in turn.
struct node *transformer_sine_positions(struct graph *graph, struct shape map) {
    float *values;
    struct node *positions = graph_constant(graph, map, &values);
    int half = map.channels / 2;
    for (ptrdiff_t y = 0; y < map.height && !graph_failed(graph); y++) {
        float *line = values + y * map.width * map.channels;
        fill_waves(line, half, (int)y, map.height);
        for (ptrdiff_t x = 0; x < map.width; x++) {
            float *cell = line + x * map.channels;
            if (x > 0)
                memcpy(cell, line, half * sizeof(float));
            if (y > 0)
                memcpy(cell + half, values + x * map.channels + half, half * sizeof(float));
            else
                fill_waves(cell + half, half, (int)x, map.width);
        }
    }
    return positions;
}

struct node *transformer_attend(const struct scope *layer, const char *name, int heads,
                                struct node *x, struct node *queries, struct node *keys,
                                struct node *values, struct node *bias) {
    struct scope attention = scope_enter(layer, "%s", name);
    int width = x->shape.channels;
    queries = layer_linear(&attention, "q_proj", queries, width);
    keys = layer_linear(&attention, "k_proj", keys, width);
    values = layer_linear(&attention, "v_proj", values, width);
    struct node *y = graph_attention(layer->graph, queries, keys, values, bias, heads);
    return graph_add(layer->graph, layer_linear(&attention, "out_proj", y, width), x);
}

struct node *transformer_feed_forward(const struct scope *layer, int hidden, struct node *x) {
    struct node *y = layer_linear(layer, "fc1", int8_point(layer, "fc1", x, INT8_CENTRED), hidden);
    y = int8_point(layer, "fc2", graph_relu(layer->graph, y), INT8_POSITIVE);
    y = layer_linear(layer, "fc2", y, x->shape.channels);
    return layer_norm(layer, "final_layer_norm", graph_add(layer->graph, y, x));
}
