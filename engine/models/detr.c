// Every layer is post-norm. Positions are added to queries and keys, and never to values.
#include "engine/models/detr.h"

#include <string.h>

#include "base/macros.h"
#include "engine/models/int8.h"
#include "engine/models/resnet.h"

enum { MAX_CONFIG_SIZE = 1 << 14 };

// A setting that is absent has transformers' default, which is the value that we implement.
static bool expect_text(json_t *json, const char *key, const char *wanted, struct status *status) {
    const char *value = json_string_value(json_object_get(json, key));
    return !value || strcmp(value, wanted) == 0 ||
           FAIL(status, STATUS_UNSUPPORTED, "%s is \"%s\", and only \"%s\" is supported", key,
                value, wanted);
}

bool detr_config_parse(struct detr_config *config, json_t *json, struct status *status) {
    if (!expect_text(json, "activation_function", "relu", status) ||
        !expect_text(json, "position_embedding_type", "sine", status))
        return false;
    if (json_is_true(json_object_get(json, "dilation")))
        return FAIL(status, STATUS_UNSUPPORTED, "a dilated backbone is not supported");

    const struct {
        const char *key;
        int *value;
    } sizes[] = {
        {"d_model", &config->width},
        {"num_queries", &config->queries},
        {"encoder_layers", &config->encoder.layers},
        {"encoder_attention_heads", &config->encoder.heads},
        {"encoder_ffn_dim", &config->encoder.feed_forward},
        {"decoder_layers", &config->decoder.layers},
        {"decoder_attention_heads", &config->decoder.heads},
        {"decoder_ffn_dim", &config->decoder.feed_forward},
    };
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        json_int_t value = json_integer_value(json_object_get(json, sizes[i].key));
        if (value < 1 || value > MAX_CONFIG_SIZE)
            return FAIL(status, STATUS_INVALID, "%s must be a whole number from 1 to %d",
                        sizes[i].key, MAX_CONFIG_SIZE);
        *sizes[i].value = (int)value;
    }
    if (config->width % config->encoder.heads != 0 || config->width % config->decoder.heads != 0)
        return FAIL(status, STATUS_INVALID, "d_model must be a multiple of the attention heads");
    config->labels = (int)json_object_size(json_object_get(json, "id2label"));
    return true;
}

// Half of the channels tell the row and half the column, each by sines and cosines in turn.
static struct node *sine_positions(struct graph *graph, struct shape map) {
    float *values;
    struct node *positions = graph_constant(graph, map, &values);
    int half = map.channels / 2;
    for (int c = 0; c < 2 * half && !graph_failed(graph); c++) {
        int pair = c % half / 2;
        float frequency = 2 * (float)M_PI / powf(10000, 2 * (float)pair / (float)half);
        for (int y = 0; y < map.height; y++) {
            for (int x = 0; x < map.width; x++) {
                float along = c < half ? (float)(y + 1) / ((float)map.height + 1e-6f)
                                       : (float)(x + 1) / ((float)map.width + 1e-6f);
                values[((size_t)y * map.width + x) * map.channels + c] =
                    c % half % 2 == 0 ? sinf(along * frequency) : cosf(along * frequency);
            }
        }
    }
    return positions;
}

// `x` attends by `queries`, and the result is added to it.
static struct node *attend(const struct scope *layer, const char *name, int heads, struct node *x,
                           struct node *queries, struct node *keys, struct node *values,
                           struct node *bias) {
    struct scope attention = scope_enter(layer, "%s", name);
    int width = x->shape.channels;
    queries = layer_linear(&attention, "q_proj", queries, width);
    keys = layer_linear(&attention, "k_proj", keys, width);
    values = layer_linear(&attention, "v_proj", values, width);
    struct node *y = graph_attention(layer->graph, queries, keys, values, bias, heads);
    return graph_add(layer->graph, layer_linear(&attention, "out_proj", y, width), x);
}

static struct node *attend_to_self(const struct scope *layer, int heads, struct node *x,
                                   struct node *positions, const struct detr_view *view) {
    struct graph *graph = layer->graph;
    struct node *placed = graph_add(graph, x, positions), *keys = placed, *values = x;
    if (view->others.values) {
        keys = graph_concat(graph, graph_add(graph, view->others.values, view->others.positions),
                            keys);
        values = graph_concat(graph, view->others.values, values);
    }
    return layer_norm(layer, "self_attn_layer_norm",
                      attend(layer, "self_attn", heads, x, placed, keys, values, view->token_bias));
}

