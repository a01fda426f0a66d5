// The operators in which a thread makes one pack of the result, and needs no other thread.
#include "engine/cuda/kernels.cuh"

// ---- Element by element ----

template <int N> static void pixels(const launch *launch) {
    view out = launch->out, bytes = launch->in[0];
    const float *mean = launch->node->pixels.mean, *deviation = launch->node->pixels.deviation;
    float3 gain = {1 / (255 * deviation[0]), 1 / (255 * deviation[1]), 1 / (255 * deviation[2])};
    float3 bias = {-mean[0] / deviation[0], -mean[1] / deviation[1], -mean[2] / deviation[2]};
    for_each_pack<N>(launch, [=] __device__(unsigned run, unsigned index) {
        pack<N> x = load_as<unsigned char, N>(bytes, run, index);
        EACH (k) {
            unsigned colour = (index + k) % 3;
            x.at[k] = colour == 0   ? x.at[k] * gain.x + bias.x
                      : colour == 1 ? x.at[k] * gain.y + bias.y
                                    : x.at[k] * gain.z + bias.z;
        }
        store(out, run, index, x);
    });
}
PACKED_KERNEL(cuda_pixels, pixels, launch->out.count)

template <int N> static void copy(const launch *launch) {
    view out = launch->out, x = launch->in[0];
    for_each_pack<N>(launch, [=] __device__(unsigned run, unsigned index) {
        if (!out.table || out.table[run])
            store(out, run, index, load<N>(x, run, index));
    });
}
PACKED_KERNEL(cuda_copy, copy, launch->out.count)

static inline __device__ float apply(op op, float a, float b) {
    switch (op) {
    case OP_ADD:
        return a + b;
    case OP_MULTIPLY:
        return a * b;
    case OP_RELU:
        return fmaxf(a, 0);
    case OP_GELU:
        return a * erfcf(-a * (float)M_SQRT1_2) / 2;
    default:
        assert(op == OP_SIGMOID);
        return 1 / (1 + expf(-a));
    }
}

template <int N> static void elementwise(const launch *launch) {
    view out = launch->out, left = launch->in[0], right = launch->in[1];
    op op = launch->node->op;
    for_each_pack<N>(launch, [=] __device__(unsigned run, unsigned index) {
        pack<N> a = load<N>(left, run, index), b = is_given(right) ? load<N>(right, run, index) : a;
        EACH (k)
            a.at[k] = apply(op, a.at[k], b.at[k]);
        store(out, run, index, a);
    });
}
PACKED_KERNEL(cuda_elementwise, elementwise, launch->out.count)

template <int N> static void finish_conv(const launch *launch) {
    view out = launch->out, sums = launch->in[CONV_X];
    view bias = launch->in[CONV_BIAS], residual = launch->in[CONV_RESIDUAL];
    bool relu = launch->node->window.relu, gelu = launch->node->window.gelu;
    for_each_pack<N>(launch, [=] __device__(unsigned run, unsigned index) {
        pack<N> y = load<N>(sums, run, index), zeros = {};
        pack<N> a = is_given(bias) ? load<N>(bias, run, index % out.shape.channels) : zeros;
        pack<N> b = is_given(residual) ? load<N>(residual, run, index) : zeros;
        EACH (k) {
            float sum = y.at[k] + a.at[k] + b.at[k];
            y.at[k] = gelu ? apply(OP_GELU, sum, 0) : relu ? apply(OP_RELU, sum, 0) : sum;
        }
        store(out, run, index, y);
    });
}
PACKED_KERNEL(cuda_finish_conv, finish_conv, launch->out.shape.channels)

// ---- Moving values ----

template <int N> static void pad_channels(const launch *launch) {
    view out = launch->out, x = launch->in[0];
    for_each_pack<N>(launch, [=] __device__(unsigned run, unsigned index) {
        unsigned position = index / out.shape.channels, channels = x.shape.channels;
        pack<N> y;
        EACH (k) {
            unsigned channel = index % out.shape.channels + k;
            y.at[k] = channel < channels ? load_one(x, run, position * channels + channel) : 0;
        }
        store(out, run, index, y);
    });
}
PACKED_KERNEL(cuda_pad_channels, pad_channels, launch->out.shape.channels)

