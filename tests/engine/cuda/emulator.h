// A GPU on the host. build/libvisd-cuda-emulated.so is the plug-in's own C and its own kernels,
// linked against these files in place of the CUDA runtime, cuDNN and cuBLASLt. They do what NVIDIA
// documents for the calls that the plug-in makes, and abort on what it forbids. That tests the
// plug-in against our reading of the documents, and never the reading itself.
//
// Tests steer it through the environment:
//
//     EMULATED_ORDER        1 runs the threads and blocks of a kernel backwards, and 2 shuffled
//     EMULATED_CAPABILITY   90 by default
//     EMULATED_FREE_MIB     the memory that it reports, 256 by default
//     EMULATED_LIMIT_MIB    the memory that it really has, as if another program took the rest
//     EMULATED_UNFUSED      1: the libraries decline all but bare sums
//     EMULATED_BUSY         1: cuDNN cannot load a kernel
//     EMULATED_OVERFLOW     1: cuBLASLt's products are infinite
//     EMULATED_WRONG        1: cuDNN takes its kernels to be mirrored
//     EMULATED_LOST_AT      a path: once that file exists, a kernel has read a bad address
#pragma once

#include <cuda_runtime_api.h>
#include <library_types.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define REQUIRE(condition) ((condition) ? (void)0 : emulator_abort(#condition, __FILE__, __LINE__))
__attribute__((noreturn)) void emulator_abort(const char *condition, const char *file, int line);

int emulator_setting(const char *name, int fallback);

// Queues work(a copy of `data`). Nothing runs before the host waits for it, or for what waits for
// it, so a missing wait reads stale memory.
void emulator_queue(cudaStream_t stream, void (*work)(const void *data), const void *data,
                    size_t size);

// ---- Threads ----

extern struct emulated_thread { uint3 block, thread; } emulator_now;

// Runs `body` for every thread of a grid.
void emulator_run_grid(dim3 grid, int threads, void (*body)(const void *data), const void *data);
void emulator_sync_block(void);
// Waits for the warp, and returns the `value` of the lane whose number differs in `bits`.
float emulator_exchange(float value, int bits);

// ---- Numbers ----

float emulator_read(cudaDataType type, const void *values, size_t index);
void emulator_write(cudaDataType type, void *values, size_t index, float value);
float emulator_dot(const float *a, const float *b, size_t count);

#ifdef __cplusplus
}
#endif
