// Each operator, run as a program in each type, against its plain definition.
#include <criterion/criterion.h>
#include <string.h>

#include "base/box.h"
#include "engine/cpu/operators.h"
#include "engine/cpu/program.h"
#include "tests/engine/operator_cases.h"
#include "tests/support/plain_graph.h"
#include "train/gradient.h"

TestSuite(operators, .timeout = 60);

enum { OUTPUT, BY_OUTPUT, INPUT, BY_WEIGHTS };

// The large one is shared among threads, and ends inside a piece.
static struct shape SMALL = {2, 5, 7, 19}, LARGE = {2, 33, 31, 35};

struct bench {
    struct graph *graph;
    struct tensors weights;
    struct random random;
};

static struct node *weight(struct bench *bench, struct shape shape) {
    return plain_weight(bench->graph, &bench->weights, &bench->random, shape, 1);
}

// A weight, so that it has a gradient, in the graph's type.
static struct node *values(struct bench *bench, struct shape shape) {
    return graph_cast(bench->graph, weight(bench, shape), bench->graph->type);
}

static struct node *vector(struct bench *bench, int count) {
    return weight(bench, (struct shape){1, 1, 1, count});
}

static struct node *pixels(struct bench *bench, const int *unused) {
    (void)unused;
    struct node *bytes = graph_input(bench->graph, INPUT, TYPE_U8, (struct shape){1, 149, 151, 3});
    return graph_pixels(bench->graph, bytes, (float[]){0.2f, 0.5f, 0.7f}, (float[]){0.1f, 1, 0.3f});
}

static struct shape map_of(const int *sizes) {
    return sizes[0] ? LARGE : SMALL;
}

static struct node *copy(struct bench *bench, const int *sizes) {
    struct shape row = {1, 1, 1, (int)shape_count(map_of(sizes))};
    return graph_reshape(bench->graph, values(bench, map_of(sizes)), row);
}

static struct node *relu(struct bench *bench, const int *sizes) {
    return graph_relu(bench->graph, values(bench, map_of(sizes)));
}

static struct node *sigmoid(struct bench *bench, const int *sizes) {
    return graph_sigmoid(bench->graph, values(bench, map_of(sizes)));
}

// Sizes: whether it is large, then whether the operand has a batch, a map and channels.
static struct node *add_and_multiply(struct bench *bench, const int *sizes) {
    struct shape full = map_of(sizes);
    struct shape small = {sizes[1] ? full.batch : 1, sizes[2] ? full.height : 1,
                          sizes[2] ? full.width : 1, sizes[3] ? full.channels : 1};
    struct node *x = values(bench, full);
    x = graph_add(bench->graph, x, values(bench, small));
    return graph_multiply(bench->graph, x, weight(bench, small)); // of mixed types
}

// Sizes: whether it is large, and whether it has a gain and a bias.
static struct node *layer_norm(struct bench *bench, const int *sizes) {
    struct node *x = values(bench, map_of(sizes));
    struct node *gain = sizes[1] ? vector(bench, x->shape.channels) : NULL;
    return graph_layer_norm(bench->graph, x, gain, gain ? vector(bench, x->shape.channels) : NULL);
}

// Sizes: channels in, channels out, the window, the stride, and how many of bias and gain it has.
static struct node *conv(struct bench *bench, const int *sizes) {
    struct node *x = values(bench, (struct shape){2, 8, 7, sizes[0]});
    struct node *kernel = weight(bench, (struct shape){sizes[1], sizes[0], sizes[2], sizes[2]});
    struct node *bias = sizes[4] > 0 ? vector(bench, sizes[1]) : NULL;
    struct node *gain = sizes[4] > 1 ? vector(bench, sizes[1]) : NULL;
    return graph_conv(bench->graph, x, kernel, bias, gain, sizes[3]);
}

// Sizes: channels, the window, and whether the residual is the input, which it cannot overwrite.
static struct node *residual_block(struct bench *bench, const int *sizes) {
    struct graph *graph = bench->graph;
    struct node *y = conv(bench, (int[]){sizes[0], sizes[0], sizes[1], 1, 1});
    struct node *x = sizes[2] ? y->inputs[CONV_X] : graph_relu(graph, values(bench, y->shape));
    return graph_relu(graph, graph_add(graph, y, x));
}

