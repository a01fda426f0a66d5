// Gradients against finite differences: each operator alone, then the real heads.
#include <criterion/criterion.h>
#include <string.h>

#include "engine/cpu/program.h"
#include "engine/models/heads.h"
#include "train/gradient.h"

TestSuite(gradient, .timeout = 120);

enum { OUTPUT, BY_OUTPUT, BY_WEIGHTS, MAX_PORTS = 128 };

typedef struct node *network(const struct scope *scope);

// The loss is a fixed random mix of the network's outputs.
struct rig {
    struct tensors weights;
    struct cpu *cpu;
    struct program *program;
    struct workspace workspace, outputs;
    void *ports[MAX_PORTS];
    float *mix;
    size_t count;
};

static void rig_init(struct rig *rig, network *build, enum type type) {
    struct status status;
    struct random random = {7};
    struct graph *graph = graph_create(type);
    struct scope scope = {
        .graph = graph, .tensors = &rig->weights, .file = "test", .random = &random};
    struct node *output = graph_cast(graph, build(&scope), TYPE_F32);
    graph_output(graph, OUTPUT, output);
    gradient_append(graph, &(struct gradient_seed){OUTPUT, BY_OUTPUT}, 1, &rig->weights,
                    BY_WEIGHTS);
    cr_assert_leq(BY_WEIGHTS + rig->weights.count, MAX_PORTS);

    rig->count = shape_count(output->shape);
    rig->ports[BY_OUTPUT] = rig->mix = calloc(rig->count, sizeof(float));
    for (size_t i = 0; i < rig->count; i++)
        rig->mix[i] = random_uniform(&random, -0.5f, 1);
    rig->cpu = cpu_create(&status);
    rig->program = program_create(rig->cpu, graph, 1, &status);
    cr_assert(rig->program, "%s", status.detail);
    const struct program *program = rig->program;
    cr_assert(program_place_outputs(&program, 1, &rig->outputs, rig->ports, &status));
    cr_assert(program_run(program, PASS_FORWARD, &rig->workspace, rig->ports, &status));
    cr_assert(program_run(program, PASS_BACKWARD, &rig->workspace, rig->ports, &status));
}

static void rig_fini(struct rig *rig) {
    workspace_fini(&rig->workspace);
    workspace_fini(&rig->outputs);
    program_destroy(rig->program);
    cpu_destroy(rig->cpu);
    tensors_fini(&rig->weights);
    free(rig->mix);
}

