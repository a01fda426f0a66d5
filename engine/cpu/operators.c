// The drivers: each cuts its operator into pieces that stay in cache, shares them among the
// threads, and calls a kernel on each.
#include "engine/cpu/operators.h"

#include <math.h>

#include "base/macros.h"

enum { PIECE = 1536 }; // elements; a multiple of 3, for pixels

static void run_pixels(const struct call *call) {
    const struct node *node = call->node;
    float gain[PIECE], bias[PIECE];
    for (int i = 0; i < PIECE; i++) {
        gain[i] = 1 / (255 * node->pixels.deviation[i % 3]);
        bias[i] = -node->pixels.mean[i % 3] / node->pixels.deviation[i % 3];
    }
    size_t total = shape_count(node->shape);
#pragma omp parallel for if (call_is_large(call))
    for (size_t first = 0; first < total; first += PIECE) {
        float room[PIECE], *out = call_target(call, first, room);
        size_t count = MIN(total - first, PIECE);
        call->kernels->scale_bytes(out, (const uint8_t *)call->in[0] + first, gain, bias, count);
        call_write(call, first, count, out);
    }
}

// NULL for a copy.
static elementwise_kernel *elementwise_kernel_for(const struct call *call) {
    elementwise_kernel *const kernels[OP_COUNT] = {
        [OP_ADD] = call->kernels->add,   [OP_MULTIPLY] = call->kernels->multiply,
        [OP_RELU] = call->kernels->relu, [OP_SIGMOID] = call->kernels->sigmoid,
        [OP_GELU] = call->kernels->gelu, [OP_RELU_GRADIENT] = call->kernels->relu_gradient,
    };
    return kernels[call->node->op];
}

static void run_elementwise(const struct call *call) {
    elementwise_kernel *kernel = elementwise_kernel_for(call);
    size_t total = shape_count(call->node->shape);
#pragma omp parallel for if (call_is_large(call))
    for (size_t first = 0; first < total; first += PIECE) {
        float room[PIECE], b_room[PIECE], *out = call_target(call, first, room);
        size_t count = MIN(total - first, PIECE);
        const float *a = call_read(call, 0, first, count, room);
        if (kernel)
            kernel(out, a, call->in[1] ? call_read(call, 1, first, count, b_room) : NULL, count);
        call_write(call, first, count, kernel ? out : a);
    }
}

// Which row of channels of `small` is repeated at a position of a broadcast.
static size_t source_row(struct shape small, size_t item, size_t position) {
    size_t positions = shape_positions(small);
    return (small.batch > 1 ? item * positions : 0) + (positions > 1 ? position : 0);
}

static void run_broadcast(const struct call *call) {
    struct shape shape = call->node->shape, small = call->node->inputs[0]->shape;
    size_t bytes = type_bytes(call->node->type), row_bytes = shape.channels * bytes;
    char *out = call->out;
    for (int item = 0; item < shape.batch; item++) {
        for (size_t position = 0; position < shape_positions(shape); position++) {
            size_t filled = small.channels * bytes;
            memcpy(out, (const char *)call->in[0] + source_row(small, item, position) * filled,
                   filled);
            for (; filled < row_bytes; filled *= 2)
                memcpy(out + filled, out, MIN(filled, row_bytes - filled));
            out += row_bytes;
        }
    }
}

// The result is always fp32.
static void run_sum(const struct call *call) {
    struct shape small = call->node->shape, shape = call->node->inputs[0]->shape;
    size_t channels = shape.channels, line_count = shape.width * channels;
    float *out = memset(call->out, 0, node_bytes(call->node));
    for (size_t line = 0; line < (size_t)shape.batch * shape.height; line++) {
        const float *x = call_read(call, 0, line * line_count, line_count, (float *)call->scratch);
        size_t item = line / shape.height, position = line % shape.height * shape.width;
        for (int column = 0; column < shape.width; column++, x += channels) {
            float *sum = out + source_row(small, item, position + column) * small.channels;
            if (small.channels > 1)
                call->kernels->add(sum, sum, x, channels);
            else
                for (size_t c = 0; c < channels; c++)
                    *sum += x[c];
        }
    }
}

static size_t one_input_line(const struct node *node) {
    return (size_t)node->inputs[0]->shape.width * node->inputs[0]->shape.channels;
}

// Whole rows, at least one.
static size_t rows_piece(const struct node *node) {
    return ROUND_UP(PIECE, (size_t)node->shape.channels);
}

static void run_layer_norm(const struct call *call) {
    size_t total = shape_count(call->node->shape), channels = call->node->shape.channels;
    size_t piece = rows_piece(call->node);
    bool forward = call->node->op == OP_LAYER_NORM;
#pragma omp parallel for if (call_is_large(call))
    for (size_t first = 0; first < total; first += piece) {
        size_t count = MIN(total - first, piece);
        float *room = call_scratch(call), *out = call_target(call, first, room);
        const float *a = call_read(call, 0, first, count, room);
        const float *b = forward ? NULL : call_read(call, 1, first, count, room + piece);
        for (size_t row = 0; row < count; row += channels) {
            if (forward)
                call->kernels->layer_norm(out + row, a + row, call->in[1], call->in[2], channels);
            else
                call->kernels->layer_norm_gradient(out + row, a + row, b + row, channels);
        }
        call_write(call, first, count, out);
    }
}

