// The drivers of attention and of its gradients: each head of each map is packed into fp32 rows,
// and given to a kernel.
#include "engine/cpu/operators.h"

// Where the queries come among a node's inputs. The keys, the values and the bias follow.
static int first_operand(const struct node *node) {
    return node->op == OP_ATTENTION_GRADIENT;
}

static size_t head_size(const struct node *node) {
    return node->shape.channels / node->attention.heads;
}

// Copies one head's channels of one map to `*room`, which it moves on.
static float *pack_head(const struct call *call, int input, int item, int head, float **room) {
    struct shape shape = call->node->inputs[input]->shape;
    size_t size = head_size(call->node), count = shape_positions(shape);
    float *rows = *room;
    for (size_t i = 0; i < count; i++, *room += size)
        call_copy(call, input, (item * count + i) * shape.channels + head * size, size, *room);
    return rows;
}

static struct attention pack_operands(const struct call *call, int item, int head, float **room) {
    int first = first_operand(call->node);
    struct node *const *inputs = call->node->inputs + first;
    struct attention attention = {.query_count = (int)shape_positions(inputs[0]->shape),
                                  .key_count = (int)shape_positions(inputs[1]->shape),
                                  .size = (int)head_size(call->node),
                                  .bias = call->in[first + ATTENTION_BIAS]};
    attention.queries = attention.out = pack_head(call, first, item, head, room);
    attention.keys = pack_head(call, first + ATTENTION_KEYS, item, head, room);
    attention.values = pack_head(call, first + ATTENTION_VALUES, item, head, room);
    if (attention.bias && inputs[ATTENTION_BIAS]->shape.batch > 1)
        attention.bias += (size_t)item * attention.query_count * attention.key_count;
    return attention;
}

static void run_head(const struct call *call, int item, int head) {
    const struct node *node = call->node;
    size_t size = head_size(node), count = shape_positions(node->shape);
    float *room = call_scratch(call);
    struct attention attention = pack_operands(call, item, head, &room);
    if (node->op == OP_ATTENTION) {
        attention.scratch = room;
        (node->type == TYPE_F32 ? call->kernels->attend : call->kernels->attend_bf16)(&attention);
    } else {
        const float *gradient = pack_head(call, 0, item, head, &room);
        attention.out = room;
        attention.scratch = room + count * size;
        call->kernels->attend_gradient(&attention, gradient, node->attention.by);
    }
    for (size_t i = 0; i < count; i++)
        call_write(call, (item * count + i) * node->shape.channels + head * size, size,
                   attention.out + i * size);
}

static void run(const struct call *call) {
#pragma omp parallel for collapse(2)
    for (int item = 0; item < call->node->shape.batch; item++)
        for (int head = 0; head < call->node->attention.heads; head++)
            run_head(call, item, head);
}

// A gradient packs two more matrices, and keeps two sets of scores.
static size_t scratch_count(const struct node *node) {
    struct node *const *inputs = node->inputs + first_operand(node);
    size_t size = head_size(node), keys = shape_positions(inputs[ATTENTION_KEYS]->shape);
    size_t count = (shape_positions(inputs[ATTENTION_QUERIES]->shape) + 2 * keys) * size +
                   attention_scratch_count(keys, size);
    return node->op == OP_ATTENTION ? count : 3 * count;
}

const struct cpu_operator cpu_attention = {run, scratch_count};