// Sizes: whether it is large, the window and the stride.
static struct node *max_pool(struct bench *bench, const int *sizes) {
    return graph_max_pool(bench->graph, values(bench, map_of(sizes)), sizes[1], sizes[2]);
}

// Sizes: the result's height and width.
static struct node *resize(struct bench *bench, const int *sizes) {
    return graph_resize(bench->graph, values(bench, SMALL), sizes[0], sizes[1]);
}

// Sizes: the result's height and width, and the map's stride.
static struct node *crop(struct bench *bench, const int *sizes) {
    static const struct box boxes[] = {
        {0.2f, 0.1f, 0.45f, 0.9f}, {-0.2f, 0.3f, 1.1f, 1.2f}, {0.5f, 0.5f, 0.5f, 0.5f},
        {1.5f, -2, 2, -1},         {-40, -40, 40, 40},        {0.9f, 0.8f, 0.1f, 0.2f},
    };
    float *data;
    struct node *windows =
        graph_constant(bench->graph, (struct shape){COUNT_OF(boxes), 1, 1, 4}, &data);
    memcpy(data, boxes, sizeof boxes);
    return graph_crop(bench->graph, values(bench, (struct shape){1, 13, 17, 3}), windows,
                      0.5f / (float)sizes[2], sizes[0], sizes[1]);
}

// Sizes: queries, lines of three keys, heads, the size of a head, and the batch of a bias.
static struct node *attention(struct bench *bench, const int *sizes) {
    struct shape shape = {2, sizes[1], 3, sizes[2] * sizes[3]};
    struct node *queries = values(bench, (struct shape){2, 1, sizes[0], shape.channels});
    struct node *keys = values(bench, shape);
    struct node *bias =
        sizes[4] ? weight(bench, (struct shape){sizes[4], 1, sizes[0], 3 * sizes[1]}) : NULL;
    return graph_attention(bench->graph, queries, keys, values(bench, shape), bias, sizes[2]);
}

static struct node *concat(struct bench *bench, const int *sizes) {
    struct node *first = values(bench, map_of(sizes));
    return graph_concat(bench->graph, first,
                        weight(bench, (struct shape){2, 2, 3, first->shape.channels}));
}

// Sizes: whether it is large.
static struct node *slice_and_stack(struct bench *bench, const int *sizes) {
    struct node *x = values(bench, map_of(sizes));
    return graph_stack(bench->graph, x, graph_slice(bench->graph, x, 3, 2, x->shape.width));
}

// Sizes: whether a convolution comes before it, which takes it over.
static struct node *gelu(struct bench *bench, const int *sizes) {
    struct node *x = sizes[0] ? conv(bench, (int[]){4, 24, 1, 1, 1}) : values(bench, SMALL);
    return graph_relu(bench->graph, graph_add(bench->graph, graph_gelu(bench->graph, x),
                                              values(bench, x->shape)));
}

// Sizes: whether it is large, and the groups.
static struct node *group_norm(struct bench *bench, const int *sizes) {
    struct node *x = values(bench, map_of(sizes)), *gain = vector(bench, x->shape.channels);
    return graph_group_norm(bench->graph, x, gain, vector(bench, x->shape.channels), sizes[1]);
}

// Sizes: the result's height and width.
static struct node *interpolate(struct bench *bench, const int *sizes) {
    struct node *x = values(bench, (struct shape){1, 12, 17, 19});
    return graph_interpolate(bench->graph, x, sizes[0], sizes[1]);
}

// Sizes: the result's height and width, and how many positions each of its own takes.
static struct node *gather(struct bench *bench, const int *sizes) {
    float *data;
    struct node *indices =
        graph_constant(bench->graph, (struct shape){1, sizes[0], sizes[1], sizes[2]}, &data);
    for (size_t i = 0; i < shape_count(indices->shape); i++)
        data[i] = (float)random_below(&bench->random, shape_positions(SMALL) + 1) - 1;
    return graph_gather(bench->graph, values(bench, SMALL), indices);
}

// Sizes: queries, the map's side, and channels.
static struct node *product(struct bench *bench, const int *sizes) {
    struct node *a = values(bench, (struct shape){2, 1, sizes[0], sizes[2]});
    return graph_product(bench->graph, a,
                         values(bench, (struct shape){2, sizes[1], sizes[1], sizes[2]}));
}

