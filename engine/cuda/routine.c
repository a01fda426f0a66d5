// Lays out the arena, and walks the plan, handing each step to a library or to one of our kernels.
// The walk is made twice for each size of batch: once to copy weights and let the libraries plan,
// and once into a CUDA graph. From then on a batch is one launch.
#include "engine/cuda/routine.h"

#include <stdlib.h>

#include "base/macros.h"
#include "engine/cuda/conv.h"
#include "engine/cuda/weights.h"

// Convolutions are the libraries', and gradients stay on the CPU.
static cuda_kernel *const kernels[OP_COUNT] = {
    [OP_PIXELS] = cuda_pixels,
    [OP_COPY] = cuda_copy,
    [OP_BROADCAST] = cuda_broadcast,
    [OP_ADD] = cuda_elementwise,
    [OP_MULTIPLY] = cuda_elementwise,
    [OP_RELU] = cuda_elementwise,
    [OP_SIGMOID] = cuda_elementwise,
    [OP_LAYER_NORM] = cuda_layer_norm,
    [OP_MAX_POOL] = cuda_max_pool,
    [OP_RESAMPLE] = cuda_resample,
    [OP_ATTENTION] = cuda_attention,
    [OP_CONCAT] = cuda_concat,
    [OP_SLICE] = cuda_slice,
    [OP_GELU] = cuda_elementwise,
    [OP_GROUP_NORM] = cuda_group_norm,
    [OP_GATHER] = cuda_gather,
    [OP_PRODUCT] = cuda_product,
    [OP_MASK_BIAS] = cuda_mask_bias,
    [OP_WINDOW_ATTENTION] = cuda_window_attention,
    [OP_DEFORMABLE_ATTENTION] = cuda_deformable_attention,
};

static bool check_step(const struct node *node, struct status *status) {
    if (node->op != OP_CONV && !kernels[node->op])
        return FAIL(status, STATUS_UNSUPPORTED, "%s has no CUDA kernel", op_name(node->op));
    if (type_is_integer(node->type))
        return FAIL(status, STATUS_UNSUPPORTED, "the GPU does not compute in 8 bits");
    if (shape_count(node->shape) > INT32_MAX)
        return FAIL(status, STATUS_TOO_LARGE, "a map of %dx%dx%d is too large for the GPU",
                    node->shape.width, node->shape.height, node->shape.channels);
    if ((node->op == OP_ATTENTION || node->op == OP_WINDOW_ATTENTION) &&
        node->shape.channels / node->attention.heads > CUDA_MAX_HEAD_SIZE)
        return FAIL(status, STATUS_UNSUPPORTED,
                    "the GPU takes attention heads of at most %d channels", CUDA_MAX_HEAD_SIZE);
    return true;
}

static size_t take(struct cuda_routine *routine, size_t bytes) {
    size_t offset = routine->bytes;
    routine->bytes += ROUND_UP(bytes, PLAN_ALIGNMENT);
    return offset;
}

static void place_ports(struct cuda_routine *routine, bool inputs, bool kept) {
    for (struct crossing *port = routine->ports; port < routine->ports + GRAPH_MAX_PORTS; port++)
        if (port->node && (port->node->op == OP_INPUT) == inputs && port->kept == kept)
            port->values = take(routine, node_bytes(port->node));
}

static bool lay_out(struct cuda_routine *routine, struct status *status) {
    const struct graph *graph = routine->graph;
    for (int i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->port == NO_PORT)
            continue;
        bool kept = graph_keeps(graph, node);
        routine->ports[node->port] =
            (struct crossing){node, kept, .table = kept ? take(routine, sizeof(void *)) : 0};
    }
    place_ports(routine, true, false);
    routine->outbox = routine->bytes;
    place_ports(routine, false, false);
    routine->planned = take(routine, routine->plan.arena_bytes);
    place_ports(routine, false, true);

    size_t scratch_bytes = 0;
    for (int i = 0; i < routine->plan.step_count; i++) {
        const struct node *node = routine->plan.steps[i];
        if (!check_step(node, status))
            return false;
        if (node->op == OP_CONV)
            scratch_bytes = MAX(scratch_bytes, conv_scratch_bytes(node));
    }
    routine->scratch = take(routine, scratch_bytes);
    return true;
}

struct cuda_routine *routine_create(struct gpu *gpu, struct graph *graph, struct status *status) {
    struct cuda_routine *routine = graph ? malloc(sizeof *routine) : NULL;
    if (!routine) {
        graph_destroy(graph);
        FAIL_MEMORY(status);
        return NULL;
    }
    *routine = (struct cuda_routine){.routine = {graph}, .graph = graph, .holding = {.gpu = gpu}};
    if (plan_init(&routine->plan, graph, status) && lay_out(routine, status))
        return routine;
    routine_destroy(routine);
    return NULL;
}

