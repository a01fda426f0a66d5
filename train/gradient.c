// Nodes are visited last to first. Each one's rule turns the gradient by its result into gradients
// by those of its inputs that depend on a weight being trained.
#include "train/gradient.h"

#include <assert.h>
#include <stdlib.h>

struct tape {
    struct graph *graph;
    struct entry {
        bool learns;           // it depends on a weight being trained
        struct node *gradient; // the sum so far, or NULL
    } * entries;               // by the index of a forward node
};

static bool learns(const struct tape *tape, const struct node *node) {
    return node && tape->entries[node->index].learns;
}

static struct node *sum_of(struct graph *graph, struct node *so_far, struct node *more,
                           enum type type) {
    if (!so_far)
        return more;
    struct node *sum = graph_add(graph, so_far, more);
    sum->type = type;
    return sum;
}

// `gradient` may be one that is not needed: the planner drops it.
static void give(struct tape *tape, const struct node *node, struct node *gradient) {
    if (!learns(tape, node))
        return;
    struct entry *entry = &tape->entries[node->index];
    entry->gradient = sum_of(tape->graph, entry->gradient, gradient, node->type);
}

// A gradient by `input`, computed by `op`, which gets the attributes of `forward`.
static struct node *derive(struct graph *graph, enum op op, const struct node *forward,
                           const struct node *input, struct node *gradient, struct node *other) {
    struct node node = *forward;
    node.op = op;
    node.shape = input->shape;
    node.type = op == OP_SUM || op == OP_RESAMPLE_GRADIENT ? TYPE_F32 : input->type;
    for (int i = 0; i < NODE_MAX_INPUTS; i++)
        node.inputs[i] = i == 0 ? gradient : i == 1 ? other : NULL;
    return graph_append(graph, node);
}

static void through_conv(struct tape *tape, struct node *node, struct node *gradient) {
    struct graph *graph = tape->graph;
    struct node *x = node->inputs[CONV_X], *kernel = node->inputs[CONV_KERNEL];
    struct node *bias = node->inputs[CONV_BIAS];
    if (node->inputs[CONV_GAIN])
        graph_fail(graph, STATUS_UNSUPPORTED, "a folded batch norm cannot be trained through");
    if (bias)
        give(tape, bias, derive(graph, OP_SUM, node, bias, gradient, NULL));
    gradient = graph_cast(graph, gradient, x->type);
    give(tape, kernel, derive(graph, OP_CONV_KERNEL_GRADIENT, node, kernel, gradient, x));
    give(tape, x, derive(graph, OP_CONV_INPUT_GRADIENT, node, x, gradient, kernel));
}

static void through_layer_norm(struct tape *tape, struct node *node, struct node *gradient) {
    struct graph *graph = tape->graph;
    struct node *x = node->inputs[0], *gain = node->inputs[1], *bias = node->inputs[2];
    if (gain) {
        struct node *by_gain =
            graph_multiply(graph, gradient, graph_layer_norm(graph, x, NULL, NULL));
        give(tape, gain, derive(graph, OP_SUM, node, gain, by_gain, NULL));
        give(tape, bias, derive(graph, OP_SUM, node, bias, gradient, NULL));
        gradient = graph_multiply(graph, gradient, gain);
    }
    give(tape, x, derive(graph, OP_LAYER_NORM_GRADIENT, node, x, gradient, x));
}

static void through_sigmoid(struct tape *tape, struct node *node, struct node *gradient) {
    struct graph *graph = tape->graph;
    struct node *rest = graph_add(graph, graph_multiply(graph, node, graph_scalar(graph, -1)),
                                  graph_scalar(graph, 1));
    struct node *slope = graph_multiply(graph, node, rest);
    give(tape, node->inputs[0], graph_multiply(graph, gradient, slope));
}

static void through_attention(struct tape *tape, struct node *node, struct node *gradient) {
    for (enum attention_input by = ATTENTION_QUERIES; by <= ATTENTION_VALUES; by++) {
        struct node *input = node->inputs[by];
        struct node *result =
            derive(tape->graph, OP_ATTENTION_GRADIENT, node, input, gradient, NULL);
        for (int i = ATTENTION_QUERIES; i <= ATTENTION_BIAS; i++)
            result->inputs[1 + i] = node->inputs[i];
        result->attention.by = by;
        give(tape, input, result);
    }
}

