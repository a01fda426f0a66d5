// cuDNN's graph API, for a convolution and the pointwise operations after it. A descriptor is a
// list of attributes. The heuristic offers first an engine that rounds its inputs, then one that
// cannot be planned, and last a good one.
#include <cudnn_graph.h>
#include <stdlib.h>
#include <string.h>

#include "tests/engine/cuda/emulator.h"

enum { MAX_ATTRIBUTES = 8, MAX_VALUES = 8, MAX_OPERATIONS = 4 };
enum engine { ENGINE_ROUGH, ENGINE_UNFIT, ENGINE_GOOD, ENGINE_COUNT };

struct cudnnContext {
    cudaStream_t stream;
};

struct descriptor {
    cudnnBackendDescriptorType_t type;
    bool is_final;
    struct attribute {
        cudnnBackendAttributeName_t name;
        int64_t count;
        union {
            int64_t integers[MAX_VALUES];
            void *pointers[MAX_VALUES];
            int choice;
            float real;
            bool truth;
        };
    } attributes[MAX_ATTRIBUTES];
    int count;
    enum engine engine;       // of an engine or its configuration,
    struct descriptor *graph; // and what that is for
};

static const struct attribute *find(const struct descriptor *from,
                                    cudnnBackendAttributeName_t name) {
    for (int i = 0; i < from->count; i++)
        if (from->attributes[i].name == name)
            return &from->attributes[i];
    emulator_abort("an attribute that was not set", __FILE__, __LINE__);
}
#define GET(from, name) find(from, CUDNN_ATTR_##name)
#define PART(from, name) ((struct descriptor *)GET(from, name)->pointers[0])

const char *cudnnGetErrorString(cudnnStatus_t status) {
    return status ? "an error" : "success";
}

