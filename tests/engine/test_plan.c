// The planner, on seeded random graphs and on a residual network.
#include <criterion/criterion.h>

#include "base/macros.h"
#include "engine/cpu/program.h"
#include "engine/graph/plan.h"
#include "tests/support/plain_graph.h"

TestSuite(plan, .timeout = 60);

enum { INPUT, OUTPUT, VALUES = 24 };

static const struct shape MAP = {1, 4, 5, 16};

struct builder {
    struct graph *graph;
    struct tensors weights;
    struct random random;
};

static struct node *conv(struct builder *builder, struct node *x, int channels, int size) {
    struct shape shape = {channels, x->shape.channels, size, size};
    float deviation = 1 / sqrtf((float)(x->shape.channels * size * size));
    struct node *kernel =
        plain_weight(builder->graph, &builder->weights, &builder->random, shape, deviation);
    return graph_conv(builder->graph, x, kernel, NULL, NULL, 1);
}

static struct node *random_step(struct builder *builder, struct node *x, struct node *other) {
    struct graph *graph = builder->graph;
    switch (random_below(&builder->random, 10)) {
    case 0:
    case 1:
        return conv(builder, x, MAP.channels, 1);
    case 2:
        return conv(builder, x, MAP.channels, 3);
    case 3: // through a value of another size
        return conv(builder, conv(builder, x, 1 + random_below(&builder->random, 40), 1),
                    MAP.channels, 1);
    case 4:
        return graph_add(graph, x, other);
    case 5:
        return graph_add(graph, other, x);
    case 6:
    case 7:
        return graph_relu(graph, x);
    case 8:
        return graph_multiply(graph, x, graph_sigmoid(graph, other));
    default:
        return graph_cast(graph, x, TYPE_F32);
    }
}

// Mostly a chain, with branches, dead ends, and outputs on the way.
static struct builder random_graph(enum type type, int seed) {
    struct builder builder = {.graph = graph_create(type), .random = random_fork(seed, 0)};
    struct random *random = &builder.random;
    struct node *values[VALUES] = {graph_input(builder.graph, INPUT, type, MAP)};
    int port = OUTPUT;
    for (int i = 1; i < VALUES; i++) {
        struct node *x = values[random_below(random, 8) ? i - 1 : random_below(random, i)];
        struct node *other = values[i - 1 - random_below(random, MIN(i, 6))];
        values[i] = random_step(&builder, x, other);
        if (i == VALUES - 1 || random_below(random, 10) == 0)
            graph_output(builder.graph, port++, values[i]);
    }
    return builder;
}

static void check_results(enum type type, double tolerance) {
    for (int seed = 0; seed < 30; seed++) {
        struct builder builder = random_graph(type, seed);
        char name[32];
        snprintf(name, sizeof name, "seed %d", seed);
        plain_graph_check(builder.graph, tolerance, name);
        tensors_fini(&builder.weights);
    }
}

Test(plan, changes_no_result_in_fp32) {
    check_results(TYPE_F32, 1e-5);
}

Test(plan, changes_no_result_in_bf16) {
    if (!cpu_has_bf16())
        cr_skip_test("this CPU has no bf16");
    check_results(TYPE_BF16, 0.03);
}

static bool is_in_arena(const struct node *node) {
    return node && node->port == NO_PORT && node->op != OP_WEIGHT;
}

static bool overlap(const struct plan *plan, const struct node *a, const struct node *b) {
    size_t a_first = plan->offsets[a->index], b_first = plan->offsets[b->index];
    return is_in_arena(a) && is_in_arena(b) && a_first < b_first + node_bytes(b) &&
           b_first < a_first + node_bytes(a);
}

struct tally {
    int residuals, relus, widenings, in_place, reused;
};

// Whether an earlier step wrote the value, and none since has written over it.
static bool is_intact(const struct plan *plan, int step, const struct node *value) {
    while (--step >= 0 && plan->steps[step] != value)
        if (overlap(plan, plan->steps[step], value))
            return false;
    return step >= 0;
}

static bool check_step(const struct plan *plan, int step, struct tally *tally) {
    const struct node *node = plan->steps[step];
    size_t offset = plan->offsets[node->index];
    bool ok = !is_in_arena(node) ||
              (offset % PLAN_ALIGNMENT == 0 && offset + node_bytes(node) <= plan->arena_bytes);
    for (int k = 0; k < NODE_MAX_INPUTS; k++) {
        const struct node *input = node->inputs[k];
        if (!is_in_arena(input))
            continue;
        bool in_place = overlap(plan, node, input);
        ok &= is_intact(plan, step, input) &&
              (!in_place || (k == CONV_RESIDUAL && plan->offsets[input->index] == offset));
        tally->in_place += in_place;
    }
    if (node->op == OP_CONV) {
        tally->residuals += node->inputs[CONV_RESIDUAL] != NULL;
        tally->relus += node->window.relu;
        tally->widenings += node->type != node->inputs[CONV_X]->type;
    }
    for (int earlier = 0; earlier < step; earlier++)
        tally->reused += overlap(plan, node, plan->steps[earlier]);
    return ok;
}

Test(plan, never_writes_over_a_value_that_is_still_needed) {
    struct tally tally = {0};
    for (int seed = 0; seed < 300; seed++) {
        struct builder builder = random_graph(seed % 2 ? TYPE_BF16 : TYPE_F32, seed);
        struct plan plan;
        struct status status;
        cr_assert(plan_init(&plan, builder.graph, &status), "%s", status.detail);
        bool ok = true;
        for (int step = 0; step < plan.step_count; step++)
            ok &= check_step(&plan, step, &tally);
        cr_expect(ok, "seed %d", seed);
        plan_fini(&plan);
        graph_destroy(builder.graph);
        tensors_fini(&builder.weights);
    }
    // Else the graphs have put nothing to the test.
    cr_expect(tally.residuals && tally.relus && tally.widenings && tally.in_place && tally.reused);
}

Test(plan, runs_a_residual_network_as_convolutions_in_two_buffers) {
    enum { BLOCKS = 6 };
    struct builder builder = {.graph = graph_create(TYPE_BF16)};
    struct graph *graph = builder.graph;
    struct node *x = conv(&builder, graph_input(graph, INPUT, TYPE_BF16, MAP), MAP.channels, 3);
    for (int i = 0; i < BLOCKS; i++) {
        struct node *y = graph_relu(graph, conv(&builder, x, MAP.channels, 3));
        graph_sigmoid(graph, y); // which no output needs
        x = graph_relu(graph, graph_add(graph, conv(&builder, y, MAP.channels, 1), x));
    }
    graph_output(graph, OUTPUT, graph_cast(graph, conv(&builder, x, 1, 1), TYPE_F32));

    struct plan plan;
    struct status status;
    cr_assert(plan_init(&plan, graph, &status));
    cr_expect_eq(plan.step_count, 2 * BLOCKS + 2);
    for (int i = 0; i < plan.step_count; i++)
        cr_expect_eq(plan.steps[i]->op, OP_CONV);
    cr_expect_eq(plan.arena_bytes, 2 * node_bytes(x));
    plan_fini(&plan);
    graph_destroy(graph);
    tensors_fini(&builder.weights);
}
