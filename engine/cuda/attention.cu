// Attention without the matrix of scores: keys pass through shared memory a tile at a time, and
// each query keeps a running maximum and running sums. A block takes one head of a few queries. A
// lane stands for a key while scores are made, and for a channel while values are summed.
//
// It multiplies in fp32 on the ordinary cores, in every precision. With heads of 32 channels that
// is under 2% of a frame's arithmetic.
//
// A layout says which rows are the queries and keys of a group, and what is added to each score.
#include "engine/cuda/kernels.cuh"

enum {
    WARPS = 4,
    PER_WARP = 4,
    QUERIES = WARPS * PER_WARP,
    KEYS = WARP,
    SIZE = CUDA_MAX_HEAD_SIZE
};

// A row of keys is one longer than it need be, so that the lanes read from different banks.
struct tiles {
    stored<float, PER_WARP> queries[WARPS][SIZE], weights[WARPS][KEYS];
    float keys[KEYS][SIZE + 1], values[KEYS][SIZE + 1];
};

static inline __device__ tiles &block_tiles() {
    __shared__ tiles shared;
    return shared;
}

// What a lane knows of its warp's queries.
struct progress {
    float highest[PER_WARP], total[PER_WARP]; // the total is over this lane's keys only
    float sums[SIZE / WARP][PER_WARP];
};

// Takes in the tile of keys from `first_key` on.
template <class Layout>
static inline __device__ void attend_to_tile(const Layout &layout, progress &so_far, int group,
                                             int head, int first_query, int first_key) {
    constexpr int N = PER_WARP;
    tiles &tile = block_tiles();
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, key = first_key + lane;
    stored<float, N> scores = {};
    for (int c = 0; c < layout.size; c++) {
        stored<float, N> queries = tile.queries[warp][c];
        EACH (k)
            scores.at[k] += queries.at[k] * tile.keys[lane][c];
    }
    EACH (k) {
        int query = min(first_query + k, layout.queries - 1);
        float score =
            key < layout.keys ? scores.at[k] + layout.bias(group, head, query, key) : -INFINITY;
        float highest = fmaxf(so_far.highest[k], score);
        for (int distance = WARP / 2; distance > 0; distance /= 2)
            highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, distance));
        float fade = expf(so_far.highest[k] - highest);
        scores.at[k] = expf(score - highest);
        so_far.highest[k] = highest;
        so_far.total[k] = so_far.total[k] * fade + scores.at[k];
        for (int half = 0; half < SIZE / WARP; half++)
            so_far.sums[half][k] *= fade;
    }
    tile.weights[warp][lane] = scores;
    __syncwarp();
#pragma unroll
    for (int half = 0; half < SIZE / WARP; half++) {
        int c = half * WARP + lane;
        for (int i = 0; c < layout.size && i < KEYS; i++) {
            stored<float, N> weights = tile.weights[warp][i];
            EACH (k)
                so_far.sums[half][k] += weights.at[k] * tile.values[i][c];
        }
    }
}

template <int N, class Layout>
static inline __device__ void load_tile(const Layout &layout, int group, int head, int first_key) {
    tiles &tile = block_tiles();
    for (int i = threadIdx.x * N; i < KEYS * layout.size; i += WARPS * WARP * N) {
        int row = i / layout.size, c = i % layout.size, key = min(first_key + row, layout.keys - 1);
        pack<N> keys = layout.template read<N>(ATTENTION_KEYS, group, key, head * layout.size + c);
        pack<N> values =
            layout.template read<N>(ATTENTION_VALUES, group, key, head * layout.size + c);
        EACH (k) {
            tile.keys[row][c + k] = keys.at[k];
            tile.values[row][c + k] = values.at[k];
        }
    }
}

// Queries and keys past the last repeat the last, so that all threads meet at every barrier.
template <int PACK, class Layout> static inline __device__ void attend(const Layout &layout) {
    constexpr int N = PER_WARP;
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, head = blockIdx.z;
    int blocks = (layout.queries + QUERIES - 1) / QUERIES, group = blockIdx.x / blocks;
    int first_query = blockIdx.x % blocks * QUERIES + warp * N;
    for (int c = lane; c < layout.size; c += WARP) {
        EACH (k) {
            int query = min(first_query + k, layout.queries - 1);
            pack<1> x =
                layout.template read<1>(ATTENTION_QUERIES, group, query, head * layout.size + c);
            block_tiles().queries[warp][c].at[k] = x.at[0] / sqrtf((float)layout.size);
        }
    }
    progress so_far = {};
    EACH (k)
        so_far.highest[k] = -INFINITY;
    for (int first_key = 0; first_key < layout.keys; first_key += KEYS) {
        load_tile<PACK>(layout, group, head, first_key);
        __syncthreads();
        attend_to_tile(layout, so_far, group, head, first_query, first_key);
        __syncthreads();
    }
    EACH (k) {
        float total = sum_of_lanes(so_far.total[k], WARP);
#pragma unroll
        for (int half = 0; half < SIZE / WARP; half++) {
            int c = half * WARP + lane;
            if (c < layout.size && first_query + k < layout.queries)
                layout.write(group, first_query + k, head * layout.size + c,
                             so_far.sums[half][k] / total);
        }
    }
}

