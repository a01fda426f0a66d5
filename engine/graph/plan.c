// Planning takes three passes: fuse, find how long each value lives, and place the values so that
// two share memory only if their lives do not meet.
#include "engine/graph/plan.h"

#include <stdlib.h>

#include "base/macros.h"

// What the planner knows of a node.
struct life {
    int readers;       // 0 for a node that no output needs
    int first, last;   // indexes of the node that writes it and of the last that reads it
    struct life *host; // the value whose place it takes over, or NULL
    size_t bytes, offset;
};

static void count_readers(const struct graph *graph, struct life *lives) {
    for (int i = 0; i < graph->count; i++)
        lives[i] =
            (struct life){.readers = graph->nodes[i]->port != NO_PORT, .first = i, .last = i};
    for (int i = graph->count - 1; i >= 0; i--) {
        for (int k = 0; k < NODE_MAX_INPUTS && lives[i].readers > 0; k++) {
            const struct node *input = graph->nodes[i]->inputs[k];
            if (input) {
                lives[input->index].readers++;
                lives[input->index].last = MAX(lives[input->index].last, i);
            }
        }
    }
}

// Whether `reader` could become `node`, which only it reads, and still store its own type.
static bool can_absorb(const struct node *reader, const struct node *node,
                       const struct life *lives) {
    if (lives[node->index].readers != 1 || type_is_integer(node->type))
        return false;
    if (node->op != OP_CONV)
        return node->op == OP_ADD || node->op == OP_RELU || node->op == OP_PIXELS ||
               node->op == OP_MAX_POOL;
    if (node->window.gelu)
        return false;
    if (node->inputs[CONV_RESIDUAL]) // which must be able to lie in the result's place
        return reader->type == node->type;
    return reader->type == node->type || reader->type == TYPE_F32 ||
           type_is_integer(node->inputs[CONV_X]->type);
}

// `reader` becomes the node that fed it, which then has no reader left.
static void absorb(struct node *reader, const struct node *node) {
    struct node fused = *node;
    fused.index = reader->index;
    fused.port = reader->port;
    fused.type = reader->type;
    fused.scale = reader->scale;
    *reader = fused;
}

// An operator can store another type itself. Storing in unsigned bytes also does a ReLU's work.
static void fuse_conversion(struct node *node, const struct life *lives) {
    while (((node->op == OP_COPY && node->type != node->inputs[0]->type) ||
            (node->op == OP_RELU && node->type == TYPE_U8)) &&
           can_absorb(node, node->inputs[0], lives))
        absorb(node, node->inputs[0]);
}

static void fuse_addition(struct node *node, const struct life *lives) {
    for (int side = 0; side < 2; side++) {
        struct node *conv = node->inputs[side], *other = node->inputs[!side];
        if (conv->op == OP_CONV && can_absorb(node, conv, lives) && !conv->window.relu &&
            !conv->inputs[CONV_RESIDUAL] && type_bytes(other->type) == type_bytes(node->type)) {
            absorb(node, conv);
            node->inputs[CONV_RESIDUAL] = other;
            return;
        }
    }
}

static void fuse_into_conv(struct node *node, const struct life *lives) {
    struct node *x = node->inputs[0];
    if (node->op == OP_ADD) {
        fuse_addition(node, lives);
    } else if (node->op == OP_RELU && x->op == OP_CONV && can_absorb(node, x, lives)) {
        absorb(node, x);
        node->window.relu = true;
    } else if (node->op == OP_GELU && x->op == OP_CONV && can_absorb(node, x, lives) &&
               !x->window.relu && !type_is_integer(node->type)) {
        absorb(node, x);
        node->window.gelu = true;
    }
}

static bool is_step(const struct node *node, const struct life *lives) {
    return lives[node->index].readers > 0 && node->op != OP_INPUT && node->op != OP_WEIGHT;
}

static bool is_in_arena(const struct node *node, const struct life *lives) {
    return is_step(node, lives) && node->port == NO_PORT;
}