static struct node *feed_forward(const struct scope *layer, int hidden, struct node *x) {
    struct node *y = layer_linear(layer, "fc1", int8_point(layer, "fc1", x, INT8_CENTRED), hidden);
    y = int8_point(layer, "fc2", graph_relu(layer->graph, y), INT8_POSITIVE);
    y = layer_linear(layer, "fc2", y, x->shape.channels);
    return layer_norm(layer, "final_layer_norm", graph_add(layer->graph, y, x));
}

void detr_encode(const struct scope *base, const struct detr_config *config, struct node *image,
                 struct node *features[FEATURE_COUNT]) {
    static const float mean[] = {0.485f, 0.456f, 0.406f}, deviation[] = {0.229f, 0.224f, 0.225f};
    struct node *pixels = graph_pixels(base->graph, image, mean, deviation), *stages[RESNET_STAGES];
    struct scope backbone = scope_enter(base, "model.backbone.conv_encoder.model");
    resnet_build(&backbone, pixels, stages);

    struct node *x = layer_conv(base, "model.input_projection", stages[3], config->width, 1, 1);
    struct node *positions = sine_positions(base->graph, x->shape);
    for (int i = 0; i < config->encoder.layers; i++) {
        struct scope layer = scope_enter(base, "model.encoder.layers.%d", i);
        x = attend_to_self(&layer, config->encoder.heads, x, positions, &(struct detr_view){0});
        x = feed_forward(&layer, config->encoder.feed_forward, x);
    }
    features[FEATURE_PIXELS] = pixels;
    features[FEATURE_STRIDE_4] = stages[0];
    features[FEATURE_STRIDE_8] = stages[1];
    features[FEATURE_STRIDE_16] = stages[2];
    features[FEATURE_MEMORY] = x;
}

// In fp32 at any precision: bf16 cannot place an edge to within a pixel.
static struct detr_outputs predict(const struct scope *base, const struct detr_config *config,
                                   struct node *x) {
    struct graph *graph = base->graph;
    enum type usual_type = graph->type;
    graph->type = TYPE_F32;
    struct detr_outputs outputs = {.queries = layer_norm(base, "model.decoder.layernorm", x)};
    outputs.classes =
        layer_linear(base, "class_labels_classifier", outputs.queries, config->labels + 1);
    x = graph_relu(graph,
                   layer_linear(base, "bbox_predictor.layers.0", outputs.queries, config->width));
    x = graph_relu(graph, layer_linear(base, "bbox_predictor.layers.1", x, config->width));
    outputs.boxes = graph_sigmoid(graph, layer_linear(base, "bbox_predictor.layers.2", x, 4));
    graph->type = usual_type;
    return outputs;
}

struct detr_outputs detr_refine(const struct scope *base, const struct detr_config *config,
                                int first_layer, struct detr_tokens tokens,
                                const struct detr_view *view) {
    struct graph *graph = base->graph;
    struct node *keys = graph_add(graph, view->memory, sine_positions(graph, view->memory->shape));
    struct node *x = tokens.values;
    for (int i = first_layer; i < config->decoder.layers; i++) {
        struct scope layer = scope_enter(base, "model.decoder.layers.%d", i);
        x = attend_to_self(&layer, config->decoder.heads, x, tokens.positions, view);
        x = attend(&layer, "encoder_attn", config->decoder.heads, x,
                   graph_add(graph, x, tokens.positions), keys, view->memory, view->memory_bias);
        x = layer_norm(&layer, "encoder_attn_layer_norm", x);
        x = feed_forward(&layer, config->decoder.feed_forward, x);
    }
    return predict(base, config, x);
}

struct detr_outputs detr_decode(const struct scope *base, const struct detr_config *config,
                                struct node *memory) {
    struct node *positions = layer_weight(base, "model.query_position_embeddings.weight", 2,
                                          (int[]){config->queries, config->width}, 0, 1);
    float *zeros;
    struct detr_tokens blank = {graph_constant(base->graph, positions->shape, &zeros), positions};
    return detr_refine(base, config, 0, blank, &(struct detr_view){.memory = memory});
}