template <int N, class Layout>
static void launch_attention(const launch *launch, Layout layout, int groups, int heads) {
    dim3 grid(groups * blocks_for(layout.queries, QUERIES), launch->runs, heads);
    launch_grid(grid, WARPS * WARP, launch->stream, [=] __device__() { attend<N>(layout); });
}

// Each item of the batch is a group.
struct whole_maps {
    int queries, keys, size;
    view in[ATTENTION_BIAS + 1], out;

    template <int N> __device__ pack<N> read(int input, int item, int row, int channel) const {
        int rows = input == ATTENTION_QUERIES ? queries : keys;
        return load<N>(in[input], blockIdx.y, (item * rows + row) * out.shape.channels + channel);
    }

    __device__ float bias(int item, int, int query, int key) const {
        const view &x = in[ATTENTION_BIAS];
        if (!is_given(x))
            return 0;
        return load_one(x, blockIdx.y,
                        index_of(x.shape, item % x.shape.batch, 0, query % x.shape.width, key));
    }

    __device__ void write(int item, int query, int channel, float value) const {
        store<1>(out, blockIdx.y, (item * queries + query) * out.shape.channels + channel, {value});
    }
};

template <int N> static void attention(const launch *launch) {
    const view *in = launch->in, &out = launch->out;
    int heads = launch->node->attention.heads;
    whole_maps layout = {(int)shape_positions(out.shape),
                         (int)shape_positions(in[ATTENTION_KEYS].shape),
                         out.shape.channels / heads,
                         {in[0], in[1], in[2], in[3]},
                         out};
    launch_attention<N>(launch, layout, out.shape.batch, heads);
}
PACKED_KERNEL(cuda_attention, attention, launch->out.shape.channels / launch->node->attention.heads)

// Each window of the padded and rolled maps is a group. Neither is ever made: a token is looked up
// where it lies, and one in the padding is zeros.
struct rolled_windows {
    int queries, keys, size;
    view in[ATTENTION_BIAS + 1], out;
    int side, shift, down, across; // the last two count windows

    __device__ place source(int window, int token, int channel) const {
        int y = window / across % down * side + token / side,
            x = window % across * side + token % side;
        return {window / (across * down), (y + shift) % (down * side),
                (x + shift) % (across * side), channel};
    }

    __device__ bool is_inside(place at) const {
        return at.y < out.shape.height && at.x < out.shape.width;
    }

    template <int N> __device__ pack<N> read(int input, int window, int token, int channel) const {
        place at = source(window, token, channel);
        if (!is_inside(at))
            return {};
        return load<N>(in[input], blockIdx.y, index_of(out.shape, at.item, at.y, at.x, channel));
    }

    __device__ float bias(int window, int head, int query, int key) const {
        const view &table = in[ATTENTION_BIAS];
        place a = source(window, query, 0), b = source(window, key, 0);
        bool apart = (a.y < shift) != (b.y < shift) || (a.x < shift) != (b.x < shift);
        int entry = (query / side - key / side + side - 1) * (2 * side - 1) + query % side -
                    key % side + side - 1;
        return load_one(table, 0, entry * table.shape.channels + head) + (apart ? WINDOW_APART : 0);
    }

    __device__ void write(int window, int token, int channel, float value) const {
        place at = source(window, token, channel);
        if (is_inside(at))
            store<1>(out, blockIdx.y, index_of(out.shape, at.item, at.y, at.x, channel), {value});
    }
};

template <int N> static void window_attention(const launch *launch) {
    const view *in = launch->in, &out = launch->out;
    int heads = launch->node->attention.heads, side = launch->node->attention.window;
    int down = blocks_for(out.shape.height, side), across = blocks_for(out.shape.width, side);
    rolled_windows layout = {
        side * side, side * side, out.shape.channels / heads,    {in[0], in[1], in[2], in[3]},
        out,         side,        launch->node->attention.shift, down,
        across};
    launch_attention<N>(launch, layout, out.shape.batch * down * across, heads);
}
PACKED_KERNEL(cuda_window_attention, window_attention,
              launch->out.shape.channels / launch->node->attention.heads)
