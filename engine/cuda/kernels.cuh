// What the kernels are made of. A thread takes a pack of neighbouring channels: 8, which is one
// 16-byte access in half precision, or 1 where the channels do not divide. The formats are switched
// on at run time, which costs little since all threads agree, and keeps the kernels few.
//
// The tests compile the same sources for the host, with a launch_grid of their own.
#pragma once

#include <assert.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>

#include "engine/cuda/kernels.h"

enum { WARP = 32, BLOCK = 256, WIDE = 8 };

#ifdef __CUDACC__
template <class Body> static __global__ void __launch_bounds__(BLOCK) kernel(Body body) {
    body();
}

template <class Body>
static void launch_grid(dim3 grid, int threads, cudaStream_t stream, Body body) {
    kernel<<<grid, threads, 0, stream>>>(body);
}
#endif

static inline unsigned blocks_for(size_t count, unsigned each) {
    return (unsigned)((count + each - 1) / each);
}

// Calls body(run, index) for the first element of each pack of the result.
template <int N, class Body> static void for_each_pack(const launch *launch, Body body) {
    unsigned count = launch->out.count;
    launch_grid(dim3(blocks_for(count, N * BLOCK), launch->runs), BLOCK, launch->stream,
                [=] __device__() {
                    unsigned index = (blockIdx.x * BLOCK + threadIdx.x) * N;
                    if (index < count)
                        body(blockIdx.y, index);
                });
}

// Defines the kernel `name` from a template over the pack's size, which must divide `count`.
#define PACKED_KERNEL(name, function, count)                                                       \
    extern "C" void name(const launch *launch) {                                                   \
        ((count) % WIDE == 0 ? function<WIDE> : function<1>)(launch);                              \
    }

#define EACH(k) _Pragma("unroll") for (int k = 0; k < N; k++)

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) stored {
    T at[N];
};

template <int N> struct pack { float at[N]; };

static inline __device__ bool is_given(const view &x) {
    return x.data || x.table;
}

// The assertion is for the tests: inside one arena, a sanitizer sees no overrun.
template <class T, int N>
static inline __device__ stored<T, N> *address(const view &x, unsigned run, unsigned index) {
    assert(index < x.count && N <= x.count - index);
    T *first = x.table ? (T *)x.table[run] : (T *)x.data + (size_t)run * x.stride;
    return (stored<T, N> *)(first + index);
}

template <class T, int N>
static inline __device__ pack<N> load_as(const view &x, unsigned run, unsigned index) {
    stored<T, N> raw = *address<T, N>(x, run, index);
    pack<N> values;
    EACH (k)
        values.at[k] = (float)raw.at[k];
    return values;
}

template <class T, int N>
static inline __device__ void store_as(const view &x, unsigned run, unsigned index,
                                       pack<N> values) {
    stored<T, N> raw;
    EACH (k)
        raw.at[k] = (T)values.at[k];
    *address<T, N>(x, run, index) = raw;
}

template <int N>
static inline __device__ pack<N> load(const view &x, unsigned run, unsigned index) {
    return x.format == FORMAT_F16    ? load_as<__half, N>(x, run, index)
           : x.format == FORMAT_BF16 ? load_as<__nv_bfloat16, N>(x, run, index)
                                     : load_as<float, N>(x, run, index);
}

template <int N>
static inline __device__ void store(const view &x, unsigned run, unsigned index, pack<N> values) {
    if (x.format == FORMAT_F16)
        store_as<__half>(x, run, index, values);
    else if (x.format == FORMAT_BF16)
        store_as<__nv_bfloat16>(x, run, index, values);
    else
        store_as<float>(x, run, index, values);
}

static inline __device__ float load_one(const view &x, unsigned run, unsigned index) {
    return load<1>(x, run, index).at[0];
}

struct place {
    int item, y, x, channel;
};

static inline __device__ place place_of(shape shape, unsigned index) {
    unsigned position = index / shape.channels, line = position / shape.width;
    return {(int)(line / shape.height), (int)(line % shape.height), (int)(position % shape.width),
            (int)(index % shape.channels)};
}

static inline __device__ unsigned index_of(shape shape, int item, int y, int x, int channel) {
    return ((item * shape.height + y) * shape.width + x) * shape.channels + channel;
}

// Over each `lanes` neighbours, a power of two. The whole warp must call it.
static inline __device__ float sum_of_lanes(float value, int lanes) {
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(~0u, value, distance);
    return value;
}