// Sizes: keys. With few, some queries would be left with none.
static struct node *mask_bias(struct bench *bench, const int *sizes) {
    return graph_mask_bias(bench->graph, values(bench, (struct shape){2, 1, 20, sizes[0]}));
}

// Sizes: the map's height and width, the window, the shift, and the size of each of two heads.
static struct node *window_attention(struct bench *bench, const int *sizes) {
    struct shape shape = {2, sizes[0], sizes[1], 2 * sizes[4]};
    struct node *queries = values(bench, shape), *keys = values(bench, shape);
    struct node *table =
        weight(bench, (struct shape){1, 1, (2 * sizes[2] - 1) * (2 * sizes[2] - 1), 2});
    return graph_window_attention(bench->graph, queries, keys, values(bench, shape), table,
                                  sizes[2], sizes[3]);
}

// Sizes: levels, heads, the size of a head, and points on each level.
static struct node *deformable_attention(struct bench *bench, const int *sizes) {
    struct pyramid levels = {sizes[0], {2, 3, 6}, {3, 5, 9}};
    int count = pyramid_start(&levels, levels.count), points = sizes[0] * sizes[1] * sizes[3];
    struct node *x = values(bench, (struct shape){2, 1, count, sizes[1] * sizes[2]});
    struct node *offsets = values(bench, (struct shape){2, 1, count, 2 * points});
    struct node *logits = values(bench, (struct shape){2, 1, count, points});
    return graph_deformable_attention(bench->graph, x, offsets, logits, sizes[1], levels);
}

#define CASE(build) #build, build

static const struct {
    const char *name;
    struct node *(*build)(struct bench *bench, const int *sizes);
    int sizes[5];
    bool has_gradient;
} cases[] = {
    {CASE(pixels), {0}, false},
    {CASE(copy), {1}, true},
    {CASE(relu), {0}, true},
    {CASE(relu), {1}, true},
    {CASE(sigmoid), {0}, true},
    {CASE(add_and_multiply), {1, 1, 1, 1}, true},
    {CASE(add_and_multiply), {0, 0, 0, 0}, true},
    {CASE(add_and_multiply), {0, 0, 0, 1}, true},
    {CASE(add_and_multiply), {0, 0, 1, 0}, true},
    {CASE(add_and_multiply), {0, 0, 1, 1}, true},
    {CASE(add_and_multiply), {0, 1, 0, 0}, true},
    {CASE(add_and_multiply), {0, 1, 0, 1}, true},
    {CASE(add_and_multiply), {0, 1, 1, 0}, true},
    {CASE(layer_norm), {0, 1}, true},
    {CASE(layer_norm), {1, 0}, true},
    {CASE(conv), {32, 16, 1, 1, 1}, true},
    {CASE(conv), {17, 1, 1, 1, 1}, true},
    {CASE(conv), {5, 33, 3, 1, 0}, true},
    {CASE(conv), {16, 18, 3, 2, 1}, true},
    {CASE(conv), {24, 40, 1, 2, 2}, false},
    {CASE(conv), {3, 16, 7, 2, 2}, false},
    {CASE(residual_block), {8, 1, 0}, false},
    {CASE(residual_block), {8, 3, 0}, false},
    {CASE(residual_block), {5, 3, 1}, false},
    {CASE(max_pool), {0, 3, 2}, false},
    {CASE(max_pool), {0, 1, 2}, false},
    {CASE(max_pool), {1, 3, 1}, false},
    {CASE(resize), {5, 7}, true},
    {CASE(resize), {10, 14}, true},
    {CASE(resize), {2, 11}, true},
    {CASE(resize), {1, 1}, true},
    {CASE(crop), {6, 9, 1}, true},
    {CASE(crop), {20, 3, 8}, true},
    {CASE(attention), {1, 1, 1, 1}, false},
    {CASE(attention), {37, 7, 3, 8}, true},
    {CASE(attention), {37, 2, 2, 5, 1}, true},
    {CASE(attention), {3, 2, 2, 5, 2}, true},
    {CASE(concat), {0}, true},
    {CASE(concat), {1}, true},
    {CASE(slice_and_stack), {0}, false},
    {CASE(slice_and_stack), {1}, false},
    {CASE(gelu), {0}, false},
    {CASE(gelu), {1}, false},
    {CASE(group_norm), {0, 19}, false},
    {CASE(group_norm), {1, 5}, false},
    {CASE(interpolate), {3, 4}, true},
    {CASE(interpolate), {61, 59}, false},
    {CASE(gather), {4, 9, 1}, false},
    {CASE(gather), {23, 21, 4}, false},
    {CASE(product), {1, 1, 1}, false},
    {CASE(product), {37, 15, 40}, false},
    {CASE(mask_bias), {2}, false},
    {CASE(mask_bias), {41}, false},
    {CASE(window_attention), {5, 7, 3, 0, 5}, false},
    {CASE(window_attention), {8, 12, 4, 2, 8}, false},
    {CASE(window_attention), {4, 9, 7, 3, 32}, false},
    {CASE(window_attention), {2, 13, 12, 6, 16}, false},
    {CASE(deformable_attention), {1, 1, 3, 1}, false},
    {CASE(deformable_attention), {3, 2, 32, 4}, false},
};

