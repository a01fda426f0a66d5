// The paper predicts each layer's masks at stride 4 and shrinks them to say where a query may look.
// Shrinking is linear, so here the mask features are shrunk instead, once for each level, and masks
// at stride 4 are made only for the queries that are kept.
#include "engine/models/mask2former.h"

#include <libavutil/avstring.h>
#include <string.h>

#include "base/macros.h"
#include "engine/models/resnet.h"
#include "engine/models/settings.h"
#include "engine/models/transformer.h"

#define BACKBONE "model.pixel_level_module.encoder"
#define QUERIES "model.transformer_module"

enum { LEVELS = MASK2FORMER_LEVELS, POINTS = 4, NORM_GROUPS = 32 };

// ---- Loading ----

static bool parse_backbone(struct mask2former_config *config, json_t *json, struct status *status) {
    const char *type = json_string_value(json_object_get(json, "model_type"));
    if (type && strcmp(type, "swin") == 0)
        return swin_config_parse(&config->swin, json, status);
    if (!type || strcmp(type, "resnet") != 0)
        return FAIL(status, STATUS_UNSUPPORTED,
                    "model_type is \"%s\", and only \"swin\" or \"resnet\" is supported",
                    type ? type : "");
    config->has_resnet = true;
    return settings_expect(json,
                           "{\"layer_type\": \"bottleneck\", \"hidden_act\": \"relu\", "
                           "\"downsample_in_first_stage\": false, "
                           "\"downsample_in_bottleneck\": false}",
                           status);
}

bool mask2former_config_parse(struct mask2former_config *config, json_t *json,
                              struct status *status) {
    static const char fixed[] = "{\"activation_function\": \"relu\", \"pre_norm\": false, "
                                "\"common_stride\": 4, \"feature_strides\": [4, 8, 16, 32]}";
    const struct size_setting sizes[] = {
        {"feature_size", &config->feature_width, 256},
        {"mask_feature_size", &config->mask_width, 256},
        {"hidden_dim", &config->width, 256},
        {"num_queries", &config->queries, 100},
        {"num_attention_heads", &config->heads, 8},
        {"encoder_layers", &config->encoder.layers, 6},
        {"encoder_feedforward_dim", &config->encoder.feed_forward, 1024},
        {"decoder_layers", &config->decoder.layers, 10},
        {"dim_feedforward", &config->decoder.feed_forward, 2048},
    };
    if (!settings_expect(json, fixed, status) ||
        !settings_read_sizes(json, sizes, COUNT_OF(sizes), status))
        return false;
    if (--config->decoder.layers == 0) // it counts the prediction that comes before the first
        return FAIL(status, STATUS_INVALID, "decoder_layers must be at least 2");
    if (config->width % config->heads != 0 || config->feature_width % config->heads != 0)
        return FAIL(status, STATUS_INVALID,
                    "hidden_dim and feature_size must be multiples of num_attention_heads");
    if (config->feature_width % NORM_GROUPS != 0)
        return FAIL(status, STATUS_INVALID, "feature_size must be a multiple of %d", NORM_GROUPS);
    config->projects_levels = config->width != config->feature_width ||
                              json_is_true(json_object_get(json, "enforce_input_projection"));
    return parse_backbone(config, json_object_get(json, "backbone_config"), status) ||
           FAIL_AT(status, "backbone_config");
}

// PyTorch keeps the three projections of cross-attention in one tensor.
static bool unpack(struct tensors *tensors, int layer, const char *kind, int rank, int width,
                   struct status *status) {
    char name[128];
    snprintf(name, sizeof name, QUERIES ".decoder.layers.%d.cross_attn.in_proj_%s", layer, kind);
    const struct tensor *packed = tensors_find(tensors, name);
    if (!packed || !packed->data || packed->rank != rank || packed->dims[0] != 3 * width ||
        packed->dims[rank - 1] != (rank == 1 ? 3 : 1) * width)
        return FAIL(status, STATUS_INVALID, "tensor %s %s", name,
                    packed ? "has a wrong shape or type" : "is missing");
    for (int i = 0; i < 3; i++) {
        snprintf(name, sizeof name, QUERIES ".decoder.layers.%d.cross_attn.%c_proj.%s", layer,
                 "qkv"[i], kind);
        if (!tensors_add_view(tensors, name, rank, (int[]){width, width},
                              packed->data + i * packed->count / 3))
            return FAIL_MEMORY(status);
    }
    return true;
}

bool mask2former_rename(const struct mask2former_config *config, struct tensors *tensors,
                        const char *file, struct status *status) {
    for (int i = 0; i < config->decoder.layers; i++)
        if (!unpack(tensors, i, "weight", 2, config->width, status) ||
            !unpack(tensors, i, "bias", 1, config->width, status))
            return FAIL_AT(status, "%s", file);
    return (config->has_resnet ? resnet_rename : swin_rename)(tensors, BACKBONE) ||
           FAIL_MEMORY(status);
}

