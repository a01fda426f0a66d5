// A value has one step for all its channels, so its quiet channels would get few levels. Where a
// convolution makes the value and only convolutions read it, the maker turns those channels up and
// the readers turn them down again, which costs nothing when the network runs.
#include "engine/models/int8.h"

#include "base/macros.h"

// The share of the largest measured value that the bytes reach. Clipping more gives finer steps,
// but the rare strong responses are what places a box.
static const float REACH = 0.8f;
static const float MAX_RANGE_RATIO = 32; // a quieter channel may only have been unused

static struct node *probe(const struct scope *scope, const char *name, struct node *x) {
    struct int8_probes *probes = scope->probes;
    if (probes->count == INT8_MAX_PROBES)
        return graph_fail(scope->graph, STATUS_TOO_LARGE, "%s has too many layers", scope->file);
    struct tensor *range =
        tensors_add(scope->ranges, name, 2, (int[]){INT8_ROWS, x->shape.channels});
    if (!range)
        return graph_fail(scope->graph, STATUS_NO_MEMORY, "out of memory");
    graph_output(scope->graph, probes->first_port + probes->count,
                 graph_cast(scope->graph, x, TYPE_F32));
    probes->items[probes->count++] = (struct int8_probe){x->shape, range};
    return x;
}

// The convolution that `x` comes from through a ReLU and perhaps a pool, both of which pass a gain
// on; or NULL.
static struct node *maker_of(struct node *x) {
    x = x->op == OP_MAX_POOL ? x->inputs[0] : x;
    return x->op == OP_RELU && x->inputs[0]->op == OP_CONV ? x->inputs[0] : NULL;
}

// Returns the gains, or NULL if the graph has failed.
static const float *turn_up(struct graph *graph, struct node *conv, const float *peaks,
                            float highest) {
    struct shape vector = {1, 1, 1, conv->shape.channels};
    const struct node *old_gain = conv->inputs[CONV_GAIN], *old_bias = conv->inputs[CONV_BIAS];
    float *gains, *gain, *bias;
    graph_constant(graph, vector, &gains);
    conv->inputs[CONV_GAIN] = graph_constant(graph, vector, &gain);
    conv->inputs[CONV_BIAS] = graph_constant(graph, vector, &bias);
    if (graph_failed(graph))
        return NULL;
    for (int c = 0; c < vector.channels; c++) {
        // Half way, by ratio: the rest of the way would cost the readers' weights as much.
        gains[c] = sqrtf(highest / fmaxf(peaks[c], highest / MAX_RANGE_RATIO));
        gain[c] = gains[c] * (old_gain ? old_gain->weight->data[c] : 1);
        bias[c] = gains[c] * (old_bias ? old_bias->weight->data[c] : 0);
    }
    return gains;
}

static struct node *subtract(struct graph *graph, struct node *x, const float *means) {
    float *values;
    struct node *shift = graph_constant(graph, (struct shape){1, 1, 1, x->shape.channels}, &values);
    for (int c = 0; c < x->shape.channels && !graph_failed(graph); c++)
        values[c] = -means[c];
    return graph_add(graph, x, shift);
}

static struct node *round_to_range(struct graph *graph, struct node *x, enum int8_kind kind,
                                   const float *range) {
    ptrdiff_t channels = x->shape.channels;
    const float *lowest = range + INT8_LOWEST * channels,
                *highest = range + INT8_HIGHEST * channels;
    struct scale scale = {.means = range + INT8_MEAN * channels, .centred = kind == INT8_CENTRED};
    float widest = 1e-6f;
    for (int c = 0; c < channels; c++) {
        float centre = scale.centred ? scale.means[c] : 0;
        widest = fmaxf(widest, fmaxf(highest[c] - centre, centre - lowest[c]));
    }
    enum type type = kind == INT8_POSITIVE ? TYPE_U8 : TYPE_S8;
    scale.step = REACH * widest / (type == TYPE_U8 ? UINT8_MAX : INT8_MAX);

    struct node *maker = kind == INT8_POSITIVE ? maker_of(x) : NULL;
    if (maker)
        scale.gains = turn_up(graph, maker, highest, widest);
    return graph_round(graph, scale.centred ? subtract(graph, x, scale.means) : x, type, scale);
}

struct node *int8_point(const struct scope *scope, const char *name, struct node *x,
                        enum int8_kind kind) {
    if (!scope->ranges || graph_failed(scope->graph))
        return x;
    char full_name[sizeof scope->prefix + 32];
    snprintf(full_name, sizeof full_name, INT8_PREFIX "%s%s", scope->prefix, name);
    if (scope->probes)
        return probe(scope, full_name, x);

    const struct tensor *range = tensors_find(scope->ranges, full_name);
    if (!range || !range->data || range->count != INT8_ROWS * (size_t)x->shape.channels)
        return graph_fail(scope->graph, STATUS_INVALID,
                          "the adapter's tensor %s is missing or has a wrong shape", full_name);
    return round_to_range(scope->graph, x, kind, range->data);
}