void operator_cases_set_maps(struct shape small, struct shape large) {
    SMALL = small;
    LARGE = large;
}

struct node *operator_case(size_t i, struct graph *graph, struct tensors *weights,
                           const char **name) {
    if (i >= COUNT_OF(cases))
        return NULL;
    struct bench bench = {.graph = graph, .random = {i}};
    struct node *result = cases[i].build(&bench, cases[i].sizes);
    *weights = bench.weights;
    *name = cases[i].name;
    return result;
}

static void check_all(enum type type, double tolerance) {
    bool seen[OP_COUNT] = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct bench bench = {.graph = graph_create(type), .random = {i}};
        graph_output(bench.graph, OUTPUT, cases[i].build(&bench, cases[i].sizes));
        if (cases[i].has_gradient)
            gradient_append(bench.graph, &(struct gradient_seed){OUTPUT, BY_OUTPUT}, 1,
                            &bench.weights, BY_WEIGHTS);
        bool runs = true; // our own operators store bf16 on any CPU, and oneDNN does not
        for (int k = 0; k < bench.graph->count; k++) {
            seen[bench.graph->nodes[k]->op] = true;
            runs &= bench.graph->nodes[k]->op != OP_CONV || type == TYPE_F32 || cpu_has_bf16();
        }
        char name[64];
        snprintf(name, sizeof name, "case %zu (%s)", i, cases[i].name);
        if (runs)
            plain_graph_check(bench.graph, tolerance, name);
        else
            graph_destroy(bench.graph);
        tensors_fini(&bench.weights);
    }
    for (int op = 0; op < OP_COUNT; op++)
        cr_expect(seen[op] && op_name(op), "operator %d has no case, or no name", op);
}

Test(operators, match_their_definitions_in_fp32) {
    cr_assert_geq(shape_count(LARGE), PARALLEL_MIN_COUNT);
    check_all(TYPE_F32, 1e-5);
}

Test(operators, match_their_definitions_in_bf16) {
    check_all(TYPE_BF16, 0.01);
}

// A block of an 8-bit network: the types of its input, residual and result, and what else it has.
struct block {
    enum type input, residual, result;
    int size;
    bool relu, gains, centred;
};

static struct node *rounded(struct bench *bench, struct node *x, enum type type,
                            struct scale scale) {
    return type_is_integer(type) ? graph_round(bench->graph, x, type, scale) : x;
}

static struct node *block_in_8_bits(struct bench *bench, struct block block) {
    enum { CHANNELS = 20 };
    static float gains[CHANNELS], means[CHANNELS];
    for (int c = 0; c < CHANNELS; c++) {
        gains[c] = random_uniform(&bench->random, 0.7f, 1.4f);
        means[c] = random_uniform(&bench->random, 0, 1);
    }
    struct graph *graph = bench->graph;
    struct shape shape = {1, 6, 7, CHANNELS};
    struct scale scale = {0.015f, block.gains ? gains : NULL, means, block.centred};
    struct node *x = rounded(bench, values(bench, shape), block.input, scale);
    struct node *kernel = plain_weight(graph, &bench->weights, &bench->random,
                                       (struct shape){CHANNELS, CHANNELS, block.size, block.size},
                                       0.25f / (float)block.size);
    struct node *bias = vector(bench, CHANNELS);
    x = graph_conv(graph, x, kernel, bias, vector(bench, CHANNELS), 1);
    x = graph_add(
        graph, x,
        rounded(bench, values(bench, shape), block.residual, (struct scale){.step = 0.02f}));
    return rounded(bench, block.relu ? graph_relu(graph, x) : x, block.result,
                   (struct scale){.step = 0.03f});
}

