// Makes a .cu file plain C++. The compiler includes it before the file's first line.
#pragma once

#include <algorithm>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

#include "tests/engine/cuda/emulator.h"

using std::max;
using std::min;

// One block runs at a time, and threads.c fills the section with not-a-number before each.
#undef __shared__
#define __shared__ static __attribute__((section("emulated_shared")))

#define threadIdx emulator_now.thread
#define blockIdx emulator_now.block
#define __syncthreads() emulator_sync_block()
#define __syncwarp() emulator_exchange(0, 0)
#define __shfl_xor_sync(lanes, value, bits)                                                        \
    (REQUIRE((lanes) == ~0u), emulator_exchange(value, bits))

template <class Body>
static void launch_grid(dim3 grid, int threads, cudaStream_t stream, Body body) {
    struct queued {
        dim3 grid;
        int threads;
        Body body;
    } kernel = {grid, threads, body};
    static_assert(std::is_trivially_copyable<queued>() && sizeof body <= 4096, "CUDA's rules");
    auto work = [](const void *data) {
        const queued *kernel = (const queued *)data;
        auto thread = [](const void *body) { (*(const Body *)body)(); };
        emulator_run_grid(kernel->grid, kernel->threads, thread, &kernel->body);
    };
    emulator_queue(stream, work, &kernel, sizeof kernel);
}
