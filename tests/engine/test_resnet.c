// The stem, whole and in bands.
#include <criterion/criterion.h>
#include <stdlib.h>

#include "engine/cpu/program.h"
#include "engine/models/int8.h"
#include "engine/models/resnet.h"

TestSuite(resnet, .timeout = 60);

enum { INPUT, OUTPUTS, MOST_BANDS = 4, CHANNELS = 16 };

static void check_bands(int height, bool int8) {
    struct random random = {height};
    struct tensors weights = {0};
    struct tensor *kernel = tensors_add(&weights, "conv1.weight", 4, (int[]){CHANNELS, 3, 7, 7});
    struct tensor *range = tensors_add(&weights, "int8.stem", 2, (int[]){INT8_ROWS, CHANNELS});
    for (size_t i = 0; i < kernel->count; i++)
        kernel->data[i] = random_normal(&random) / 12;
    for (int c = 0; c < CHANNELS; c++)
        range->data[INT8_HIGHEST * CHANNELS + c] = random_uniform(&random, 2, 6);

    struct graph *graph = graph_create(TYPE_F32);
    struct scope scope = {graph, &weights, "", &random, .ranges = int8 ? &weights : NULL};
    struct node *pixels = graph_input(graph, INPUT, TYPE_F32, (struct shape){1, height, 21, 3});
    for (int i = 0; i < MOST_BANDS; i++)
        graph_output(graph, OUTPUTS + i,
                     graph_cast(graph, resnet_stem(&scope, pixels, i + 1), TYPE_F32));
    float *input = malloc(node_bytes(pixels));
    for (size_t i = 0; i < shape_count(pixels->shape); i++)
        input[i] = random_normal(&random);

    struct status status;
    struct cpu *cpu = cpu_create(&status);
    struct program *program = program_create(cpu, graph, 1, &status);
    cr_assert(program, "%s", status.detail);
    struct workspace workspace = {0}, outputs = {0};
    void *ports[OUTPUTS + MOST_BANDS] = {input};
    cr_assert(
        program_place_outputs((const struct program *[]){program}, 1, &outputs, ports, &status));
    cr_assert(program_run(program, PASS_FORWARD, &workspace, ports, &status));
    const struct node *whole = graph_port(graph, OUTPUTS);
    for (int i = 1; i < MOST_BANDS; i++) {
        cr_assert_eq(graph_port(graph, OUTPUTS + i)->shape.height, whole->shape.height);
        cr_expect_arr_eq(ports[OUTPUTS + i], ports[OUTPUTS], node_bytes(whole),
                         "%d bands of %d rows", i + 1, height);
    }
    workspace_fini(&outputs);
    workspace_fini(&workspace);
    program_destroy(program);
    cpu_destroy(cpu);
    free(input);
    tensors_fini(&weights);
}

Test(resnet, bands_change_no_bit_of_the_stem) {
    for (int height = 61; height <= 64; height++)
        check_bands(height, height % 2);
}
