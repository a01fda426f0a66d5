// Swin pads a map before it projects it, so a padded token's key and value are the projections'
// biases. Here keys and values are made without their biases, and padding is plain zeros. That is
// the same: softmax ignores what all keys share, and what all values share passes straight through
// it, into the bias of the next layer.
#include "engine/models/swin.h"

#include "base/macros.h"
#include "engine/models/settings.h"

enum { PATCH = 4, MAX_WINDOW = 32 };

bool swin_config_parse(struct swin_config *config, json_t *json, struct status *status) {
    static const char fixed[] = "{\"patch_size\": 4, \"num_channels\": 3, \"qkv_bias\": true, "
                                "\"hidden_act\": \"gelu\", \"layer_norm_eps\": 1e-5, "
                                "\"use_absolute_embeddings\": false}";
    json_t *expansion = json_object_get(json, "mlp_ratio");
    *config = (struct swin_config){.expansion = expansion ? json_number_value(expansion) : 4,
                                   .depths = {2, 2, 6, 2},
                                   .heads = {3, 6, 12, 24}};
    const struct size_setting sizes[] = {{"embed_dim", &config->width, 96},
                                         {"window_size", &config->window, 7}};
    if (!settings_expect(json, fixed, status) ||
        !settings_read_sizes(json, sizes, COUNT_OF(sizes), status) ||
        !settings_read_list(json, "depths", config->depths, SWIN_STAGES, status) ||
        !settings_read_list(json, "num_heads", config->heads, SWIN_STAGES, status))
        return false;
    if (config->window > MAX_WINDOW)
        return FAIL(status, STATUS_UNSUPPORTED, "window_size must be at most %d", MAX_WINDOW);
    if (config->expansion * config->width < 1 || config->expansion > 64)
        return FAIL(status, STATUS_INVALID, "mlp_ratio must be a number above 0, and at most 64");
    for (int i = 0; i < SWIN_STAGES; i++)
        if ((config->width << i) % config->heads[i] != 0)
            return FAIL(status, STATUS_INVALID, "num_heads must divide each stage's width");
    return true;
}

bool swin_rename(struct tensors *tensors, const char *prefix) {
    static const char *const names[][2] = {
        {".swin.", "."},
        {".attention.q_proj.", ".attention.self.query."},
        {".attention.k_proj.", ".attention.self.key."},
        {".attention.v_proj.", ".attention.self.value."},
        {".attention.relative_position_bias.", ".attention.self."},
        {".attention.o_proj.", ".attention.output.dense."},
        {".mlp.fc1.", ".intermediate.dense."},
        {".mlp.fc2.", ".output.dense."},
    };
    return tensors_rename(tensors, prefix, names, COUNT_OF(names));
}

// Each square of side x side positions becomes one, which has their channels column by column.
static struct node *stack_squares(struct graph *graph, struct node *x, int side) {
    struct shape from = x->shape;
    struct shape to = {1, (from.height + side - 1) / side, (from.width + side - 1) / side,
                       side * side};
    float *index;
    struct node *indices = graph_constant(graph, to, &index);
    for (int top = 0; top < from.height && !graph_failed(graph); top += side)
        for (int left = 0; left < from.width; left += side)
            for (int column = left; column < left + side; column++)
                for (int row = top; row < top + side; row++)
                    *index++ = row < from.height && column < from.width
                                   ? (float)(row * from.width + column)
                                   : -1;
    return graph_gather(graph, x, indices);
}

