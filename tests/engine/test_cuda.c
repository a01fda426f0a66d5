// The CUDA back end against the CPU's, which test_operators.c holds against the definitions. It
// runs on the emulated GPU of tests/engine/cuda, unless TEST_CUDA_PLUGIN names the real plug-in.
#include <criterion/criterion.h>
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "engine/plugin.h"
#include "tests/engine/operator_cases.h"

TestSuite(cuda, .timeout = 280);

enum { RUNS = 3, OUTPUT = 0, KEPT, FIRST_INPUT = 8 };

static struct backend *open_gpu(enum precision precision) {
    char program[PATH_MAX], emulated[PATH_MAX];
    cr_assert(realpath("/proc/self/exe", program));
    snprintf(emulated, sizeof emulated, "%s/libvisd-cuda-emulated.so", dirname(program));
    const char *real = getenv("TEST_CUDA_PLUGIN");
    struct status status;
    struct backend *gpu = plugin_open(real ? real : emulated, 0, precision, &status);
    if (!gpu && status.code == STATUS_UNSUPPORTED && precision == PRECISION_BF16)
        cr_skip_test("%s", status.detail);
    cr_assert(gpu, "%s", status.detail);
    return gpu;
}

static struct routine *prepare(struct backend *backend, struct graph *graph, const char *name) {
    struct status status;
    struct routine *routine = backend->prepare(backend, graph, 1, &status);
    cr_assert(routine, "%s on %s: %s", name, backend->name, status.detail);
    return routine;
}

// ---- Operators ----

static bool must_be_weight(const struct graph *graph, const struct node *weight) {
    for (int i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if ((node->op == OP_CONV && node->inputs[CONV_KERNEL] == weight) ||
            (node->op == OP_WINDOW_ATTENTION && node->inputs[ATTENTION_BIAS] == weight))
            return true;
    }
    return !*weight->weight->name || weight->weight->count == (size_t)weight->shape.channels;
}

// Runs share a weight. So that they differ, a case's maps become inputs: each run gets their
// values, moved on by its number.
static void make_inputs(struct graph *graph, struct run *runs) {
    for (int i = 0; i < graph->count; i++) {
        struct node *node = graph->nodes[i];
        const struct tensor *tensor = node->op == OP_WEIGHT ? node->weight : NULL;
        if (tensor && !must_be_weight(graph, node)) {
            node->op = OP_INPUT;
            node->port = FIRST_INPUT + (int)strtol(tensor->name, NULL, 10);
        }
        for (size_t run = 0; node->op == OP_INPUT && run < RUNS; run++) {
            void *buffer = runs[run].ports[node->port] = malloc(node_bytes(node));
            for (size_t k = 0; k < shape_count(node->shape); k++) {
                if (tensor)
                    ((float *)buffer)[k] = tensor->data[(k + run) % tensor->count];
                else
                    ((uint8_t *)buffer)[k] = (uint8_t)((k + run) * 37 % 251);
            }
        }
    }
}

struct outcome {
    const char *name;
    size_t count; // of each run's values
    float *values;
};

// Fills `seen` with the operators that it met. `values` is NULL past the last case.
static struct outcome run_case(struct backend *backend, size_t i, enum type type, bool *seen) {
    struct outcome outcome = {0};
    struct tensors weights = {0};
    struct graph *graph = graph_create(type);
    struct node *result = operator_case(i, graph, &weights, &outcome.name);
    if (!result) {
        graph_destroy(graph);
        return outcome;
    }
    // The reshape keeps the widening from being fused into the operator.
    result = graph_cast(graph, graph_reshape(graph, result, result->shape), TYPE_F32);
    graph_output(graph, OUTPUT, result);
    for (int k = 0; k < graph->count; k++)
        seen[graph->nodes[k]->op] = true;
    outcome.count = shape_count(result->shape);
    outcome.values = calloc(RUNS * outcome.count, sizeof(float));