template <int N> static void broadcast(const launch *launch) {
    view out = launch->out, x = launch->in[0];
    for_each_pack<N>(launch, [=] __device__(unsigned run, unsigned index) {
        place to = place_of(out.shape, index);
        unsigned first = index_of(x.shape, to.item % x.shape.batch, to.y % x.shape.height,
                                  to.x % x.shape.width, 0);
        pack<N> y;
        if (x.shape.channels > 1) {
            y = load<N>(x, run, first + to.channel);
        } else {
            float value = load_one(x, run, first);
            EACH (k)
                y.at[k] = value;
        }
        store(out, run, index, y);
    });
}
PACKED_KERNEL(cuda_broadcast, broadcast, launch->out.shape.channels)

template <int N> static void concat(const launch *launch) {
    view out = launch->out, a = launch->in[0], b = launch->in[1];
    unsigned in_a = a.count / a.shape.batch, in_b = b.count / b.shape.batch;
    for_each_pack<N>(launch, [=] __device__(unsigned run, unsigned index) {
        unsigned item = index / (in_a + in_b), within = index % (in_a + in_b);
        store(out, run, index,
              within < in_a ? load<N>(a, run, item * in_a + within)
                            : load<N>(b, run, item * in_b + within - in_a));
    });
}
PACKED_KERNEL(cuda_concat, concat, launch->out.shape.channels)

template <int N> static void slice(const launch *launch) {
    view out = launch->out, x = launch->in[0];
    unsigned in_out = out.count / out.shape.batch, in_x = x.count / x.shape.batch;
    unsigned first = launch->node->slice.first_position * x.shape.channels;
    for_each_pack<N>(launch, [=] __device__(unsigned run, unsigned index) {
        store(out, run, index, load<N>(x, run, index / in_out * in_x + first + index % in_out));
    });
}
PACKED_KERNEL(cuda_slice, slice, launch->out.shape.channels)

template <int N> static void gather(const launch *launch) {
    view out = launch->out, x = launch->in[0], indices = launch->in[1];
    unsigned channels = x.shape.channels, item_count = x.count / x.shape.batch;
    for_each_pack<N>(launch, [=] __device__(unsigned run, unsigned index) {
        unsigned row = index / channels, item = row / indices.count;
        int position = (int)load_one(indices, run, row % indices.count);
        pack<N> y = {};
        if (position >= 0)
            y = load<N>(x, run, item * item_count + position * channels + index % channels);
        store(out, run, index, y);
    });
}
PACKED_KERNEL(cuda_gather, gather, launch->in[0].shape.channels)

// ---- Filters ----

template <int N> static void max_pool(const launch *launch) {
    view out = launch->out, x = launch->in[0];
    int reach = launch->node->window.size / 2, stride = launch->node->window.stride;
    for_each_pack<N>(launch, [=] __device__(unsigned run, unsigned index) {
        place to = place_of(out.shape, index);
        int bottom = min(to.y * stride + reach, x.shape.height - 1);
        int right = min(to.x * stride + reach, x.shape.width - 1);
        pack<N> highest;
        EACH (k)
            highest.at[k] = -INFINITY;
        for (int row = max(to.y * stride - reach, 0); row <= bottom; row++) {
            for (int column = max(to.x * stride - reach, 0); column <= right; column++) {
                pack<N> next = load<N>(x, run, index_of(x.shape, to.item, row, column, to.channel));
                EACH (k)
                    highest.at[k] = fmaxf(highest.at[k], next.at[k]);
            }
        }
        store(out, run, index, highest);
    });
}
PACKED_KERNEL(cuda_max_pool, max_pool, launch->out.shape.channels)

// The source cells of one result cell, along one axis.
struct triangle {
    int first, end;
    float middle, radius;

    // fminf and fmaxf also tame a window that is not a number.
    __device__ triangle(int from, int to, int cell, float begin, float finish, float centre,
                        bool sharp) {
        float step = (finish - begin) * from / to;
        radius = sharp ? 1 : fmaxf(fminf(step, 2.0f * from / to), 1);
        middle = fminf(fmaxf(begin * from + (cell + 0.5f) * step - centre, 0), from - 1);
        first = max((int)floorf(middle - radius) + 1, 0);
        end = min((int)ceilf(middle + radius), from);
    }

    __device__ float weight(int cell) const {
        return radius - fabsf(cell - middle);
    }
};

