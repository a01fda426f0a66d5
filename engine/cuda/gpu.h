// One GPU, as the files of the plug-in share it.
//
// All computing is on one stream, in one arena that every routine uses in its turn. Ports cross the
// bus through two trays, each with a stream of its own, so one is filled and copied while the
// other's runs are computed.
#pragma once

#include <cublasLt.h>
#include <cudnn_graph.h>

#include "engine/backend.h"
#include "engine/cuda/kernels.h"

enum {
    GPU_WORKSPACE_BYTES = 64 << 20, // for cuDNN and cuBLASLt
    GPU_ALIGNMENT = 16,             // what both are promised of every operand
    GPU_TRAYS = 2,
};

struct tray {
    cudaStream_t stream;
    cudaEvent_t event;
    void *pinned;            // as large as `device`
    struct workspace device; // inputs, and after them outputs
};

struct gpu {
    struct backend backend;
    int ordinal;
    enum format half; // how the graphs' 16-bit values are stored
    cudaStream_t stream;
    cudnnHandle_t cudnn;
    cublasLtHandle_t cublas;
    struct workspace workspace, arena;
    unsigned arena_number; // counts the arenas, whose addresses are fixed in captured graphs
    struct tray trays[GPU_TRAYS];
    void *assets; // see assets.h
};

// Each passes a success. Otherwise it fails with the library's own words, and with
// STATUS_NO_MEMORY where the GPU is full.
bool gpu_check(cudaError_t result, const char *what, struct status *status);
bool gpu_check_cudnn(cudnnStatus_t result, const char *what, struct status *status);
bool gpu_check_cublas(cublasStatus_t result, const char *what, struct status *status);

// `return CUDA(status, cudaCall, arguments...)`
#define CUDA(status, call, ...) gpu_check(call(__VA_ARGS__), #call, status)
#define CUDNN(status, call, ...) gpu_check_cudnn(call(__VA_ARGS__), #call, status)
#define CUBLAS(status, call, ...) gpu_check_cublas(call(__VA_ARGS__), #call, status)

// The GPU must be current on the calling thread. What the memory held is lost when it grows.
bool gpu_reserve(struct workspace *memory, size_t size, struct status *status);
void gpu_release(struct workspace *memory);