    struct status status = {0};
    struct run runs[RUNS] = {0};
    make_inputs(graph, runs);
    struct routine *routine = prepare(backend, graph, outcome.name);
    for (int run = 0; run < RUNS; run++) {
        runs[run].routine = routine;
        runs[run].status = &status;
        runs[run].ports[OUTPUT] = outcome.values + run * outcome.count;
    }
    backend->run(backend, runs, RUNS);
    cr_assert_eq(status.code, STATUS_OK, "%s: %s", outcome.name, status.detail);
    for (int run = 0; run < RUNS; run++)
        for (int port = OUTPUT + 1; port < GRAPH_MAX_PORTS; port++)
            free(runs[run].ports[port]);
    backend->forget(backend, routine);
    tensors_fini(&weights);
    return outcome;
}

// With `packed`, most cases have their channels in eights, and take the kernels' wide path.
static void check_operators(enum precision precision, bool packed, const char *order,
                            double tolerance) {
    setenv("EMULATED_ORDER", order, true);
    operator_cases_set_maps((struct shape){2, 3, 4, packed ? 152 : 19},
                            (struct shape){2, 5, 7, packed ? 40 : 35});
    struct status status;
    struct backend *gpu = open_gpu(precision), *cpu = backend_create_cpu(1, NULL, &status);
    bool seen[OP_COUNT] = {0};
    struct outcome wanted;
    for (size_t i = 0; (wanted = run_case(cpu, i, TYPE_F32, seen)).values; i++) {
        struct outcome got =
            run_case(gpu, i, precision == PRECISION_FP32 ? TYPE_F32 : TYPE_BF16, seen);
        double largest = 0, worst = 0;
        for (size_t k = 0; k < RUNS * wanted.count; k++) {
            double error = fabs((double)got.values[k] - wanted.values[k]);
            worst = isnan(error) ? INFINITY : fmax(worst, error);
            largest = fmax(largest, fabsf(wanted.values[k]));
        }
        cr_expect_leq(worst, tolerance * largest, "case %zu (%s) is off by %g, among values to %g",
                      i, got.name, worst, largest);
        free(got.values);
        free(wanted.values);
    }
    // Each was prepared, which fails for one that has no kernel. The gradients begin at OP_SUM.
    for (int op = 0; op < OP_SUM; op++)
        cr_expect(seen[op], "operator %d did not run on CUDA", op);
    cpu->destroy(cpu);
    gpu->destroy(gpu);
}

Test(cuda, has_every_forward_operator_in_fp32) {
    check_operators(PRECISION_FP32, false, "0", 1e-5);
}

Test(cuda, has_every_forward_operator_in_fp16_with_threads_backwards) {
    check_operators(PRECISION_AUTO, true, "1", 0.004);
}

Test(cuda, has_every_forward_operator_in_bf16_shuffled_and_unfused) {
    setenv("EMULATED_UNFUSED", "1", true);
    check_operators(PRECISION_BF16, false, "2", 0.03);
}

// ---- Batches ----