void cudnnGetLastErrorString(char *message, size_t max_size) {
    memset(message, 0, max_size);
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    *handle = calloc(1, sizeof **handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
    struct descriptor *made = *descriptor = calloc(1, sizeof *made);
    made->type = descriptorType;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    free(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements) {
    struct descriptor *to = descriptor;
    REQUIRE(!to->is_final && to->count < MAX_ATTRIBUTES && elementCount <= MAX_VALUES);
    bool is_part = attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    bool is_wide = is_part || attributeType == CUDNN_TYPE_INT64 ||
                   attributeType == CUDNN_TYPE_VOID_PTR || attributeType == CUDNN_TYPE_HANDLE;
    size_t bytes = is_wide ? 8 : attributeType == CUDNN_TYPE_BOOLEAN ? 1 : 4;
    struct attribute *attribute = &to->attributes[to->count++];
    *attribute = (struct attribute){.name = attributeName, .count = elementCount};
    memcpy(attribute->integers, arrayOfElements, elementCount * bytes);
    for (int i = 0; is_part && i < elementCount; i++)
        REQUIRE(((struct descriptor *)attribute->pointers[i])->is_final);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    struct descriptor *made = descriptor;
    if (made->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR &&
        PART(made, EXECUTION_PLAN_ENGINE_CONFIG)->engine == ENGINE_UNFIT)
        return CUDNN_STATUS_NOT_SUPPORTED;
    if (made->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR &&
        emulator_setting("EMULATED_BUSY", 0))
        return CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER;
    made->is_final = true;
    return CUDNN_STATUS_SUCCESS;
}

// Descriptors that are asked for must have been created by the caller.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
    const struct descriptor *from = descriptor;
    struct descriptor **parts = arrayOfElements;
    REQUIRE(from->is_final && requestedElementCount > 0);
    *elementCount = 1;
    if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        struct descriptor *graph = PART(from, ENGINEHEUR_OPERATION_GRAPH);
        bool fuses = GET(graph, OPERATIONGRAPH_OPS)->count > 1;
        *elementCount = fuses && emulator_setting("EMULATED_UNFUSED", 0) ? 0 : ENGINE_COUNT;
        for (int i = 0; i < *elementCount; i++)
            *parts[i] = (struct descriptor){parts[i]->type, true, .engine = i, .graph = graph};
    } else if (attributeName == CUDNN_ATTR_ENGINECFG_ENGINE) {
        *parts[0] = (struct descriptor){parts[0]->type, true, .engine = from->engine};
    } else if (attributeName == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        *elementCount = from->engine == ENGINE_ROUGH;
        *(cudnnBackendNumericalNote_t *)arrayOfElements = CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS;
    } else {
        REQUIRE(attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
        REQUIRE(attributeType == CUDNN_TYPE_INT64);
        *(int64_t *)arrayOfElements = 0;
    }
    return CUDNN_STATUS_SUCCESS;
}

// ---- Executing ----

enum { N, C, H, W };

struct tensor {
    cudaDataType type;
    int64_t sizes[4], strides[4];
    void *values; // NULL for a virtual one
};

struct job {
    struct tensor x, kernel, y, addends[MAX_OPERATIONS]; // one with no values stands for a ReLU
    int64_t stride, padding;
    int count;
    bool mirrored;
};

static struct tensor tensor_of(const struct descriptor *from, const struct descriptor *pack) {
    int type = GET(from, TENSOR_DATA_TYPE)->choice;
    struct tensor tensor = {.type = type == CUDNN_DATA_HALF       ? CUDA_R_16F
                                    : type == CUDNN_DATA_BFLOAT16 ? CUDA_R_16BF
                                                                  : CUDA_R_32F};
    memcpy(tensor.sizes, GET(from, TENSOR_DIMENSIONS)->integers, sizeof tensor.sizes);
    memcpy(tensor.strides, GET(from, TENSOR_STRIDES)->integers, sizeof tensor.strides);
    const struct attribute *ids = GET(pack, VARIANT_PACK_UNIQUE_IDS);
    for (int i = 0; i < ids->count; i++)
        if (ids->integers[i] == GET(from, TENSOR_UNIQUE_ID)->integers[0])
            tensor.values = GET(pack, VARIANT_PACK_DATA_POINTERS)->pointers[i];
    REQUIRE(!tensor.values == GET(from, TENSOR_IS_VIRTUAL)->truth);
    REQUIRE((uintptr_t)tensor.values % GET(from, TENSOR_BYTE_ALIGNMENT)->integers[0] == 0);
    return tensor;
}

// A size of one repeats.
static size_t offset_of(const struct tensor *tensor, const int64_t at[4]) {
    size_t offset = 0;
    for (int axis = 0; axis < 4; axis++)
        offset += tensor->sizes[axis] > 1 ? at[axis] * tensor->strides[axis] : 0;
    return offset;
}

// In fp32 and channels last, with zeros all round.
static float *unpack(const struct tensor *tensor, int64_t padding, bool mirrored) {
    const int64_t *sizes = tensor->sizes;
    int64_t height = sizes[H] + 2 * padding, width = sizes[W] + 2 * padding;
    float *values = calloc(sizes[N] * height * width * sizes[C], sizeof(float));
    for (int64_t line = 0; line < sizes[N] * sizes[H]; line++) {
        for (int64_t x = 0, n = line / sizes[H], y = line % sizes[H]; x < sizes[W]; x++) {
            size_t from = offset_of(tensor, (int64_t[]){n, 0, y, mirrored ? sizes[W] - 1 - x : x});
            float *to = values + ((n * height + y + padding) * width + x + padding) * sizes[C];
            for (int64_t c = 0; c < sizes[C]; c++)
                to[c] = emulator_read(tensor->type, tensor->values, from + c * tensor->strides[C]);
        }
    }
    return values;
}

// Takes a sum for each channel of the position `at`.
static void finish(const struct job *job, const int64_t at[4], float *sums) {
    int64_t channels = job->y.sizes[C];
    for (const struct tensor *b = job->addends; b < job->addends + job->count; b++) {
        size_t first = offset_of(b, at), step = offset_of(b, (int64_t[4]){[C] = 1});
        for (int64_t c = 0; c < channels; c++)
            sums[c] += b->values     ? emulator_read(b->type, b->values, first + c * step)
                       : sums[c] < 0 ? -sums[c]
                                     : 0;
    }
    size_t first = offset_of(&job->y, at);
    for (int64_t c = 0; c < channels; c++)
        emulator_write(job->y.type, job->y.values, first + c * job->y.strides[C], sums[c]);
}

static void convolve(const void *data) {
    const struct job *job = data;
    const int64_t *in = job->x.sizes, *out = job->y.sizes, size = job->kernel.sizes[H];
    int64_t line = (in[W] + 2 * job->padding) * in[C], span = size * in[C];
    float *x = unpack(&job->x, job->padding, false), *patch = malloc(size * span * sizeof(float));
    float *kernel = unpack(&job->kernel, 0, job->mirrored), *sums = calloc(out[C], sizeof(float));
    for (int64_t i = 0; i < out[N] * out[H] * out[W]; i++) {
        int64_t at[] = {i / out[W] / out[H], 0, i / out[W] % out[H], i % out[W]};
        const float *corner = x +
                              (at[N] * (in[H] + 2 * job->padding) + at[H] * job->stride) * line +
                              at[W] * job->stride * in[C];
        for (int64_t row = 0; row < size; row++)
            memcpy(patch + row * span, corner + row * line, span * sizeof(float));
        for (int64_t c = 0; c < out[C]; c++)
            sums[c] = emulator_dot(patch, kernel + c * size * span, size * span);
        finish(job, at, sums);
    }
    free(sums);
    free(kernel);
    free(patch);
    free(x);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
    const struct descriptor *choice = PART(executionPlan, EXECUTION_PLAN_ENGINE_CONFIG);
    const struct attribute *operations = GET(choice->graph, OPERATIONGRAPH_OPS);
    const struct descriptor *conv = operations->pointers[0];
    const struct descriptor *how = PART(conv, OPERATION_CONVOLUTION_FORWARD_CONV_DESC);
    const struct descriptor *result = PART(conv, OPERATION_CONVOLUTION_FORWARD_Y);
    REQUIRE(choice->engine == ENGINE_GOOD);
    struct job job = {.x = tensor_of(PART(conv, OPERATION_CONVOLUTION_FORWARD_X), variantPack),
                      .kernel = tensor_of(PART(conv, OPERATION_CONVOLUTION_FORWARD_W), variantPack),
                      .stride = GET(how, CONVOLUTION_FILTER_STRIDES)->integers[0],
                      .padding = GET(how, CONVOLUTION_PRE_PADDINGS)->integers[0],
                      .mirrored =
                          GET(how, CONVOLUTION_CONV_MODE)->choice != CUDNN_CROSS_CORRELATION ||
                          emulator_setting("EMULATED_WRONG", 0)};
    for (; job.count + 1 < operations->count; job.count++) {
        const struct descriptor *next = operations->pointers[job.count + 1];
        int mode = GET(PART(next, OPERATION_POINTWISE_PW_DESCRIPTOR), POINTWISE_MODE)->choice;
        REQUIRE(PART(next, OPERATION_POINTWISE_XDESC) == result);
        REQUIRE(mode == CUDNN_POINTWISE_ADD || mode == CUDNN_POINTWISE_RELU_FWD);
        if (mode == CUDNN_POINTWISE_ADD)
            job.addends[job.count] = tensor_of(PART(next, OPERATION_POINTWISE_BDESC), variantPack);
        result = PART(next, OPERATION_POINTWISE_YDESC);
    }
    job.y = tensor_of(result, variantPack);
    REQUIRE(job.kernel.sizes[C] == job.x.sizes[C] && job.kernel.sizes[N] == job.y.sizes[C]);
    for (int axis = H; axis <= W; axis++)
        REQUIRE(job.y.sizes[axis] ==
                (job.x.sizes[axis] + 2 * job.padding - job.kernel.sizes[axis]) / job.stride + 1);
    REQUIRE(job.y.values != job.x.values && job.y.values != job.addends[0].values);
    emulator_queue(handle->stream, convolve, &job, sizeof job);
    return CUDNN_STATUS_SUCCESS;
}