// The definition does not round the kernel, which keeps only 7 bits on a CPU without VNNI.
Test(operators, match_their_definitions_in_8_bits) {
    if (!cpu_has_int8())
        cr_skip_test("this CPU is too old for int8");
    const enum type types[] = {TYPE_U8, TYPE_S8, TYPE_F32};
    for (int i = 0; i < 2 * 3 * 3 * 2; i++) {
        struct block block = {types[i % 2], types[i / 2 % 3], types[i / 6 % 3], .relu = i >= 18};
        block.size = i % 5 < 2 ? 3 : 1;
        block.gains = i % 7 < 3;
        block.centred = block.size == 1 && block.input == TYPE_S8;
        struct bench bench = {.graph = graph_create(TYPE_F32), .random = {i}};
        graph_output(bench.graph, OUTPUT, block_in_8_bits(&bench, block));
        char name[32];
        snprintf(name, sizeof name, "block %d", i);
        plain_graph_check(bench.graph, 0.04, name);
        tensors_fini(&bench.weights);
    }
}

// On AVX2 this is Winograd's: several blocks and stripes, and tiles that hang over both edges. The
// second kernel is all ones on bytes that are all 255, which gives the largest sums.
Test(operators, convolve_bytes_3x3) {
    if (!cpu_has_int8())
        cr_skip_test("this CPU is too old for int8");
    static const float means[256];
    for (int full = 0; full < 2; full++) {
        struct bench bench = {.graph = graph_create(TYPE_F32), .random = {3}};
        struct shape shape = full ? (struct shape){1, 6, 6, 256} : (struct shape){2, 13, 18, 70};
        struct node *x = values(&bench, shape);
        struct node *kernel = plain_weight(bench.graph, &bench.weights, &bench.random,
                                           (struct shape){64, shape.channels, 3, 3}, 0.05f);
        for (size_t i = 0; full && i < kernel->weight->count; i++)
            kernel->weight->data[i] = 1.0f / 2048;
        x = full ? graph_add(bench.graph, x, graph_scalar(bench.graph, 100)) : x;
        x = rounded(&bench, x, TYPE_U8, (struct scale){.step = 0.015f, .means = means});
        x = graph_relu(bench.graph,
                       graph_conv(bench.graph, x, kernel, vector(&bench, 64), NULL, 1));
        graph_output(bench.graph, OUTPUT,
                     rounded(&bench, x, TYPE_U8, (struct scale){.step = 0.03f}));
        plain_graph_check(bench.graph, 0.02, full ? "full" : "random");
        tensors_fini(&bench.weights);
    }
}

// The same for a kernel that is never trained, in fp32.
Test(operators, convolve_floats_3x3) {
    struct bench bench = {.graph = graph_create(TYPE_F32), .random = {4}};
    struct node *x = values(&bench, (struct shape){2, 13, 18, 70});
    struct tensor frozen = *weight(&bench, (struct shape){64, 70, 3, 3})->weight;
    frozen.writable = false;
    struct node *kernel = graph_weight(bench.graph, &frozen), *bias = vector(&bench, 64);
    graph_output(bench.graph, OUTPUT,
                 graph_conv(bench.graph, x, kernel, bias, vector(&bench, 64), 1));
    plain_graph_check(bench.graph, 2e-5, "frozen");
    tensors_fini(&bench.weights);
}

Test(operators, report_the_first_shapes_that_do_not_fit) {
    struct bench bench = {.graph = graph_create(TYPE_F32)};
    struct node *x = values(&bench, SMALL), *y = values(&bench, (struct shape){1, 5, 1, 19});
    x = graph_add(bench.graph, x, y);
    graph_output(bench.graph, OUTPUT, graph_reshape(bench.graph, x, LARGE));

    struct status status;
    struct cpu *cpu = cpu_create(&status);
    cr_expect_null(program_create(cpu, bench.graph, 1, &status));
    cr_expect_str_eq(status.detail, "a broadcast of shapes that do not fit: 1x5x1x19, 2x5x7x19");
    cpu_destroy(cpu);
    tensors_fini(&bench.weights);
}