static double dot(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static double loss_after_moving(struct rig *rig, struct tensor *weight, const float *direction,
                                float step) {
    struct status status;
    for (size_t i = 0; i < weight->count; i++)
        weight->data[i] += step * direction[i];
    cr_assert(cpu_reload_weights(rig->cpu, &status));
    cr_assert(program_run(rig->program, PASS_FORWARD, &rig->workspace, rig->ports, &status));
    return dot(rig->ports[OUTPUT], rig->mix, rig->count);
}

// Moves each tensor whose name starts with `prefix` along its gradient, plus as much noise, so that
// a part that the gradient leaves out shows too.
static void check(network *build, const char *prefix, double tolerance) {
    const float step = 0.002f;
    struct rig rig = {0};
    struct random random = {11};
    rig_init(&rig, build, TYPE_F32);
    int checked = 0;
    for (int i = 0; i < rig.weights.count; i++) {
        struct tensor *weight = rig.weights.items[i];
        const float *gradient = rig.ports[BY_WEIGHTS + i];
        if (strncmp(weight->name, prefix, strlen(prefix)) != 0)
            continue;
        cr_assert(gradient, "%s has no gradient", weight->name);
        double length = sqrt(dot(gradient, gradient, weight->count));
        float *direction = calloc(weight->count, sizeof(float));
        for (size_t k = 0; k < weight->count; k++)
            direction[k] = (float)(gradient[k] / length +
                                   random_normal(&random) / sqrt((double)weight->count));
        double ahead = loss_after_moving(&rig, weight, direction, step);
        double behind = loss_after_moving(&rig, weight, direction, -2 * step);
        loss_after_moving(&rig, weight, direction, step);
        double measured = (ahead - behind) / (2 * step),
               claimed = dot(gradient, direction, weight->count);
        cr_expect(fabs(measured - claimed) <= tolerance * length, "%s: measured %g, claimed %g",
                  weight->name, measured, claimed);
        free(direction);
        checked++;
    }
    cr_expect_gt(checked, 0);
    rig_fini(&rig);
}

static struct node *values(const struct scope *scope, const char *name, struct shape shape) {
    int dims[] = {shape.batch, shape.height, shape.width, shape.channels};
    return layer_weight(scope, name, 4, dims, 0, 1);
}

static struct node *windows(struct graph *graph) {
    static const struct box boxes[] = {{0.2f, 0.1f, 0.45f, 0.9f}, {-0.2f, 0.3f, 1.1f, 1.2f}};
    float *data;
    struct node *node = graph_constant(graph, (struct shape){2, 1, 1, 4}, &data);
    memcpy(data, boxes, sizeof boxes);
    return node;
}

static struct node *convolutions(const struct scope *scope) {
    struct node *x =
        layer_conv(scope, "a", values(scope, "x", (struct shape){2, 7, 6, 5}), 9, 3, 2);
    return graph_add(scope->graph, layer_linear(scope, "b", x, 9), x);
}

static struct node *broadcasts(const struct scope *scope) {
    struct graph *graph = scope->graph;
    struct node *x = values(scope, "x", (struct shape){2, 3, 4, 5});
    x = graph_add(graph, x, values(scope, "by_place", (struct shape){1, 3, 4, 5}));
    x = graph_multiply(graph, x, values(scope, "by_item", (struct shape){2, 1, 1, 5}));
    x = graph_multiply(graph, x, values(scope, "gate", (struct shape){2, 3, 4, 1}));
    return graph_reshape(graph, x, (struct shape){1, 1, 2, 60});
}

static struct node *shared_weights(const struct scope *scope) {
    struct node *x =
        layer_linear(scope, "twice", values(scope, "x", (struct shape){1, 1, 3, 8}), 8);
    return layer_linear(scope, "twice", graph_multiply(scope->graph, x, x), 8);
}

static struct node *norm_and_relu(const struct scope *scope) {
    return graph_relu(scope->graph,
                      layer_norm(scope, "norm", values(scope, "x", (struct shape){2, 3, 2, 19})));
}

static struct node *resampling(const struct scope *scope) {
    struct node *x = values(scope, "x", (struct shape){1, 13, 17, 3});
    x = graph_crop(scope->graph, x, windows(scope->graph), 0.125f, 6, 9);
    return graph_resize(scope->graph, x, 11, 4);
}

static struct node *attention(const struct scope *scope) {
    struct graph *graph = scope->graph;
    struct node *queries = values(scope, "queries", (struct shape){2, 1, 3, 8});
    struct node *keys =
        graph_concat(graph, values(scope, "keys", (struct shape){2, 2, 2, 8}), queries);
    float *bias;
    struct node *biases = graph_constant(graph, (struct shape){1, 1, 3, 7}, &bias);
    bias[1] = ATTENTION_BLOCKED;
    bias[9] = 2;
    struct node *y = values(scope, "values", keys->shape);
    return graph_sigmoid(graph, graph_attention(graph, queries, keys, y, biases, 2));
}

Test(gradient, of_each_operator) {
    network *const networks[] = {convolutions,  broadcasts, shared_weights,
                                 norm_and_relu, resampling, attention};
    for (size_t i = 0; i < COUNT_OF(networks); i++)
        check(networks[i], "", 0.005);
}

static struct heads_outputs heads(const struct scope *scope) {
    struct scope base = scope_enter(scope, "base");
    struct node *features[FEATURE_COUNT], *maps[HEADS_MAP_COUNT];
    for (int i = 0; i < FEATURE_COUNT; i++) {
        int side = i == FEATURE_PIXELS ? 64 : 32 >> i;
        features[i] =
            values(&base, (char[]){(char)('0' + i), 0}, (struct shape){1, side, side, i ? 12 : 3});
        features[i] = graph_cast(scope->graph, features[i], scope->graph->type);
    }
    heads_narrow(scope, features, maps);
    return heads_describe(scope, maps, windows(scope->graph),
                          values(&base, "queries", (struct shape){2, 1, 1, 12}));
}

static struct node *mask_head(const struct scope *scope) {
    return heads(scope).logits;
}

static struct node *quality_head(const struct scope *scope) {
    return heads(scope).quality;
}

static struct node *embedding_head(const struct scope *scope) {
    return heads(scope).embedding;
}

// A step crosses some of the ReLUs' corners, hence the wider tolerance.
Test(gradient, of_the_heads) {
    check(mask_head, "mask.", 0.05);
    check(mask_head, "narrow.", 0.05);
    check(mask_head, "norm.", 0.05);
    check(quality_head, "quality.", 0.05);
    check(embedding_head, "look.", 0.05);
}

Test(gradient, in_bf16_points_the_same_way) {
    if (!cpu_has_bf16())
        cr_skip_test("this CPU has no bf16");
    struct rig wide = {0}, narrow = {0};
    rig_init(&wide, mask_head, TYPE_F32);
    rig_init(&narrow, mask_head, TYPE_BF16);
    for (int i = 0; i < wide.weights.count; i++) {
        const float *a = wide.ports[BY_WEIGHTS + i], *b = narrow.ports[BY_WEIGHTS + i];
        size_t count = wide.weights.items[i]->count;
        if (a) // all zeros behind a gate at rest
            cr_expect_float_eq(dot(a, b, count), dot(a, a, count), 0.1 * dot(a, a, count), "%s",
                               wide.weights.items[i]->name);
    }
    rig_fini(&wide);
    rig_fini(&narrow);
}

static struct node *detached(const struct scope *scope) {
    struct shape shape = {1, 1, 1, 4};
    struct node *frozen = graph_detach(scope->graph, values(scope, "frozen", shape));
    return graph_multiply(scope->graph, values(scope, "live", shape), frozen);
}

Test(gradient, stops_at_a_detached_value) {
    struct rig rig = {0};
    rig_init(&rig, detached, TYPE_F32);
    cr_expect_null(rig.ports[BY_WEIGHTS]);
    cr_expect_not_null(rig.ports[BY_WEIGHTS + 1]);
    rig_fini(&rig);
}
