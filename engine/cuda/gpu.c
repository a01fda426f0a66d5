// Errors and memory.
#include "engine/cuda/gpu.h"

bool gpu_check(cudaError_t result, const char *what, struct status *status) {
    if (result == cudaSuccess)
        return true;
    cudaGetLastError(); // or the next launch would be blamed
    return FAIL(status, result == cudaErrorMemoryAllocation ? STATUS_NO_MEMORY : STATUS_DEVICE,
                "%s failed on the GPU: %s", what, cudaGetErrorString(result));
}

bool gpu_check_cudnn(cudnnStatus_t result, const char *what, struct status *status) {
    if (result == CUDNN_STATUS_SUCCESS)
        return true;
    char reason[256] = "";
    cudnnGetLastErrorString(reason, sizeof reason);
    bool full = result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return FAIL(status, full ? STATUS_NO_MEMORY : STATUS_DEVICE, "%s failed: %s%s%s", what,
                cudnnGetErrorString(result), *reason ? ": " : "", reason);
}

bool gpu_check_cublas(cublasStatus_t result, const char *what, struct status *status) {
    return result == CUBLAS_STATUS_SUCCESS ||
           FAIL(status, result == CUBLAS_STATUS_ALLOC_FAILED ? STATUS_NO_MEMORY : STATUS_DEVICE,
                "%s failed: %s", what, cublasLtGetStatusString(result));
}

bool gpu_reserve(struct workspace *memory, size_t size, struct status *status) {
    if (size <= memory->size)
        return true;
    gpu_release(memory);
    void *bytes = NULL;
    if (!CUDA(status, cudaMalloc, &bytes, size))
        return false;
    *memory = (struct workspace){bytes, size};
    return true;
}

void gpu_release(struct workspace *memory) {
    if (memory->bytes)
        cudaFree(memory->bytes);
    *memory = (struct workspace){0};
}
