// Spatial convolutions by cuDNN's graph API. The graph is
//     convolution -> add the residual -> add the bias -> ReLU,
// each but the first where there is one. That order is the one that cuDNN has precompiled kernels
// for. The values in between are virtual and fp32.
//
// Everything in this API is a descriptor, which is created, given attributes, and finalized. A
// builder keeps the first failure and all that it made, so the descriptions read straight through.
#include <stdlib.h>

#include "base/macros.h"
#include "engine/cuda/conv.h"

typedef cudnnBackendDescriptor_t descriptor;

enum { MAX_CHOICES = 16, MAX_DESCRIPTORS = 24 + 2 * (1 + 3 * MAX_CHOICES) };
enum tensor_id { ID_X = 1, ID_KERNEL, ID_Y, ID_RESIDUAL, ID_BIAS, ID_VIRTUAL };

// A finished plan keeps its builder, since it may point into any of the other descriptors.
struct builder {
    descriptor made[MAX_DESCRIPTORS], plan;
    int count;
    cudnnStatus_t result;
    cudnnStatus_t trouble; // a forgiven failure that was not the engine's own
};

struct attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count; // 0 ends a list
    const void *values;
};

// clang-format off
#define ONE(name, type, pointer) {CUDNN_ATTR_##name, CUDNN_TYPE_##type, 1, pointer}
#define PART(name, pointer) ONE(name, BACKEND_DESCRIPTOR, pointer)
#define FLOAT(name, value) ONE(name, FLOAT, &(float){value})
#define INTEGERS(name, count, ...) \
    {CUDNN_ATTR_##name, CUDNN_TYPE_INT64, count, (int64_t[]){__VA_ARGS__}}
#define BUILD(builder, type, ...) \
    build(builder, CUDNN_BACKEND_##type##_DESCRIPTOR, (struct attribute[]){__VA_ARGS__, {0}})
// clang-format on

static bool is_sound(const struct builder *builder) {
    return builder->result == CUDNN_STATUS_SUCCESS;
}

static descriptor create(struct builder *builder, cudnnBackendDescriptorType_t type) {
    descriptor made = NULL;
    if (is_sound(builder))
        builder->result = cudnnBackendCreateDescriptor(type, &made);
    if (is_sound(builder))
        builder->made[builder->count++] = made;
    return made;
}

static descriptor build(struct builder *builder, cudnnBackendDescriptorType_t type,
                        const struct attribute *next) {
    descriptor made = create(builder, type);
    for (; next->count > 0 && is_sound(builder); next++)
        builder->result =
            cudnnBackendSetAttribute(made, next->name, next->type, next->count, next->values);
    if (is_sound(builder))
        builder->result = cudnnBackendFinalize(made);
    return made;
}

// Returns how many values there were, up to `room`.
static int64_t get(struct builder *builder, descriptor from, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t room, void *values) {
    int64_t count = 0;
    if (is_sound(builder))
        builder->result = cudnnBackendGetAttribute(from, name, type, room, &count, values);
    return is_sound(builder) ? MIN(count, room) : 0;
}

static void unbuild(struct builder *builder, int count_to_keep) {
    while (builder->count > count_to_keep)
        cudnnBackendDestroyDescriptor(builder->made[--builder->count]);
}

// ---- The graph ----

// Dimensions and strides are always listed as N, C, H, W. The strides say that channels are last.
static descriptor tensor(struct builder *builder, int id, enum format format, struct shape shape) {
    cudnnDataType_t type = format == FORMAT_F16    ? CUDNN_DATA_HALF
                           : format == FORMAT_BF16 ? CUDNN_DATA_BFLOAT16
                                                   : CUDNN_DATA_FLOAT;
    int64_t line = (int64_t)shape.width * shape.channels;
    bool is_virtual = id >= ID_VIRTUAL;
    return BUILD(
        builder, TENSOR, ONE(TENSOR_DATA_TYPE, DATA_TYPE, &type),
        INTEGERS(TENSOR_DIMENSIONS, 4, shape.batch, shape.channels, shape.height, shape.width),
        INTEGERS(TENSOR_STRIDES, 4, shape.height * line, 1, line, shape.channels),
        INTEGERS(TENSOR_UNIQUE_ID, 1, id), INTEGERS(TENSOR_BYTE_ALIGNMENT, 1, GPU_ALIGNMENT),
        ONE(TENSOR_IS_VIRTUAL, BOOLEAN, &is_virtual));
}

static const cudnnDataType_t COMPUTE_TYPE = CUDNN_DATA_FLOAT;

static descriptor convolution(struct builder *builder, const struct conv *conv, descriptor y) {
    struct shape kernel_shape = {conv->to.channels, conv->size, conv->size, conv->from.channels};
    descriptor x = tensor(builder, ID_X, conv->format, conv->from);
    descriptor kernel = tensor(builder, ID_KERNEL, conv->format, kernel_shape);
    cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    int padding = conv->size / 2;
    descriptor how =
        BUILD(builder, CONVOLUTION, ONE(CONVOLUTION_COMP_TYPE, DATA_TYPE, &COMPUTE_TYPE),
              ONE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, &mode),
              INTEGERS(CONVOLUTION_SPATIAL_DIMS, 1, 2),
              INTEGERS(CONVOLUTION_PRE_PADDINGS, 2, padding, padding),
              INTEGERS(CONVOLUTION_POST_PADDINGS, 2, padding, padding),
              INTEGERS(CONVOLUTION_DILATIONS, 2, 1, 1),
              INTEGERS(CONVOLUTION_FILTER_STRIDES, 2, conv->stride, conv->stride));
    return BUILD(builder, OPERATION_CONVOLUTION_FORWARD, PART(OPERATION_CONVOLUTION_FORWARD_X, &x),
                 PART(OPERATION_CONVOLUTION_FORWARD_W, &kernel),
                 PART(OPERATION_CONVOLUTION_FORWARD_Y, &y),
                 PART(OPERATION_CONVOLUTION_FORWARD_CONV_DESC, &how),
                 FLOAT(OPERATION_CONVOLUTION_FORWARD_ALPHA, 1),
                 FLOAT(OPERATION_CONVOLUTION_FORWARD_BETA, 0));
}

// y = x + b, or with no `b`, relu(x).
static descriptor pointwise(struct builder *builder, descriptor x, descriptor b, descriptor y) {
    cudnnPointwiseMode_t mode = b ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD;
    descriptor how = BUILD(builder, POINTWISE, ONE(POINTWISE_MODE, POINTWISE_MODE, &mode),
                           ONE(POINTWISE_MATH_PREC, DATA_TYPE, &COMPUTE_TYPE));
    return BUILD(
        builder, OPERATION_POINTWISE, PART(OPERATION_POINTWISE_PW_DESCRIPTOR, &how),
        PART(OPERATION_POINTWISE_XDESC, &x), PART(OPERATION_POINTWISE_YDESC, &y),
        FLOAT(OPERATION_POINTWISE_ALPHA1, 1), FLOAT(OPERATION_POINTWISE_ALPHA2, 1),
        {CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_TYPE_BACKEND_DESCRIPTOR, b != NULL, &b});
}

static descriptor operation_graph(struct builder *builder, cudnnHandle_t handle,
                                  const struct conv *conv) {
    descriptor operands[4] = {NULL}, results[4], operations[4];
    int count = 1;
    if (conv->residual)
        operands[count++] = tensor(builder, ID_RESIDUAL, conv->to_format, conv->to);
    if (conv->bias)
        operands[count++] =
            tensor(builder, ID_BIAS, conv->to_format, (struct shape){1, 1, 1, conv->to.channels});
    count += conv->relu;
    for (int i = 0; i < count; i++) {
        results[i] = i == count - 1 ? tensor(builder, ID_Y, conv->to_format, conv->to)
                                    : tensor(builder, ID_VIRTUAL + i, FORMAT_F32, conv->to);
        operations[i] = i == 0 ? convolution(builder, conv, results[i])
                               : pointwise(builder, results[i - 1], operands[i], results[i]);
    }
    return BUILD(builder, OPERATIONGRAPH,
                 {CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, operations},
                 ONE(OPERATIONGRAPH_HANDLE, HANDLE, &handle));
}

// ---- The plan ----

// On tensor cores, fp32 is rounded to TF32.
static bool keeps_precision(struct builder *builder, descriptor choice, enum format format) {
    descriptor engine = create(builder, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    get(builder, choice, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t count = get(builder, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                        CUDNN_TYPE_NUMERICAL_NOTE, COUNT_OF(notes), notes);
    for (int i = 0; i < count; i++)
        if (notes[i] == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
            notes[i] == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
            notes[i] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
            (notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && format == FORMAT_F32))
            return false;
    return true;
}

// One engine that fails is no reason not to try the next.
static void forgive(struct builder *builder) {
    cudnnStatus_t result = builder->result;
    if (CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_EXECUTION_FAILED ||
        result == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
        result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
        builder->trouble = result;
    builder->result = CUDNN_STATUS_SUCCESS;
}

static void try_choice(struct builder *builder, cudnnHandle_t handle, descriptor choice,
                       enum format format) {
    int count_before = builder->count;
    if (keeps_precision(builder, choice, format)) {
        descriptor plan =
            BUILD(builder, EXECUTION_PLAN, PART(EXECUTION_PLAN_ENGINE_CONFIG, &choice),
                  ONE(EXECUTION_PLAN_HANDLE, HANDLE, &handle));
        int64_t workspace_bytes = 0;
        get(builder, plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
            &workspace_bytes);
        if (is_sound(builder) && workspace_bytes <= GPU_WORKSPACE_BYTES) {
            builder->plan = plan;
            return;
        }
    }
    unbuild(builder, count_before);
    forgive(builder);
}

// Takes the first engine that suits, of those that a heuristic lists from the fastest down.
static void try_heuristic(struct builder *builder, cudnnHandle_t handle, descriptor graph,
                          cudnnBackendHeurMode_t mode, enum format format) {
    descriptor choices[MAX_CHOICES];
    descriptor heuristic = BUILD(builder, ENGINEHEUR, PART(ENGINEHEUR_OPERATION_GRAPH, &graph),
                                 ONE(ENGINEHEUR_MODE, HEUR_MODE, &mode));
    for (int i = 0; i < MAX_CHOICES; i++)
        choices[i] = create(builder, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t count = get(builder, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                        CUDNN_TYPE_BACKEND_DESCRIPTOR, MAX_CHOICES, choices);
    if (CUDNN_STATUS_CATEGORY(builder->result) == CUDNN_STATUS_NOT_SUPPORTED)
        forgive(builder);
    for (int i = 0; i < count && is_sound(builder) && !builder->plan; i++)
        try_choice(builder, handle, choices[i], format);
}

static void destroy_plan(void *builder) {
    unbuild(builder, 0);
    free(builder);
}

static bool make_plan(struct gpu *gpu, const void *subject, void **value, struct status *status) {
    const struct conv *conv = subject;
    struct builder *builder = calloc(1, sizeof *builder);
    if (!builder)
        return FAIL_MEMORY(status);
    descriptor graph = operation_graph(builder, gpu->cudnn, conv);
    static const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
    for (size_t i = 0; i < COUNT_OF(modes) && is_sound(builder) && !builder->plan; i++)
        try_heuristic(builder, gpu->cudnn, graph, modes[i], conv->format);

    // That there is no plan is remembered, so it must not be for a reason that may pass.
    if (!builder->plan && builder->trouble != CUDNN_STATUS_SUCCESS)
        builder->result = builder->trouble;
    bool ok = CUDNN_STATUS_CATEGORY(builder->result) == CUDNN_STATUS_NOT_SUPPORTED ||
              gpu_check_cudnn(builder->result, "planning a convolution", status);
    if (builder->plan)
        *value = builder;
    else
        destroy_plan(builder);
    return ok;
}

// ---- Running it ----

static bool execute(const struct gpu *gpu, descriptor plan, const struct conv *conv,
                    struct status *status) {
    void *by_id[] = {[ID_X] = conv->x,
                     [ID_KERNEL] = conv->kernel,
                     [ID_Y] = conv->y,
                     [ID_RESIDUAL] = conv->residual,
                     [ID_BIAS] = conv->bias};
    void *pointers[COUNT_OF(by_id)], *workspace = gpu->workspace.bytes;
    int64_t ids[COUNT_OF(by_id)], count = 0;
    for (int id = ID_X; id < ID_VIRTUAL; id++) {
        ids[count] = id;
        pointers[count] = by_id[id];
        count += by_id[id] != NULL;
    }
    struct builder builder = {0};
    descriptor pack = BUILD(
        &builder, VARIANT_PACK, {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids},
        {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, pointers},
        ONE(VARIANT_PACK_WORKSPACE, VOID_PTR, &workspace));
    bool ok = gpu_check_cudnn(builder.result, "naming a convolution's operands", status) &&
              CUDNN(status, cudnnBackendExecute, gpu->cudnn, plan, pack);
    unbuild(&builder, 0);
    return ok;
}

enum conv_outcome conv_by_cudnn(struct holding *holding, const struct conv *conv,
                                struct status *status) {
    static const struct asset_kind kind = {make_plan, destroy_plan};
    struct shape from = conv->from;
    intptr_t key[ASSET_KEY_WORDS] = {from.batch,        from.height, from.width,   from.channels,
                                     conv->to.channels, conv->size,  conv->stride, conv->format,
                                     !conv->residual,   !conv->bias, conv->relu};
    void *builder = NULL;
    if (!assets_take(holding, &kind, key, conv, &builder, status))
        return CONV_FAILED;
    if (!builder)
        return CONV_DECLINED;
    descriptor plan = ((struct builder *)builder)->plan;
    return execute(holding->gpu, plan, conv, status) ? CONV_QUEUED : CONV_FAILED;
}