// ---- Pixels ----

void mask2former_backbone(const struct scope *base, const struct mask2former_config *config,
                          struct node *image, struct node *stages[SWIN_STAGES]) {
    struct scope backbone = scope_enter(base, BACKBONE);
    struct node *pixels = transformer_pixels(base->graph, image);
    if (config->has_resnet)
        resnet_build(&backbone, pixels, stages);
    else
        swin_build(&backbone, &config->swin, pixels, stages);
}

// A convolution, and the group norm that follows it.
static struct node *conv_norm(const struct scope *pair, struct node *x, int channels, int size,
                              bool biased) {
    struct node *kernel =
        layer_weight(pair, "0.weight", 4, (int[]){channels, x->shape.channels, size, size}, 0, 0);
    struct node *bias = biased ? layer_weight(pair, "0.bias", 1, &channels, 0, 0) : NULL;
    x = graph_conv(pair->graph, x, kernel, bias, NULL, 1);
    struct node *gain = layer_weight(pair, "1.weight", 1, &channels, 1, 0);
    bias = layer_weight(pair, "1.bias", 1, &channels, 0, 0);
    return graph_group_norm(pair->graph, x, gain, bias, NORM_GROUPS);
}

static struct node *add_level(const struct scope *scope, const char *name, struct node *x,
                              int level) {
    struct node *all = layer_weight(scope, name, 2, (int[]){LEVELS, x->shape.channels}, 0, 0);
    struct node *one = graph_slice(scope->graph, all, level, 1, 1);
    return graph_add(scope->graph, x, graph_cast(scope->graph, one, x->type));
}

static struct node *deform(const struct scope *layer, const struct mask2former_config *config,
                           struct pyramid levels, struct node *x, struct node *positions) {
    struct graph *graph = layer->graph;
    struct scope attention = scope_enter(layer, "self_attn");
    int width = config->feature_width, points = config->heads * LEVELS * POINTS;
    struct node *placed = graph_add(graph, x, positions);
    struct node *offsets = layer_linear(&attention, "sampling_offsets", placed, 2 * points);
    struct node *logits = layer_linear(&attention, "attention_weights", placed, points);
    struct node *y = layer_linear(&attention, "value_proj", x, width);
    y = graph_deformable_attention(graph, y, offsets, logits, config->heads, levels);
    x = graph_add(graph, layer_linear(&attention, "output_proj", y, width), x);
    x = layer_norm(layer, "self_attn_layer_norm", x);
    return transformer_feed_forward(layer, config->encoder.feed_forward, x);
}

// Lets the three coarser stages attend to one another. `sines` are each level's positions.
static void mix_levels(const struct scope *pixels, const struct mask2former_config *config,
                       struct node *const stages[SWIN_STAGES], struct node *maps[LEVELS],
                       struct node *sines[LEVELS]) {
    struct graph *graph = pixels->graph;
    struct pyramid levels = {.count = LEVELS};
    struct node *x = NULL, *positions = NULL;
    for (int i = 0; i < LEVELS; i++) {
        struct scope projection = scope_enter(pixels, "input_projections.%d", i);
        struct node *map =
            conv_norm(&projection, stages[LEVELS - i], config->feature_width, 1, true);
        levels.heights[i] = map->shape.height;
        levels.widths[i] = map->shape.width;
        sines[i] = graph_cast(graph, transformer_sine_positions(graph, map->shape), graph->type);
        struct node *placed = add_level(pixels, "level_embed", sines[i], i);
        x = x ? graph_concat(graph, x, map) : map;
        positions = positions ? graph_concat(graph, positions, placed) : placed;
    }
    for (int i = 0; i < config->encoder.layers; i++) {
        struct scope layer = scope_enter(pixels, "encoder.layers.%d", i);
        x = deform(&layer, config, levels, x, positions);
    }
    for (int i = 0; i < LEVELS; i++)
        maps[i] =
            graph_slice(graph, x, pyramid_start(&levels, i), levels.heights[i], levels.widths[i]);
}

static struct node *mask_features(const struct scope *pixels,
                                  const struct mask2former_config *config, struct node *stage,
                                  struct node *finest) {
    struct graph *graph = pixels->graph;
    struct scope lateral = scope_enter(pixels, "adapter_1"),
                 output = scope_enter(pixels, "layer_1");
    struct node *x = conv_norm(&lateral, stage, config->feature_width, 1, false);
    x = graph_add(graph, x, graph_interpolate(graph, finest, x->shape.height, x->shape.width));
    x = graph_relu(graph, conv_norm(&output, x, config->feature_width, 3, false));
    return layer_conv(pixels, "mask_projection", x, config->mask_width, 1, 1);
}

