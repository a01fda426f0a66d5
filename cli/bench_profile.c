// Arithmetic is counted for convolutions and attention only, two operations to a multiply-add. The
// peak is measured, since a data sheet knows neither the clock under load nor a virtual machine.
#include "cli/bench_profile.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "sessions/values/json.h"

enum { PEAK_SIDE = 48, PEAK_CHANNELS = 128, PEAK_TRIES = 8, PEAK_RUNS = 4 };
enum { PEAK_WINDOW = 5 }; // 3x3 may be Winograd's, which leaves products out
enum { PEAK_IN, PEAK_OUT, PEAK_PORTS };

// What makes steps alike. It has no padding, so memcmp compares it.
struct kind {
    enum op op;
    enum type type; // of what it reads
    struct shape shape;
    int depth; // a convolution's input channels, or attention's keys
    int size, stride;
};

struct group {
    struct kind kind;
    double calls, ms;
};

static struct kind kind_of(const struct node *step) {
    struct kind kind = {.op = step->op, .type = step->inputs[0]->type, .shape = step->shape};
    if (step->op == OP_ATTENTION)
        kind.depth = (int)shape_positions(step->inputs[1]->shape);
    if (step->op == OP_CONV) {
        kind.depth = step->inputs[CONV_X]->shape.channels;
        kind.size = step->window.size;
        kind.stride = step->window.stride;
    }
    return kind;
}

static double count_flop(const struct kind *kind) {
    int products = kind->op == OP_ATTENTION ? 2 : kind->size * kind->size;
    return 2.0 * products * kind->depth * (double)shape_count(kind->shape);
}

static const char *name_type(enum type type) {
    return type == TYPE_F32 ? "fp32" : type == TYPE_BF16 ? "bf16" : "int8";
}

static json_t *name_kind(const struct kind *kind) {
    char what[64];
    if (kind->op == OP_CONV)
        snprintf(what, sizeof what, "conv %dx%d/%d of %d", kind->size, kind->size, kind->stride,
                 kind->depth);
    else if (kind->op == OP_ATTENTION)
        snprintf(what, sizeof what, "attention over %d", kind->depth);
    else
        snprintf(what, sizeof what, "%s", op_name(kind->op));
    struct shape shape = kind->shape;
    return json_sprintf("%s %s -> %dx%dx%d", name_type(kind->type), what, shape.width,
                        shape.batch * shape.height, shape.channels);
}

static size_t count_groups(const struct profile *profile) {
    return profile->groups.size / sizeof(struct group);
}

static void add_to_group(struct profile *profile, const struct group *one) {
    struct group *groups = (struct group *)profile->groups.data;
    for (size_t i = 0; i < count_groups(profile); i++) {
        if (memcmp(&groups[i].kind, &one->kind, sizeof one->kind) == 0) {
            groups[i].calls++;
            groups[i].ms += one->ms;
            return;
        }
    }
    buffer_append(&profile->groups, one, sizeof *one);
}

static void record(void *context, const struct node *step, double ms) {
    struct profile *profile = context;
    if (!profile->recording)
        return;
    // A step that runs beside others has only its thread's share of the machine.
    struct group one = {kind_of(step), 1, ms / omp_get_num_threads()};
#pragma omp critical
    add_to_group(profile, &one);
}

void profile_init(struct profile *profile) {
    *profile = (struct profile){.observer = {record, profile}};
}

void profile_fini(struct profile *profile) {
    buffer_fini(&profile->groups);
}

// A convolution whose map and kernel stay in a core's cache.
static struct graph *peak_graph(enum type type) {
    static const float means[PEAK_CHANNELS];
    struct scale scale = {.step = 1, .means = means};
    bool bytes = type_is_integer(type);
    struct graph *graph = graph_create(bytes ? TYPE_F32 : type);
    if (!graph)
        return NULL;
    float *weights;
    struct node *kernel = graph_constant(
        graph, (struct shape){PEAK_CHANNELS, PEAK_CHANNELS, PEAK_WINDOW, PEAK_WINDOW}, &weights);
    struct node *x =
        graph_input(graph, PEAK_IN, type, (struct shape){1, PEAK_SIDE, PEAK_SIDE, PEAK_CHANNELS});
    x->scale = scale;
    x = graph_conv(graph, x, kernel, NULL, NULL, 1);
    graph_output(graph, PEAK_OUT, bytes ? graph_round(graph, x, type, scale) : x);
    return graph;
}