static void through_concat(struct tape *tape, struct node *node, struct node *gradient) {
    for (int i = 0; i < 2; i++) {
        struct node *input = node->inputs[i];
        struct node *result = derive(tape->graph, OP_SLICE, node, input, gradient, NULL);
        result->slice.first_position = i == 0 ? 0 : shape_positions(node->inputs[0]->shape);
        give(tape, input, result);
    }
}

static void pass_back(struct tape *tape, struct node *node, struct node *gradient) {
    struct graph *graph = tape->graph;
    struct node *a = node->inputs[0], *b = node->inputs[1];
    switch (node->op) {
    case OP_WEIGHT:
        break;
    case OP_COPY:
        give(tape, a, graph_reshape(graph, gradient, a->shape));
        break;
    case OP_BROADCAST:
        give(tape, a, derive(graph, OP_SUM, node, a, gradient, NULL));
        break;
    case OP_ADD:
        give(tape, a, gradient);
        give(tape, b, gradient);
        break;
    case OP_MULTIPLY:
        give(tape, a, graph_multiply(graph, gradient, b));
        give(tape, b, graph_multiply(graph, gradient, a));
        break;
    case OP_RELU:
        give(tape, a, derive(graph, OP_RELU_GRADIENT, node, a, gradient, node));
        break;
    case OP_SIGMOID:
        through_sigmoid(tape, node, gradient);
        break;
    case OP_ATTENTION:
        through_attention(tape, node, gradient);
        break;
    case OP_CONCAT:
        through_concat(tape, node, gradient);
        break;
    case OP_LAYER_NORM:
        through_layer_norm(tape, node, gradient);
        break;
    case OP_CONV:
        through_conv(tape, node, gradient);
        break;
    case OP_RESAMPLE:
        give(tape, a, derive(graph, OP_RESAMPLE_GRADIENT, node, a, gradient, b));
        break;
    default:
        graph_fail(graph, STATUS_UNSUPPORTED, "%s has no gradient", op_name(node->op));
    }
}

static void mark_learners(struct tape *tape, const struct tensors *weights) {
    for (int i = 0; i < tape->graph->count; i++) {
        const struct node *node = tape->graph->nodes[i];
        bool *flag = &tape->entries[i].learns;
        if (node->op == OP_WEIGHT)
            *flag = tensors_find(weights, node->weight->name) == node->weight;
        if (node->op == OP_COPY && node->copy.detached)
            continue;
        for (int k = 0; k < NODE_MAX_INPUTS; k++)
            *flag |= learns(tape, node->inputs[k]);
    }
}

// A tensor that is used twice has two nodes.
static void output_gradient(struct tape *tape, const struct tensor *weight, int port) {
    struct graph *graph = tape->graph;
    struct node *sum = NULL;
    for (int i = 0; i < graph->forward_count; i++)
        if (graph->nodes[i]->op == OP_WEIGHT && graph->nodes[i]->weight == weight &&
            tape->entries[i].gradient)
            sum = sum_of(graph, sum, tape->entries[i].gradient, TYPE_F32);
    if (sum)
        graph_output(graph, port, graph_cast(graph, sum, TYPE_F32));
}

void gradient_append(struct graph *graph, const struct gradient_seed *seeds, size_t seed_count,
                     const struct tensors *weights, int first_port) {
    if (graph_failed(graph))
        return;
    struct tape tape = {graph, calloc(graph->count, sizeof *tape.entries)};
    if (!tape.entries) {
        graph_fail(graph, STATUS_NO_MEMORY, "out of memory");
        return;
    }
    graph->forward_count = graph->count;
    mark_learners(&tape, weights);
    for (size_t i = 0; i < seed_count; i++) {
        const struct node *output = graph_port(graph, seeds[i].output_port);
        assert(output);
        give(&tape, output, graph_input(graph, seeds[i].gradient_port, TYPE_F32, output->shape));
    }
    for (int i = graph->forward_count - 1; i >= 0; i--)
        if (tape.entries[i].gradient)
            pass_back(&tape, graph->nodes[i], tape.entries[i].gradient);
    for (int i = 0; i < weights->count; i++)
        output_gradient(&tape, weights->items[i], first_port + i);
    free(tape.entries);
}
