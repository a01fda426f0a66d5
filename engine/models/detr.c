// Every layer is post-norm. Positions are added to queries and keys, and never to values.
#include "engine/models/detr.h"

#include "base/macros.h"
#include "engine/models/resnet.h"
#include "engine/models/settings.h"
#include "engine/models/transformer.h"

bool detr_config_parse(struct detr_config *config, json_t *json, struct status *status) {
    if (!settings_expect(
            json, "{\"activation_function\": \"relu\", \"position_embedding_type\": \"sine\"}",
            status))
        return false;
    if (json_is_true(json_object_get(json, "dilation")))
        return FAIL(status, STATUS_UNSUPPORTED, "a dilated backbone is not supported");

    const struct size_setting sizes[] = {
        {"d_model", &config->width, 0},
        {"num_queries", &config->queries, 0},
        {"encoder_layers", &config->encoder.layers, 0},
        {"encoder_attention_heads", &config->encoder.heads, 0},
        {"encoder_ffn_dim", &config->encoder.feed_forward, 0},
        {"decoder_layers", &config->decoder.layers, 0},
        {"decoder_attention_heads", &config->decoder.heads, 0},
        {"decoder_ffn_dim", &config->decoder.feed_forward, 0},
    };
    if (!settings_read_sizes(json, sizes, COUNT_OF(sizes), status))
        return false;
    if (config->width % config->encoder.heads != 0 || config->width % config->decoder.heads != 0)
        return FAIL(status, STATUS_INVALID, "d_model must be a multiple of the attention heads");
    return true;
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
    return layer_norm(
        layer, "self_attn_layer_norm",
        transformer_attend(layer, "self_attn", heads, x, placed, keys, values, view->token_bias));
}

void detr_encode(const struct scope *base, const struct detr_config *config, struct node *image,
                 struct node *features[FEATURE_ALL], struct node **earlier, int room) {
    struct node *pixels = transformer_pixels(base->graph, image), *stages[RESNET_STAGES];
    struct scope backbone = scope_enter(base, "model.backbone.conv_encoder.model");
    resnet_build(&backbone, pixels, stages);

    struct node *x = layer_conv(base, "model.input_projection", stages[3], config->width, 1, 1);
    struct node *positions = transformer_sine_positions(base->graph, x->shape);
    for (int i = 0; i < config->encoder.layers; i++) {
        struct scope layer = scope_enter(base, "model.encoder.layers.%d", i);
        x = attend_to_self(&layer, config->encoder.heads, x, positions, &(struct detr_view){0});
        x = transformer_feed_forward(&layer, config->encoder.feed_forward, x);
        int age = config->encoder.layers - 2 - i;
        if (age >= 0 && age < room)
            earlier[age] = x;
    }
    features[FEATURE_PIXELS] = pixels;
    features[FEATURE_STRIDE_4] = stages[0];
    features[FEATURE_STRIDE_8] = stages[1];
    features[FEATURE_STRIDE_16] = stages[2];
    features[FEATURE_STRIDE_32] = stages[3];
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
    struct node *keys =
        graph_add(graph, view->memory, transformer_sine_positions(graph, view->memory->shape));
    struct node *x = tokens.values;
    for (int i = first_layer; i < config->decoder.layers; i++) {
        struct scope layer = scope_enter(base, "model.decoder.layers.%d", i);
        x = attend_to_self(&layer, config->decoder.heads, x, tokens.positions, view);
        x = transformer_attend(&layer, "encoder_attn", config->decoder.heads, x,
                               graph_add(graph, x, tokens.positions), keys, view->memory,
                               view->memory_bias);
        x = layer_norm(&layer, "encoder_attn_layer_norm", x);
        x = transformer_feed_forward(&layer, config->decoder.feed_forward, x);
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