struct mask2former_memory mask2former_encode(const struct scope *base,
                                             const struct mask2former_config *config,
                                             struct node *const stages[SWIN_STAGES]) {
    struct graph *graph = base->graph;
    struct scope pixels = scope_enter(base, "model.pixel_level_module.decoder");
    struct scope queries = scope_enter(base, QUERIES);
    struct node *maps[LEVELS], *sines[LEVELS];
    mix_levels(&pixels, config, stages, maps, sines);
    struct mask2former_memory memory = {
        .mask_features = mask_features(&pixels, config, stages[0], maps[LEVELS - 1])};
    for (int i = 0; i < LEVELS; i++) {
        char projection[32];
        snprintf(projection, sizeof projection, "input_projections.%d", i);
        struct node *x = maps[i];
        if (config->projects_levels)
            x = layer_conv(&queries, projection, x, config->width, 1, 1);
        if (config->width != config->feature_width)
            sines[i] = transformer_sine_positions(graph, x->shape);
        memory.values[i] = add_level(&queries, "level_embed.weight", x, i);
        memory.keys[i] = graph_add(graph, memory.values[i], sines[i]);
        memory.shrunk[i] =
            graph_interpolate(graph, memory.mask_features, x->shape.height, x->shape.width);
    }
    return memory;
}

// ---- Queries ----

bool mask2former_is_decoders(const char *name) {
    return (av_strstart(name, QUERIES ".decoder.", NULL) && !strstr(name, ".in_proj_")) ||
           av_strstart(name, QUERIES ".queries_", NULL) ||
           av_strstart(name, "class_predictor.", NULL);
}

// A track's query has no position: its value says all that is known.
struct mask2former_queries mask2former_begin(const struct scope *base,
                                             const struct mask2former_config *config,
                                             struct node *tracks, struct node *blanks) {
    struct graph *graph = base->graph;
    int dims[] = {config->queries, config->width};
    struct mask2former_queries queries = {
        .values = layer_weight(base, QUERIES ".queries_features.weight", 2, dims, 0, 0),
        .positions = layer_weight(base, QUERIES ".queries_embedder.weight", 2, dims, 0, 0)};
    if (tracks) {
        float *zeros;
        int rows = config->queries + tracks->shape.width;
        queries.values = graph_concat(graph, queries.values, tracks);
        queries.positions =
            graph_concat(graph, queries.positions, graph_constant(graph, tracks->shape, &zeros));
        queries.blanks = graph_broadcast(graph, blanks, (struct shape){1, 1, rows, rows});
    }
    return queries;
}

void mask2former_refine(const struct scope *base, const struct mask2former_config *config,
                        const struct mask2former_memory *memory, int layer,
                        struct mask2former_queries *queries) {
    struct graph *graph = base->graph;
    struct scope scope = scope_enter(base, QUERIES ".decoder.layers.%d", layer);
    int level = layer % LEVELS;
    struct node *x = queries->values;
    struct node *masks = mask2former_mask_embeddings(base, config, mask2former_norm(base, x));
    masks = graph_mask_bias(graph, graph_product(graph, masks, memory->shrunk[level]));

    x = transformer_attend(&scope, "cross_attn", config->heads, x,
                           graph_add(graph, x, queries->positions), memory->keys[level],
                           memory->values[level], masks);
    x = layer_norm(&scope, "cross_attn_layer_norm", x);
    struct node *placed = graph_add(graph, x, queries->positions);
    x = transformer_attend(&scope, "self_attn", config->heads, x, placed, placed, x,
                           queries->blanks);
    x = layer_norm(&scope, "self_attn_layer_norm", x);
    queries->values = transformer_feed_forward(&scope, config->decoder.feed_forward, x);
}

struct node *mask2former_norm(const struct scope *base, struct node *values) {
    return layer_norm(base, QUERIES ".decoder.layernorm", values);
}

struct node *mask2former_classes(const struct scope *base, const struct mask2former_config *config,
                                 struct node *normed) {
    return graph_cast(base->graph,
                      layer_linear(base, "class_predictor", normed, config->labels + 1), TYPE_F32);
}

struct node *mask2former_mask_embeddings(const struct scope *base,
                                         const struct mask2former_config *config,
                                         struct node *normed) {
    struct scope head = scope_enter(base, QUERIES ".decoder.mask_predictor.mask_embedder");
    struct node *x = graph_relu(base->graph, layer_linear(&head, "0.0", normed, config->width));
    x = graph_relu(base->graph, layer_linear(&head, "1.0", x, config->width));
    return graph_cast(base->graph, layer_linear(&head, "2.0", x, config->mask_width), TYPE_F32);
}
