// Attention within windows. Shifting, padding and cutting up the map are only a matter of where
// each token is read and written. A task is one head of one row of windows, which share their bias
// but for the last.
#include "base/macros.h"
#include "engine/cpu/operators.h"

struct tiling {
    int side, shift, tokens;
    int rows, columns; // of windows
    size_t size;       // of a head
};

static struct tiling tiling_of(const struct node *node) {
    int side = node->attention.window;
    return (struct tiling){.side = side,
                           .shift = node->attention.shift,
                           .tokens = side * side,
                           .rows = (node->shape.height + side - 1) / side,
                           .columns = (node->shape.width + side - 1) / side,
                           .size = node->shape.channels / node->attention.heads};
}

// In the last window along an axis, tokens from `seam` on have come round from the other end.
static void make_bias(float *bias, const struct call *call, struct tiling tiling, int head,
                      bool last_row, bool last_column) {
    const float *table = (const float *)call->in[ATTENTION_BIAS] + head;
    ptrdiff_t side = tiling.side, seam = side - tiling.shift, heads = call->node->attention.heads;
    for (int query = 0; query < tiling.tokens; query++) {
        ptrdiff_t y = query / side, x = query % side;
        for (ptrdiff_t row = 0; row < side; row++) {
            const float *line = table + ((y - row + side - 1) * (2 * side - 1) + side - 1) * heads;
            bool apart = last_row && (y < seam) != (row < seam);
            for (ptrdiff_t column = 0; column < side; column++) {
                bool hidden = apart || (last_column && (x < seam) != (column < seam));
                *bias++ = line[(x - column) * heads] + (hidden ? WINDOW_APART : 0);
            }
        }
    }
}

// Where each token's channels begin, or -1 for padding.
static void find_tokens(ptrdiff_t *places, struct shape shape, struct tiling tiling, int item,
                        int row, int column) {
    int height = tiling.rows * tiling.side, width = tiling.columns * tiling.side;
    for (int i = 0; i < tiling.side; i++) {
        int y = row * tiling.side + i + tiling.shift;
        y -= y >= height ? height : 0;
        for (int k = 0; k < tiling.side; k++) {
            int x = column * tiling.side + k + tiling.shift;
            x -= x >= width ? width : 0;
            ptrdiff_t position = ((ptrdiff_t)item * shape.height + y) * shape.width + x;
            *places++ = y < shape.height && x < shape.width ? position * shape.channels : -1;
        }
    }
}

static void run_row(const struct call *call, struct tiling tiling, int item, int row, int head) {
    size_t size = tiling.size, matrix = tiling.tokens * size;
    ptrdiff_t *places = (ptrdiff_t *)call_scratch(call);
    float *packed = (float *)(places + ROUND_UP(tiling.tokens, 8)), *bias = packed + 3 * matrix;
    struct attention attention = {.queries = packed,
                                  .keys = packed + matrix,
                                  .values = packed + 2 * matrix,
                                  .out = packed,
                                  .query_count = tiling.tokens,
                                  .key_count = tiling.tokens,
                                  .size = (int)size,
                                  .scratch =
                                      bias + ROUND_UP((size_t)tiling.tokens * tiling.tokens, 16),
                                  .bias = bias};
    for (int column = 0; column < tiling.columns; column++) {
        bool last = column == tiling.columns - 1;
        if (column == 0 || (last && tiling.shift > 0))
            make_bias(bias, call, tiling, head, row == tiling.rows - 1, last);
        find_tokens(places, call->node->shape, tiling, item, row, column);
        float *room = packed;
        for (int input = ATTENTION_QUERIES; input <= ATTENTION_VALUES; input++) {
            for (int i = 0; i < tiling.tokens; i++, room += size) {
                if (places[i] < 0)
                    memset(room, 0, size * sizeof(float));
                else
                    call_copy(call, input, places[i] + head * size, size, room);
            }
        }
        (call->node->type == TYPE_F32 ? call->kernels->attend
                                      : call->kernels->attend_bf16)(&attention);
        for (int i = 0; i < tiling.tokens; i++)
            if (places[i] >= 0)
                call_write(call, places[i] + head * size, size, packed + i * size);
    }
}

static void run(const struct call *call) {
    struct tiling tiling = tiling_of(call->node);
#pragma omp parallel for collapse(3)
    for (int item = 0; item < call->node->shape.batch; item++)
        for (int row = 0; row < tiling.rows; row++)
            for (int head = 0; head < call->node->attention.heads; head++)
                run_row(call, tiling, item, row, head);
}

static size_t scratch_count(const struct node *node) {
    struct tiling tiling = tiling_of(node);
    size_t tokens = ROUND_UP(tiling.tokens, 16);
    return tokens * (2 + 3 * tiling.size + tokens) + attention_scratch_count(tokens, tiling.size);
}

const struct cpu_operator cpu_window_attention = {run, scratch_count};
