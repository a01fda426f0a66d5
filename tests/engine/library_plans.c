// library-plans: has the real cuDNN plan the plug-in's convolutions for three GPUs, and prints what
// it made of each. cuDNN can plan for a GPU that is only described to it, so the linker puts such a
// description wherever the plug-in names a handle, and leaves out the execution. cuBLASLt has no
// such way: the real one checks only the attributes of the descriptors.
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "engine/cuda/conv.h"

static const struct {
    const char *name;
    int version, processors, shared_kib, threads, blocks, cache_mib;
} gpus[] = {{"T4", 750, 40, 64, 1024, 16, 4},
            {"A100", 800, 108, 163, 2048, 32, 40},
            {"H100", 900, 132, 227, 2048, 32, 50}};

static char operand; // stands for every address

// One of each kind in the two models.
static const struct {
    const char *name;
    struct shape from;
    int channels, size, stride;
    bool bias, residual, relu;
} convs[] = {
    {"stem", {8, 480, 864, 8}, 64, 7, 2, true, false, true},
    {"bottleneck", {1, 30, 54, 512}, 512, 3, 2, true, false, true},
    {"shortcut", {8, 120, 216, 256}, 512, 1, 2, true, false, false},
    {"mask", {128, 32, 32, 32}, 32, 3, 1, true, true, true},
    {"pyramid", {2, 120, 216, 256}, 256, 3, 1, false, false, false},
};

static cudnnBackendDescriptor_t described;

// NOLINTBEGIN(readability-identifier-naming): the linker's --wrap chooses these names
cudnnStatus_t __real_cudnnBackendSetAttribute(cudnnBackendDescriptor_t, cudnnBackendAttributeName_t,
                                              cudnnBackendAttributeType_t, int64_t, const void *);

static cudnnStatus_t name_gpu(cudnnBackendDescriptor_t descriptor,
                              cudnnBackendAttributeName_t name) {
    return __real_cudnnBackendSetAttribute(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                           &described);
}

cudnnStatus_t __wrap_cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                              cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t count,
                                              const void *values) {
    if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE)
        return CUDNN_STATUS_SUCCESS;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
        return name_gpu(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
    if (name == CUDNN_ATTR_ENGINEHEUR_MODE)
        name_gpu(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
    return __real_cudnnBackendSetAttribute(descriptor, name, type, count, values);
}

cudnnStatus_t __wrap_cudnnBackendExecute(void) {
    return CUDNN_STATUS_SUCCESS;
}

cublasStatus_t __wrap_cublasLtMatmulAlgoGetHeuristic(void) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
}
// NOLINTEND(readability-identifier-naming)

static bool describe_gpu(int i, struct status *status) {
    char json[1024];
    snprintf(json, sizeof json,
             "{\"deviceName\": \"%s\", \"deviceVer\": %d, \"multiProcessorCount\": %d,"
             "\"maxSharedMemoryPerBlockOptin\": %d, \"maxThreadsPerSM\": %d, \"maxCtasPerSM\": %d,"
             "\"l2CacheSize\": %d, \"reservedSharedMemoryPerBlock\": %d, \"driverVer\": %d,"
             "\"warpSize\": 32, \"maxSharedMemoryPerBlock\": 49152, \"maxRegistersPerSM\": 65536,"
             "\"regsPerBlock\": 65536, \"maxThreadsPerBlock\": 1024,"
             "\"maxBlockSize\": [1024, 1024, 64], \"maxGridSize\": [2147483647, 65535, 65535],"
             "\"totalGlobalMem\": 16000000000, \"smClockRateKHz\": 1500000,"
             "\"memClockRateKHz\": 2000000, \"supportCoopLaunch\": 1, \"pciDeviceId\": 0,"
             "\"isTccDriver\": 0, \"cudaDeviceId\": 0}",
             gpus[i].name, gpus[i].version, gpus[i].processors, gpus[i].shared_kib << 10,
             gpus[i].threads, gpus[i].blocks, gpus[i].cache_mib << 20,
             gpus[i].version >= 800 ? 1024 : 0, CUDART_VERSION);
    return CUDNN(status, cudnnBackendCreateDescriptor, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR,
                 &described) &&
           CUDNN(status, cudnnBackendSetAttribute, described,
                 CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, strlen(json) + 1,
                 json) &&
           CUDNN(status, cudnnBackendFinalize, described);
}

static struct conv conv_of(int i, enum format format, bool fused) {
    struct shape from = convs[i].from;
    int stride = convs[i].stride;
    return (struct conv){
        .from = from,
        .to = {from.batch, from.height / stride, from.width / stride, convs[i].channels},
        .size = convs[i].size,
        .stride = stride,
        .format = format,
        .to_format = format,
        .x = &operand,
        .kernel = &operand,
        .y = &operand,
        .bias = fused && convs[i].bias ? &operand : NULL,
        .residual = fused && convs[i].residual ? &operand : NULL,
        .relu = fused && convs[i].relu};
}

static bool plan_all(struct holding *holding, const char *gpu, enum format format,
                     struct status *status) {
    static const char *const formats[] = {"fp32", "fp16", "bf16"};
    for (int i = 0; i < (int)COUNT_OF(convs); i++) {
        struct conv fused = conv_of(i, format, true), bare = conv_of(i, format, false);
        enum conv_outcome first = conv_by_cudnn(holding, &fused, status);
        enum conv_outcome last =
            first == CONV_DECLINED ? conv_by_cudnn(holding, &bare, status) : first;
        if (last == CONV_FAILED || conv_by_cublas(holding, &fused, status) == CONV_FAILED)
            return FAIL_AT(status, "%s %s %s", gpu, formats[format], convs[i].name);
        printf("%s %s %s %s\n", gpu, formats[format], convs[i].name,
               first == CONV_QUEUED  ? "fused"
               : last == CONV_QUEUED ? "apart"
                                     : "impossible");
    }
    return true;
}

int main(void) {
    struct status status;
    bool ok = true;
    for (int i = 0; ok && i < (int)COUNT_OF(gpus); i++) {
        struct holding holding = {&(struct gpu){.ordinal = 0}, NULL};
        ok = describe_gpu(i, &status);
        for (int format = 0; ok && format <= (gpus[i].version >= 800 ? FORMAT_BF16 : FORMAT_F16);
             format++)
            ok = plan_all(&holding, gpus[i].name, format, &status);
        assets_drop(&holding);
        cudnnBackendDestroyDescriptor(described);
    }
    if (!ok)
        fprintf(stderr, "%s\n", status.detail);
    return !ok;
}