// The calling thread's best rate, while all of its team do the same; 0 if it fails.
static double run_peak(const struct program *program) {
    const struct node *conv = graph_port(program_graph(program), PEAK_OUT);
    struct kind kind = kind_of(conv);
    struct workspace workspace = {0}, output = {0};
    struct status ignored;
    void *ports[PEAK_PORTS] = {calloc(1, node_bytes(conv->inputs[CONV_X]))};
    bool ok = ports[PEAK_IN] && program_place_outputs(&program, 1, &output, ports, &ignored);
    double best = 0;
    for (int i = 0; i < PEAK_TRIES; i++) {
#pragma omp barrier
        double started_ms = clock_steady_ms();
        for (int k = 0; ok && k < PEAK_RUNS; k++)
            ok = program_run(program, PASS_FORWARD, &workspace, ports, &ignored);
#pragma omp barrier
        double gflop_per_s = PEAK_RUNS * count_flop(&kind) / (clock_steady_ms() - started_ms) / 1e6;
        best = MAX(best, gflop_per_s);
    }
    free(ports[PEAK_IN]);
    workspace_fini(&output);
    workspace_fini(&workspace);
    return ok ? best : 0;
}

static bool measure_peak(enum type type, int threads, double *gflop_per_s, struct status *status) {
    struct cpu *cpu = cpu_create(status);
    struct program *program = cpu ? program_create(cpu, peak_graph(type), 1, status) : NULL;
    double sum = 0;
    if (program) {
#pragma omp parallel num_threads(threads) reduction(+ : sum)
        sum += run_peak(program);
        if (sum == 0)
            FAIL_MEMORY(status);
    }
    program_destroy(program);
    cpu_destroy(cpu);
    *gflop_per_s = sum;
    return sum > 0 || FAIL_AT(status, "measuring the peak");
}

static int slower_first(const void *a, const void *b) {
    const struct group *left = a, *right = b;
    return (left->ms < right->ms) - (left->ms > right->ms);
}

static double total_gflop(const struct group *group) {
    return group->calls * count_flop(&group->kind) / 1e9;
}

static json_t *describe_row(json_t *name, double calls, double ms, double gflop, double frame_ms,
                            double peak) {
    json_t *row = json_pack("{s:o, s:f, s:f, s:f}", "operator", name, "calls", round_to(calls, 2),
                            "ms", round_to(ms, 3), "time_share", round_to(ms / frame_ms, 4));
    if (gflop == 0)
        return row;
    row = json_put(row, "gflop", json_real(round_to(gflop, 6)));
    row = json_put(row, "gflop_per_s", json_real(round_to(1e3 * gflop / ms, 1)));
    return json_put(row, "peak_share", json_real(round_to(1e3 * gflop / ms / peak, 3)));
}

bool profile_describe(struct profile *profile, int frames, double frame_ms, int threads,
                      json_t *report, struct status *status) {
    struct group *groups = (struct group *)profile->groups.data;
    size_t count = count_groups(profile);
    if (profile->groups.failed)
        return FAIL_MEMORY(status);
    if (count == 0)
        return true;
    qsort(groups, count, sizeof *groups, slower_first);

    const struct group *heaviest = groups;
    double ms = 0, gflop = 0, peak;
    for (const struct group *group = groups; group < groups + count; group++) {
        heaviest = total_gflop(group) > total_gflop(heaviest) ? group : heaviest;
        ms += group->ms / frames;
        gflop += total_gflop(group) / frames;
    }
    if (!measure_peak(heaviest->kind.type, threads, &peak, status))
        return false;

    json_t *rows = json_array();
    for (const struct group *group = groups; group < groups + count; group++)
        rows = json_push(rows, describe_row(name_kind(&group->kind), group->calls / frames,
                                            group->ms / frames, total_gflop(group) / frames,
                                            frame_ms, peak));
    rows =
        json_push(rows, describe_row(json_string("the rest"), 1, frame_ms - ms, 0, frame_ms, peak));
    rows = json_push(
        rows, describe_row(json_string("a whole frame"), 1, frame_ms, gflop, frame_ms, peak));
    json_t *table = json_pack("{s:s, s:f, s:o}", "peak_precision", name_type(heaviest->kind.type),
                              "peak_gflop_per_s", round_to(peak, 1), "operators", rows);
    return json_object_update_new(report, table) == 0 || FAIL_MEMORY(status);
}
