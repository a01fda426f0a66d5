// The operators whose threads add up values together. None uses atomics, so the order of a sum is
// fixed. A norm finds the mean first and the variance around it second, since a sum of squares
// loses too much where the mean is large.
#include "engine/cuda/kernels.cuh"

static constexpr float EPSILON = 1e-5f;

// A row of channels gets as many lanes of a warp as it has packs for. It is read three times, the
// last two from the cache.
template <int N> static void layer_norm(const launch *launch) {
    view out = launch->out, x = launch->in[0], gain = launch->in[1], bias = launch->in[2];
    unsigned channels = out.shape.channels, rows = out.count / channels, lanes = 1;
    while (lanes < WARP && 2 * lanes * N <= channels)
        lanes *= 2;
    dim3 grid(blocks_for(rows, BLOCK / lanes), launch->runs);
    launch_grid(grid, BLOCK, launch->stream, [=] __device__() {
        unsigned run = blockIdx.y, row = (blockIdx.x * BLOCK + threadIdx.x) / lanes;
        // A lane past the last row has no channels, and still takes part in the sums.
        unsigned first = row < rows ? threadIdx.x % lanes * N : channels, start = row * channels;
        float sum = 0, squares = 0;
        for (unsigned c = first; c < channels; c += lanes * N) {
            pack<N> values = load<N>(x, run, start + c);
            EACH (k)
                sum += values.at[k];
        }
        float mean = sum_of_lanes(sum, lanes) / channels;
        for (unsigned c = first; c < channels; c += lanes * N) {
            pack<N> values = load<N>(x, run, start + c);
            EACH (k)
                squares += (values.at[k] - mean) * (values.at[k] - mean);
        }
        float scale = 1 / sqrtf(sum_of_lanes(squares, lanes) / channels + EPSILON);
        for (unsigned c = first; c < channels; c += lanes * N) {
            pack<N> y = load<N>(x, run, start + c);
            EACH (k)
                y.at[k] = (y.at[k] - mean) * scale;
            if (is_given(gain)) {
                pack<N> times = load<N>(gain, run, c), plus = load<N>(bias, run, c);
                EACH (k)
                    y.at[k] = y.at[k] * times.at[k] + plus.at[k];
            }
            store(out, run, start + c, y);
        }
    });
}
PACKED_KERNEL(cuda_layer_norm, layer_norm, launch->out.shape.channels)

// The whole block must call it.
static inline __device__ float sum_of_block(float value) {
    __shared__ float sums[BLOCK / WARP];
    value = sum_of_lanes(value, WARP);
    if (threadIdx.x % WARP == 0)
        sums[threadIdx.x / WARP] = value;
    __syncthreads();
    value = 0;
    for (int warp = 0; warp < BLOCK / WARP; warp++)
        value += sums[warp];
    __syncthreads(); // before the next call overwrites them
    return value;
}

// A block takes one group of one map.
template <int N> static void group_norm(const launch *launch) {
    view out = launch->out, x = launch->in[0], gain = launch->in[1], bias = launch->in[2];
    unsigned groups = launch->node->norm.groups, channels = out.shape.channels;
    unsigned size = channels / groups, positions = shape_positions(out.shape);
    dim3 grid(out.shape.batch * groups, launch->runs);
    launch_grid(grid, BLOCK, launch->stream, [=] __device__() {
        unsigned run = blockIdx.y, first_channel = blockIdx.x % groups * size;
        unsigned start = blockIdx.x / groups * positions * channels + first_channel;
        unsigned count = positions * size;
        float sum = 0, squares = 0;
        for (unsigned i = threadIdx.x * N; i < count; i += BLOCK * N) {
            pack<N> values = load<N>(x, run, start + i / size * channels + i % size);
            EACH (k)
                sum += values.at[k];
        }
        float mean = sum_of_block(sum) / count;
        for (unsigned i = threadIdx.x * N; i < count; i += BLOCK * N) {
            pack<N> values = load<N>(x, run, start + i / size * channels + i % size);
            EACH (k)
                squares += (values.at[k] - mean) * (values.at[k] - mean);
        }
        float scale = 1 / sqrtf(sum_of_block(squares) / count + EPSILON);
        for (unsigned i = threadIdx.x * N; i < count; i += BLOCK * N) {
            unsigned index = start + i / size * channels + i % size, c = first_channel + i % size;
            pack<N> y = load<N>(x, run, index);
            pack<N> times = load<N>(gain, run, c), plus = load<N>(bias, run, c);
            EACH (k)
                y.at[k] = (y.at[k] - mean) * scale * times.at[k] + plus.at[k];
            store(out, run, index, y);
        }
    });
}
PACKED_KERNEL(cuda_group_norm, group_norm, launch->out.shape.channels / launch->node->norm.groups)