static void share_with_residual(const struct node *node, struct life *lives) {
    const struct node *residual = node->op == OP_CONV ? node->inputs[CONV_RESIDUAL] : NULL;
    if (!residual || !is_in_arena(residual, lives) || residual == node->inputs[CONV_X])
        return;
    struct life *life = &lives[node->index], *host = &lives[residual->index];
    host = host->host ? host->host : host;
    if (host->last == node->index) {
        life->host = host;
        host->last = life->last;
    }
}

static int larger_first(const void *a, const void *b) {
    const struct life *left = *(struct life *const *)a, *right = *(struct life *const *)b;
    if (left->bytes != right->bytes)
        return left->bytes > right->bytes ? -1 : 1;
    return left->first - right->first;
}

// Gives each value, largest first, the lowest place that is free for all of its life.
static size_t place(struct life **values, int count) {
    qsort(values, count, sizeof(void *), larger_first);
    size_t arena_bytes = 0;
    for (int i = 0; i < count; i++) {
        struct life *value = values[i];
        for (int k = 0; k < i; k++) {
            const struct life *other = values[k];
            if (other->first <= value->last && value->first <= other->last &&
                other->offset < value->offset + value->bytes &&
                value->offset < other->offset + other->bytes) {
                value->offset = other->offset + other->bytes;
                k = -1; // the new place may clash with one that was passed
            }
        }
        arena_bytes = MAX(arena_bytes, value->offset + value->bytes);
    }
    return arena_bytes;
}

static void rewrite(struct graph *graph, struct life *lives,
                    void (*rule)(struct node *, const struct life *)) {
    count_readers(graph, lives);
    for (int i = 0; i < graph->count; i++)
        if (is_step(graph->nodes[i], lives))
            rule(graph->nodes[i], lives);
}

static void make_plan(struct plan *plan, struct graph *graph, struct life *lives,
                      struct life **values) {
    rewrite(graph, lives, fuse_conversion);
    rewrite(graph, lives, fuse_into_conv);
    count_readers(graph, lives);

    int value_count = 0;
    for (int i = 0; i < graph->count; i++) {
        struct node *node = graph->nodes[i];
        if (!is_step(node, lives))
            continue;
        plan->steps[plan->step_count++] = node;
        if (graph->forward_count == 0 || i < graph->forward_count)
            plan->forward_steps++;
        if (!is_in_arena(node, lives))
            continue;
        share_with_residual(node, lives);
        lives[i].bytes = ROUND_UP(node_bytes(node), PLAN_ALIGNMENT);
        if (!lives[i].host)
            values[value_count++] = &lives[i];
    }
    plan->arena_bytes = place(values, value_count);
    for (int i = 0; i < graph->count; i++)
        plan->offsets[i] = lives[i].host ? lives[i].host->offset : lives[i].offset;
}

bool plan_init(struct plan *plan, struct graph *graph, struct status *status) {
    *plan = (struct plan){0};
    if (graph_failed(graph)) {
        *status = graph->status;
        return false;
    }
    plan->steps = calloc(graph->count, sizeof(void *));
    plan->offsets = calloc(graph->count, sizeof *plan->offsets);
    struct life *lives = calloc(graph->count, sizeof *lives);
    struct life **values = calloc(graph->count, sizeof(void *));
    bool ok = plan->steps && plan->offsets && lives && values;
    if (ok)
        make_plan(plan, graph, lives, values);
    free(lives);
    free(values);
    return ok || FAIL_MEMORY(status);
}

void plan_fini(struct plan *plan) {
    free(plan->steps);
    free(plan->offsets);
    *plan = (struct plan){0};
}

void plan_place_outputs(const struct graph *graph, struct space *kept, struct space *others,
                        void **ports) {
    for (int i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->port == NO_PORT || node->op == OP_INPUT)
            continue;
        struct space *space = graph_keeps(graph, node) ? kept : others;
        ports[node->port] = space->bytes ? space->bytes + space->used : NULL;
        space->used += ROUND_UP(node_bytes(node), PLAN_ALIGNMENT);
    }
}