static void drop_captures(struct cuda_routine *routine) {
    for (int i = 0; i < ROUTINE_BUCKETS; i++) {
        if (routine->captures[i])
            cudaGraphExecDestroy(routine->captures[i]);
        routine->captures[i] = NULL;
    }
}

void routine_destroy(struct cuda_routine *routine) {
    drop_captures(routine);
    assets_drop(&routine->holding);
    plan_fini(&routine->plan);
    graph_destroy(routine->graph);
    free(routine);
}

// ---- The walk ----

static void *in_arena(const struct cuda_routine *routine, size_t offset, int runs) {
    return routine->holding.gpu->arena.bytes + offset * runs;
}

// What the host reads or writes is in the graph's own type.
static enum format format_of(const struct cuda_routine *routine, const struct node *node) {
    if (node->type != TYPE_BF16)
        return node->type == TYPE_F32 ? FORMAT_F32 : FORMAT_U8;
    bool crosses = node->port != NO_PORT && !routine->ports[node->port].kept;
    return crosses ? FORMAT_BF16 : routine->holding.gpu->half;
}

static struct view view_in_arena(const struct cuda_routine *routine, const struct node *node,
                                 int runs) {
    size_t offset = node->port == NO_PORT ? routine->planned + routine->plan.offsets[node->index]
                                          : routine->ports[node->port].values;
    return view_of(in_arena(routine, offset, runs), format_of(routine, node), node->shape);
}

static struct view view_on_racks(const struct cuda_routine *routine, const struct node *node,
                                 int runs) {
    struct view view = view_of(NULL, format_of(routine, node), node->shape);
    view.table = in_arena(routine, routine->ports[node->port].table, runs);
    return view;
}

static bool queue_step(struct cuda_routine *routine, const struct node *node, int runs,
                       struct status *status) {
    struct launch launch = {.node = node,
                            .out = view_in_arena(routine, node, runs),
                            .runs = runs,
                            .scratch = in_arena(routine, routine->scratch, runs),
                            .stream = routine->holding.gpu->stream};
    for (int k = 0; k < NODE_MAX_INPUTS; k++) {
        const struct node *x = node->inputs[k];
        if (!x || (node->op == OP_CONV && k != CONV_X && k != CONV_RESIDUAL))
            continue;
        if (x->op == OP_INPUT && routine->ports[x->port].kept)
            launch.in[k] = view_on_racks(routine, x, runs);
        else if (x->op != OP_WEIGHT)
            launch.in[k] = view_in_arena(routine, x, runs);
        else if (!weights_view(&routine->holding, x, FORMAT_F32, &launch.in[k], status))
            return false;
    }
    if (node->op != OP_CONV)
        kernels[node->op](&launch);
    else if (!conv_queue(&routine->holding, &launch, status))
        return false;
    if (node->port != NO_PORT && routine->ports[node->port].kept)
        cuda_copy(&(struct launch){.out = view_on_racks(routine, node, runs),
                                   .in = {launch.out},
                                   .runs = runs,
                                   .stream = launch.stream});
    return gpu_check(cudaGetLastError(), "a kernel's launch", status);
}

static bool walk(struct cuda_routine *routine, int runs, struct status *status) {
    for (int i = 0; i < routine->plan.step_count; i++)
        if (!queue_step(routine, routine->plan.steps[i], runs, status))
            return false;
    return true;
}

static bool capture(struct cuda_routine *routine, int bucket, struct status *status) {
    cudaStream_t stream = routine->holding.gpu->stream;
    if (!walk(routine, 1 << bucket, status) ||
        !CUDA(status, cudaStreamBeginCapture, stream, cudaStreamCaptureModeThreadLocal))
        return false;
    bool ok = walk(routine, 1 << bucket, status);
    cudaGraph_t graph = NULL;
    struct status later; // a capture must be ended, and the first failure is the one to tell
    ok = CUDA(ok ? status : &later, cudaStreamEndCapture, stream, &graph) && ok &&
         CUDA(status, cudaGraphInstantiate, &routine->captures[bucket], graph, 0);
    if (graph)
        cudaGraphDestroy(graph);
    return ok;
}

// Even the first batch is computed by the CUDA graph, so that the self-check tests what will serve.
bool routine_queue(struct cuda_routine *routine, int bucket, struct status *status) {
    struct gpu *gpu = routine->holding.gpu;
    if (routine->arena_number != gpu->arena_number)
        drop_captures(routine);
    routine->arena_number = gpu->arena_number;
    return (routine->captures[bucket] || capture(routine, bucket, status)) &&
           CUDA(status, cudaGraphLaunch, routine->captures[bucket], gpu->stream);
}