// A block takes one query.
extern "C" void cuda_mask_bias(const launch *launch) {
    view out = launch->out, logits = launch->in[0];
    unsigned keys = out.shape.channels;
    launch_grid(dim3(out.count / keys, launch->runs), BLOCK, launch->stream, [=] __device__() {
        unsigned run = blockIdx.y, start = blockIdx.x * keys;
        float seen = 0;
        for (unsigned key = threadIdx.x; key < keys; key += BLOCK)
            seen += load_one(logits, run, start + key) >= 0;
        float blocked = sum_of_block(seen) > 0 ? ATTENTION_BLOCKED : 0;
        for (unsigned key = threadIdx.x; key < keys; key += BLOCK)
            store<1>(out, run, start + key, {load_one(logits, run, start + key) < 0 ? blocked : 0});
    });
}

// ---- Products ----

// A block makes TILE x TILE products, and each of its threads SHARE x SHARE of them, from DEPTH
// channels at a time. cuBLASLt would need the runs' maps copied side by side.
enum { SIDE = 16, SHARE = 4, TILE = SIDE * SHARE, DEPTH = 16 };
static_assert(SIDE * SIDE == BLOCK, "a thread for each share");

// Rows are one longer than they need be, so that neighbours are in different banks.
typedef float slab[TILE][DEPTH + 1];

// What lies outside `x` is zero.
static inline __device__ void load_slab(slab &to, const view &x, int first_row, int first_channel) {
    int rows = x.shape.height * x.shape.width, channels = x.shape.channels;
    for (int i = threadIdx.x; i < TILE * DEPTH; i += BLOCK) {
        int row = first_row + i / DEPTH, c = first_channel + i % DEPTH;
        to[i / DEPTH][i % DEPTH] =
            row < rows && c < channels
                ? load_one(x, blockIdx.y, (blockIdx.z * rows + row) * channels + c)
                : 0;
    }
}

static inline __device__ void multiply(const view &out, const view &a, const view &b) {
    constexpr int N = SHARE;
    __shared__ slab left, right;
    int rows = out.shape.width, columns = out.shape.channels, across = (columns + TILE - 1) / TILE;
    int top = blockIdx.x / across * TILE, first_column = blockIdx.x % across * TILE;
    int y = threadIdx.x / SIDE, x = threadIdx.x % SIDE;
    float sums[N][N] = {};
    for (int first = 0; first < a.shape.channels; first += DEPTH) {
        load_slab(left, a, top, first);
        load_slab(right, b, first_column, first);
        __syncthreads();
        for (int c = 0; c < DEPTH; c++)
            EACH (i)
                EACH (k)
                    sums[i][k] += left[y + i * SIDE][c] * right[x + k * SIDE][c];
        __syncthreads();
    }
    EACH (i)
        EACH (k) {
            int row = top + y + i * SIDE, column = first_column + x + k * SIDE;
            if (row < rows && column < columns)
                store<1>(out, blockIdx.y, index_of(out.shape, blockIdx.z, 0, row, column),
                         {sums[i][k]});
        }
}

extern "C" void cuda_product(const launch *launch) {
    view out = launch->out, a = launch->in[0], b = launch->in[1];
    dim3 grid(blocks_for(out.shape.width, TILE) * blocks_for(out.shape.channels, TILE),
              launch->runs, out.shape.batch);
    launch_grid(grid, BLOCK, launch->stream, [=] __device__() { multiply(out, a, b); });
}