template <int N> static void resample(const launch *launch) {
    view out = launch->out, x = launch->in[0], windows = launch->in[1];
    float centre = launch->node->resample.centre;
    bool sharp = launch->node->resample.sharp;
    for_each_pack<N>(launch, [=] __device__(unsigned run, unsigned index) {
        place to = place_of(out.shape, index);
        pack<4> box = {0, 0, 1, 1};
        if (is_given(windows))
            box = load_as<float, 4>(windows, run, to.item * 4);
        triangle rows(x.shape.height, out.shape.height, to.y, box.at[1], box.at[3], centre, sharp);
        triangle columns(x.shape.width, out.shape.width, to.x, box.at[0], box.at[2], centre, sharp);
        int item = to.item % x.shape.batch; // a lone map serves every window
        pack<N> sum = {};
        float total = 0;
        for (int row = rows.first; row < rows.end; row++) {
            for (int column = columns.first; column < columns.end; column++) {
                float weight = rows.weight(row) * columns.weight(column);
                pack<N> next = load<N>(x, run, index_of(x.shape, item, row, column, to.channel));
                EACH (k)
                    sum.at[k] += weight * next.at[k];
                total += weight;
            }
        }
        EACH (k)
            sum.at[k] /= total;
        store(out, run, index, sum);
    });
}
PACKED_KERNEL(cuda_resample, resample, launch->out.shape.channels)

// Adds the bilinear sample at (x, y) of one level, whose first value is at `first`.
template <int N>
static inline __device__ void add_sample(pack<N> &sum, const view &values, unsigned run,
                                         unsigned first, int width, int height, float x, float y,
                                         float weight) {
    if (!(x > -1 && x < width && y > -1 && y < height)) // also for what is not a number
        return;
    int left = (int)floorf(x), top = (int)floorf(y);
    for (int row = max(top, 0); row <= min(top + 1, height - 1); row++) {
        for (int column = max(left, 0); column <= min(left + 1, width - 1); column++) {
            float share = weight * (1 - fabsf(row - y)) * (1 - fabsf(column - x));
            pack<N> next =
                load<N>(values, run, first + (row * width + column) * values.shape.channels);
            EACH (k)
                sum.at[k] += share * next.at[k];
        }
    }
}

template <int N> static void deformable_attention(const launch *launch) {
    view out = launch->out, values = launch->in[DEFORMABLE_VALUES];
    view offsets = launch->in[DEFORMABLE_OFFSETS], logits = launch->in[DEFORMABLE_LOGITS];
    pyramid levels = launch->node->deformable.levels;
    int heads = launch->node->deformable.heads, size = out.shape.channels / heads;
    int points = logits.shape.channels / heads, per_level = points / levels.count;
    for_each_pack<N>(launch, [=] __device__(unsigned run, unsigned index) {
        place to = place_of(out.shape, index);
        int own = 0, cell = to.x;
        for (; cell >= levels.heights[own] * levels.widths[own]; own++)
            cell -= levels.heights[own] * levels.widths[own];
        float centre_x = (cell % levels.widths[own] + 0.5f) / levels.widths[own];
        float centre_y = (cell / levels.widths[own] + 0.5f) / levels.heights[own];

        unsigned point = index / size * points;
        float highest = -INFINITY, total = 0;
        for (int i = 0; i < points; i++)
            highest = fmaxf(highest, load_one(logits, run, point + i));
        pack<N> sum = {};
        for (int level = 0, start = 0; level < levels.count; level++) {
            int width = levels.widths[level], height = levels.heights[level];
            for (int i = 0; i < per_level; i++, point++) {
                float odds = expf(load_one(logits, run, point) - highest);
                pack<2> offset = load<2>(offsets, run, 2 * point);
                add_sample(sum, values, run, index_of(values.shape, to.item, 0, start, to.channel),
                           width, height, centre_x * width + offset.at[0] - 0.5f,
                           centre_y * height + offset.at[1] - 0.5f, odds);
                total += odds;
            }
            start += width * height;
        }
        EACH (k)
            sum.at[k] /= total;
        store(out, run, index, sum);
    });
}
PACKED_KERNEL(cuda_deformable_attention, deformable_attention,
              launch->out.shape.channels / launch->node->deformable.heads)
