// Our own kernels, as the host's C sees them. Each takes one node of a graph, and does it for a
// number of runs at once. It reads and writes any format, computes in fp32, and only queues work.
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "engine/graph/graph.h"

enum format { FORMAT_F32, FORMAT_F16, FORMAT_BF16, FORMAT_U8 };

// Where each run has a value in the GPU's memory. Every run's begins on 16 bytes, if its number of
// channels is a multiple of 8.
struct view {
    void *data;         // NULL for an absent input, and with a table
    void *const *table; // on the GPU: the address for each run
    unsigned stride;    // elements from one run to the next; 0 where all share a weight
    unsigned count;     // elements of one run
    enum format format;
    struct shape shape;
};

struct launch {
    const struct node *node;
    struct view out, in[NODE_MAX_INPUTS];
    int runs;
    void *scratch;
    cudaStream_t stream;
};

typedef void cuda_kernel(const struct launch *launch);

enum { CUDA_MAX_HEAD_SIZE = 64 };

cuda_kernel cuda_pixels, cuda_elementwise, cuda_broadcast, cuda_concat, cuda_slice, cuda_gather;
cuda_kernel cuda_max_pool, cuda_resample, cuda_deformable_attention;
cuda_kernel cuda_layer_norm, cuda_group_norm, cuda_mask_bias, cuda_product;
cuda_kernel cuda_attention, cuda_window_attention;

// Needs no node. It skips a run whose address in the result's table is NULL.
cuda_kernel cuda_copy;
// Needs no node. The result has more channels than the input, and they are zeros.
cuda_kernel cuda_pad_channels;
// The bias, residual and activation of a convolution whose bare sums are in[CONV_X].
cuda_kernel cuda_finish_conv;

static inline size_t format_bytes(enum format format) {
    return format == FORMAT_F32 ? 4 : format == FORMAT_U8 ? 1 : 2;
}

// Runs that lie one after the other.
static inline struct view view_of(void *data, enum format format, struct shape shape) {
    unsigned count = (unsigned)shape_count(shape);
    struct view view = {data, NULL, count, count, format, shape};
    return view;
}

#ifdef __cplusplus
}
#endif