// A convolution whose stride is its size is a linear layer on stacked squares.
static struct node *embed(const struct scope *embeddings, struct node *pixels, int width) {
    enum { AREA = PATCH * PATCH, DEPTH = 3 * AREA };
    struct graph *graph = embeddings->graph;
    struct scope layer = scope_enter(embeddings, "patch_embeddings.projection");
    struct node *given = layer_weight(&layer, "weight", 4, (int[]){width, 3, PATCH, PATCH}, 0, 0);
    struct node *bias = layer_weight(&layer, "bias", 1, &width, 0, 0);
    float *values;
    struct node *kernel = graph_constant(graph, (struct shape){width, DEPTH, 1, 1}, &values);
    for (int i = 0; i < width * DEPTH && !graph_failed(graph); i++) {
        int colour = i % DEPTH / AREA, row = i % AREA / PATCH, column = i % PATCH;
        values[i - i % DEPTH + (column * PATCH + row) * 3 + colour] = given->weight->data[i];
    }
    struct node *x = graph_conv(graph, stack_squares(graph, pixels, PATCH), kernel, bias, NULL, 1);
    return layer_norm(embeddings, "norm", x);
}

// The last projection of attention, which also adds what the values' bias becomes.
static struct node *project(const struct scope *attention, struct node *x) {
    struct graph *graph = attention->graph;
    int width = x->shape.channels;
    struct node *kernel =
        layer_weight(attention, "output.dense.weight", 2, (int[]){width, width}, 0, 0);
    struct node *own = layer_weight(attention, "output.dense.bias", 1, &width, 0, 0);
    struct node *passed = layer_weight(attention, "self.value.bias", 1, &width, 0, 0);
    float *sums;
    struct node *bias = graph_constant(graph, own->shape, &sums);
    for (ptrdiff_t i = 0; i < width && !graph_failed(graph); i++) {
        double sum = own->weight->data[i];
        for (ptrdiff_t k = 0; k < width; k++)
            sum += (double)kernel->weight->data[i * width + k] * passed->weight->data[k];
        sums[i] = (float)sum;
    }
    return graph_conv(graph, x, kernel, bias, NULL, 1);
}

static struct node *block(const struct scope *scope, const struct swin_config *config, int heads,
                          int shift, struct node *x) {
    struct graph *graph = scope->graph;
    struct scope attention = scope_enter(scope, "attention"),
                 self = scope_enter(&attention, "self");
    int width = x->shape.channels, span = 2 * config->window - 1;
    struct node *y = layer_norm(scope, "layernorm_before", x);
    struct node *queries = layer_linear(&self, "query", y, width);
    struct node *keys = layer_unbiased(&self, "key", y, width);
    struct node *values = layer_unbiased(&self, "value", y, width);
    struct node *table =
        layer_weight(&self, "relative_position_bias_table", 2, (int[]){span * span, heads}, 0, 0);
    y = graph_window_attention(graph, queries, keys, values, table, config->window, shift);
    x = graph_add(graph, project(&attention, y), x);

    y = layer_norm(scope, "layernorm_after", x);
    y = graph_gelu(graph,
                   layer_linear(scope, "intermediate.dense", y, (int)(config->expansion * width)));
    return graph_add(graph, layer_linear(scope, "output.dense", y, width), x);
}

void swin_build(const struct scope *scope, const struct swin_config *config, struct node *pixels,
                struct node *stages[SWIN_STAGES]) {
    struct scope embeddings = scope_enter(scope, "embeddings");
    struct node *x = embed(&embeddings, pixels, config->width);
    for (int i = 0; i < SWIN_STAGES; i++) {
        struct scope stage = scope_enter(scope, "encoder.layers.%d", i);
        for (int k = 0; k < config->depths[i]; k++) {
            struct scope one = scope_enter(&stage, "blocks.%d", k);
            x = block(&one, config, config->heads[i], k % 2 * (config->window / 2), x);
        }
        char norm[32];
        snprintf(norm, sizeof norm, "hidden_states_norms.stage%d", i + 1);
        stages[i] = layer_norm(scope, norm, x);
        if (i < SWIN_STAGES - 1) {
            x = layer_norm(&stage, "downsample.norm", stack_squares(scope->graph, x, 2));
            x = layer_unbiased(&stage, "downsample.reduction", x, x->shape.channels / 2);
        }
    }
}