static size_t two_pieces(const struct node *node) {
    return 2 * rows_piece(node);
}

// First down the columns, over whole lines, then along the one line that is left.
static void run_max_pool(const struct call *call) {
    const struct node *node = call->node;
    struct shape shape = node->shape, from = node->inputs[0]->shape;
    size_t channels = shape.channels, line_count = one_input_line(node);
    int reach = node->window.size / 2, stride = node->window.stride;
#pragma omp parallel for if (call_is_large(call))
    for (int line = 0; line < shape.batch * shape.height; line++) {
        float *tallest = call_scratch(call), *room = tallest + line_count;
        int y = line % shape.height * stride, top = MAX(y - reach, 0);
        size_t first = ((size_t)(line / shape.height) * from.height + top) * line_count;
        const float *so_far = call_read(call, 0, first, line_count, tallest);
        for (int row = top + 1; row <= MIN(y + reach, from.height - 1); row++) {
            first += line_count;
            call->kernels->maximum(tallest, so_far, call_read(call, 0, first, line_count, room),
                                   line_count);
            so_far = tallest;
        }
        for (int x = 0; x < shape.width; x++) {
            int left = MAX(x * stride - reach, 0), right = MIN(x * stride + reach, from.width - 1);
            float *out = room + x * channels;
            call->kernels->maximum(out, so_far + left * channels, so_far + right * channels,
                                   channels);
            for (int column = left + 1; column < right; column++)
                call->kernels->maximum(out, out, so_far + column * channels, channels);
        }
        call_write(call, (size_t)line * shape.width * channels, shape.width * channels, room);
    }
}

static size_t two_input_lines(const struct node *node) {
    return 2 * one_input_line(node);
}

// Copies the part that is `input` into the joined value, or a slice out of its input.
static void copy_part(const struct call *call, int input, size_t first_position) {
    const struct node *node = call->node, *x = node->inputs[input];
    bool joining = node->op == OP_CONCAT;
    struct shape part = joining ? x->shape : node->shape, whole = joining ? node->shape : x->shape;
    size_t total = shape_positions(part) * part.channels;
    for (size_t item = 0; item < (size_t)part.batch; item++) {
        size_t in_whole = (item * shape_positions(whole) + first_position) * whole.channels;
        size_t from = joining ? item * total : in_whole, to = joining ? in_whole : item * total;
        for (size_t done = 0; done < total; done += PIECE) {
            float room[PIECE];
            size_t count = MIN(total - done, PIECE);
            call_write(call, to + done, count, call_read(call, input, from + done, count, room));
        }
    }
}

static void run_concat(const struct call *call) {
    copy_part(call, 0, 0);
    copy_part(call, 1, shape_positions(call->node->inputs[0]->shape));
}

static void run_slice(const struct call *call) {
    copy_part(call, 0, call->node->slice.first_position);
}

const struct cpu_operator *cpu_operator_for(enum op op) {
    static const struct cpu_operator pixels = {run_pixels, NULL};
    static const struct cpu_operator elementwise = {run_elementwise, NULL};
    static const struct cpu_operator broadcast = {run_broadcast, NULL};
    static const struct cpu_operator sum = {run_sum, one_input_line};
    static const struct cpu_operator layer_norm = {run_layer_norm, two_pieces};
    static const struct cpu_operator max_pool = {run_max_pool, two_input_lines};
    static const struct cpu_operator concat = {run_concat, NULL};
    static const struct cpu_operator slice = {run_slice, NULL};
    static const struct cpu_operator *const operators[OP_COUNT] = {
        [OP_PIXELS] = &pixels,
        [OP_COPY] = &elementwise,
        [OP_BROADCAST] = &broadcast,
        [OP_ADD] = &elementwise,
        [OP_MULTIPLY] = &elementwise,
        [OP_RELU] = &elementwise,
        [OP_SIGMOID] = &elementwise,
        [OP_LAYER_NORM] = &layer_norm,
        [OP_MAX_POOL] = &max_pool,
        [OP_RESAMPLE] = &cpu_resample,
        [OP_ATTENTION] = &cpu_attention,
        [OP_CONCAT] = &concat,
        [OP_SLICE] = &slice,
        [OP_GELU] = &elementwise,
        [OP_GROUP_NORM] = &cpu_group_norm,
        [OP_GATHER] = &cpu_gather,
        [OP_PRODUCT] = &cpu_product,
        [OP_MASK_BIAS] = &cpu_mask_bias,
        [OP_WINDOW_ATTENTION] = &cpu_window_attention,
        [OP_DEFORMABLE_ATTENTION] = &cpu_deformable_attention,
        [OP_SUM] = &sum,
        [OP_RELU_GRADIENT] = &elementwise,
        [OP_LAYER_NORM_GRADIENT] = &layer_norm,
        [OP_RESAMPLE_GRADIENT] = &cpu_resample_gradient,
        [OP_ATTENTION_GRADIENT] = &cpu_attention,
    };
    return operators[op];
}