// A frame's features stay on the GPU, and many objects read them in no order, through both trays.
Test(cuda, runs_read_what_their_own_frame_kept) {
    enum { FRAMES = 3, OBJECTS = 700, CHANNELS = 16 };
    struct backend *gpu = open_gpu(PRECISION_AUTO);
    struct shape shape = {1, 1, 1, CHANNELS};
    struct graph *encode = graph_create(TYPE_BF16), *describe = graph_create(TYPE_F32);
    graph_output(encode, KEPT,
                 graph_relu(encode, graph_input(encode, FIRST_INPUT, TYPE_F32, shape)));
    graph_keep(encode, KEPT, 1);
    graph_output(describe, OUTPUT,
                 graph_add(describe, graph_input_from(describe, KEPT, encode),
                           graph_input(describe, FIRST_INPUT, TYPE_F32, shape)));
    struct routine *first = prepare(gpu, encode, "encode"),
                   *second = prepare(gpu, describe, "describe");

    static float inputs[OBJECTS][CHANNELS], outputs[OBJECTS][CHANNELS];
    static struct run frames[FRAMES], objects[OBJECTS];
    struct rack racks[FRAMES] = {0};
    struct status status = {0};
    for (int i = 0; i < OBJECTS * CHANNELS; i++)
        inputs[i / CHANNELS][i % CHANNELS] = (float)i;
    for (int i = 0; i < FRAMES; i++) {
        frames[i] = (struct run){first, {[FIRST_INPUT] = inputs[i]}, &status};
        cr_assert(backend_place_outputs(gpu, &first, 1, &racks[i], frames[i].ports, &status));
    }
    for (int i = 0; i < OBJECTS; i++)
        objects[i] = (struct run){second,
                                  {[OUTPUT] = outputs[i],
                                   [FIRST_INPUT] = inputs[i],
                                   [KEPT] = frames[i * i % 7 % FRAMES].ports[KEPT]},
                                  &status};
    gpu->run(gpu, frames, FRAMES);
    // The second time, the captured graphs point into an arena that is gone.
    for (int round = 0; round < 2; round++) {
        memset(outputs, 0, sizeof outputs);
        gpu->run(gpu, objects, OBJECTS);
        cr_assert_eq(status.code, STATUS_OK, "%s", status.detail);
        for (int i = 0; i < OBJECTS; i++)
            for (int c = 0; c < CHANNELS; c++)
                cr_assert_eq(outputs[i][c], inputs[i][c] + inputs[i * i % 7 % FRAMES][c]);
        gpu->resize(gpu, 1);
    }
    for (int i = 0; i < FRAMES; i++)
        rack_fini(&racks[i], gpu);
    gpu->forget(gpu, second);
    gpu->forget(gpu, first);
    gpu->destroy(gpu);
}

Test(cuda, plans_again_after_a_passing_failure) {
    if (getenv("TEST_CUDA_PLUGIN"))
        cr_skip_test("only the emulated GPU fails when it is told to");
    struct backend *gpu = open_gpu(PRECISION_FP32);
    struct graph *graph = graph_create(TYPE_F32);
    float *weights, input = 2, output = 0;
    struct node *kernel = graph_constant(graph, (struct shape){1, 1, 1, 1}, &weights);
    struct node *x = graph_input(graph, FIRST_INPUT, TYPE_F32, kernel->shape);
    *weights = 3;
    graph_output(graph, OUTPUT, graph_conv(graph, x, kernel, NULL, NULL, 2));
    struct status status = {0};
    struct run run = {
        prepare(gpu, graph, "conv"), {[OUTPUT] = &output, [FIRST_INPUT] = &input}, &status};
    setenv("EMULATED_BUSY", "1", true);
    gpu->run(gpu, &run, 1);
    cr_expect(strstr(status.detail, "planning a convolution failed"), "%s", status.detail);
    cr_expect_not(gpu->lost);
    unsetenv("EMULATED_BUSY");
    gpu->run(gpu, &run, 1);
    cr_expect_eq(output, 6);
    gpu->forget(gpu, run.routine);
    gpu->destroy(gpu);
}

Test(cuda, refuses_what_it_cannot_compute) {
    struct backend *gpu = open_gpu(PRECISION_FP32);
    struct graph *graph = graph_create(TYPE_F32);
    struct node *x = graph_input(graph, FIRST_INPUT, TYPE_F32, (struct shape){1, 1, 2, 130});
    graph_output(graph, OUTPUT, graph_attention(graph, x, x, x, NULL, 2));
    struct status status;
    cr_expect_null(gpu->prepare(gpu, graph, 1, &status));
    cr_expect_str_eq(status.detail, "the GPU takes attention heads of at most 64 channels");
    gpu->destroy(gpu);
}
