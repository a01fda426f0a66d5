// Masks are rendered a column at a time, as run lengths are stored, with no bitmap of the frame.
// Down a column the logit is linear between two rows of the grid, so the object's edges are found
// by solving for zero, and only in the few gaps between rows where the sign can change. Logits are
// computed pixel by pixel only on the rows that two masks both claim.
#include "engine/mask.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// One axis of a grid, laid over the frame. Pixels and cells are both numbered by their centres.
struct axis {
    double origin, step; // cell i is at pixel origin + i * step
    int first, end;      // the pixels inside both the window and the frame
};

// A mask, and where the sweep across the frame stands in its grid.
struct layer {
    const struct mask *mask;
    struct axis x, y;
    int left, right; // the grid's columns on either side of the sweep
    double blend;    // how far the sweep is from `left` to `right`
    int *gaps;       // each row that, with the next, has both signs in those two columns
    int gap_count;
};

// Rows top .. bottom - 1 of the current column, where one mask is above 0.
struct claim {
    int layer, top, bottom;
};

struct sweep {
    int height;
    struct layer *layers;
    int *gaps;            // shared out among the layers
    struct claim *claims; // by layer, and then downward
    size_t claim_count;
    uint64_t *claimed, *contested; // a bit for each row
    float *best;                   // of each contested row, the highest logit so far
    int *winner;                   // and the layer that has it
};

// Also tames infinities, and makes `low` of what is not a number.
static double confine(double value, double low, double high) {
    return value > low ? MIN(value, high) : low;
}

static struct axis axis_place(double from, double to, int cells, int pixels) {
    double step = (to - from) * pixels / cells;
    if (!isfinite(step) || step <= 0)
        return (struct axis){0};
    return (struct axis){.origin = from * pixels + step / 2 - 0.5,
                         .step = step,
                         .first = (int)ceil(confine(from * pixels - 0.5, 0, pixels)),
                         .end = (int)ceil(confine(to * pixels - 0.5, 0, pixels))};
}

static double axis_pixel(const struct axis *axis, double cell) {
    return confine(axis->origin + cell * axis->step, axis->first - 1, axis->end);
}

static double axis_cell(const struct axis *axis, int pixel) {
    return (pixel - axis->origin) / axis->step;
}

static void layer_find_gaps(struct layer *layer) {
    const float *row = layer->mask->logits;
    layer->gap_count = 0;
    for (int y = 0, above = 0; y < layer->mask->height; y++, row += layer->mask->width) {
        int positive = (row[layer->left] > 0) + (row[layer->right] > 0);
        if (y > 0 && (above + positive) % 4 != 0)
            layer->gaps[layer->gap_count++] = y - 1;
        above = positive;
    }
}

static void layer_move(struct layer *layer, int x) {
    int last = layer->mask->width - 1;
    double cell = confine(axis_cell(&layer->x, x), 0, last);
    int left = (int)cell;
    layer->blend = cell - left;
    if (left == layer->left)
        return;
    layer->left = left;
    layer->right = MIN(left + 1, last);
    layer_find_gaps(layer);
}

// The logit where the sweep crosses a row of the grid.
static double layer_logit(const struct layer *layer, int row) {
    const struct mask *mask = layer->mask;
    const float *cells = mask->logits + (ptrdiff_t)CLAMP(row, 0, mask->height - 1) * mask->width;
    double left = cells[layer->left];
    return left + (cells[layer->right] - left) * layer->blend;
}

static void sweep_add_claim(struct sweep *sweep, int layer, int top, int bottom) {
    if (top < bottom)
        sweep->claims[sweep->claim_count++] = (struct claim){layer, top, bottom};
}

static void sweep_find_claims(struct sweep *sweep, int index) {
    const struct layer *layer = &sweep->layers[index];
    bool inside = layer_logit(layer, 0) > 0;
    int top = layer->y.first;
    for (int i = 0; i < layer->gap_count; i++) {
        int row = layer->gaps[i];
        double above = layer_logit(layer, row), below = layer_logit(layer, row + 1);
        if ((below > 0) == inside)
            continue;
        double zero = axis_pixel(&layer->y, row + confine(above / (above - below), 0, 1));
        if (inside)
            sweep_add_claim(sweep, index, top, (int)ceil(zero));
        else
            top = (int)(zero + 1);
        inside = !inside;
    }
    if (inside)
        sweep_add_claim(sweep, index, top, layer->y.end);
}

static size_t word_count(int bits) {
    return ((size_t)bits + 63) / 64;
}

// Marks the rows that are claimed more than once, and says whether there are any.
static bool sweep_find_contests(struct sweep *sweep) {
    if (sweep->claim_count == 0 ||
        sweep->claims[0].layer == sweep->claims[sweep->claim_count - 1].layer)
        return false;
    memset(sweep->claimed, 0, word_count(sweep->height) * sizeof(uint64_t));
    memset(sweep->contested, 0, word_count(sweep->height) * sizeof(uint64_t));
    uint64_t any = 0;
    for (size_t i = 0; i < sweep->claim_count; i++) {
        int top = sweep->claims[i].top, last = sweep->claims[i].bottom - 1;
        for (int word = top / 64; word <= last / 64; word++) {
            uint64_t rows = (UINT64_MAX << MAX(top - word * 64, 0)) &
                            (UINT64_MAX >> MAX(word * 64 + 63 - last, 0));
            sweep->contested[word] |= sweep->claimed[word] & rows;
            sweep->claimed[word] |= rows;
            any |= sweep->contested[word];
        }
    }
    return any != 0;
}

// The first row from `y` on that is contested, or that is not; `end` if there is none before it.
static int sweep_seek(const struct sweep *sweep, bool contested, int y, int end) {
    for (; y < end; y = (y | 63) + 1) {
        uint64_t word = sweep->contested[y / 64];
        uint64_t matches = (contested ? word : ~word) >> (y % 64);
        if (matches)
            return MIN(y + __builtin_ctzll(matches), end);
    }
    return end;
}

// Finds the next stretch of contested rows, top .. bottom - 1, from `*bottom` on and before `end`.
static bool sweep_next_contest(const struct sweep *sweep, int end, int *top, int *bottom) {
    *top = sweep_seek(sweep, true, *bottom, end);
    *bottom = sweep_seek(sweep, false, *top, end);
    return *top < end;
}

// Gives a layer those of rows top .. bottom - 1 on which its logit is the highest yet.
static void sweep_bid(struct sweep *sweep, int index, int top, int bottom) {
    const struct layer *layer = &sweep->layers[index];
    float *best = sweep->best;
    int *winner = sweep->winner;
    while (top < bottom) {
        double cell = confine(axis_cell(&layer->y, top), -1, layer->mask->height);
        int row = (int)(cell + 1) - 1;
        int next_row_at = (int)(axis_pixel(&layer->y, row + 1) + 1);
        int length = CLAMP(next_row_at - top, 1, bottom - top);
        double above = layer_logit(layer, row), rise = layer_logit(layer, row + 1) - above;
        float first = (float)(above + rise * (cell - row)), slope = (float)(rise / layer->y.step);
#pragma omp simd
        for (int i = 0; i < length; i++) {
            float logit = first + slope * (float)i, held = best[top + i];
            int taken = -(logit > held); // all bits or none, since a branch would not vectorise
            winner[top + i] = (index & taken) | (winner[top + i] & ~taken);
            best[top + i] = logit > held ? logit : held;
        }
        top += length;
    }
}

static void sweep_settle_contests(struct sweep *sweep) {
    for (int top, bottom = 0; sweep_next_contest(sweep, sweep->height, &top, &bottom);) {
#pragma omp simd
        for (int y = top; y < bottom; y++) {
            sweep->best[y] = -INFINITY;
            sweep->winner[y] = -1;
        }
    }
    for (size_t i = 0; i < sweep->claim_count; i++) {
        struct claim claim = sweep->claims[i];
        for (int top, bottom = claim.top; sweep_next_contest(sweep, claim.bottom, &top, &bottom);)
            sweep_bid(sweep, claim.layer, top, bottom);
    }
}

// Writes a claim but for the rows that it lost. `column` is the offset of the column's first pixel.
static bool sweep_write_winnings(const struct sweep *sweep, struct claim claim, uint32_t column,
                                 struct rle *rle, struct status *status) {
    int start = claim.top;
    for (int y, bottom = claim.top; sweep_next_contest(sweep, claim.bottom, &y, &bottom);) {
        while (y < bottom) {
            while (y < bottom && sweep->winner[y] == claim.layer)
                y++;
            if (!rle_add_span(rle, column + start, column + y, status))
                return false;
            while (y < bottom && sweep->winner[y] != claim.layer)
                y++;
            start = y;
        }
    }
    return rle_add_span(rle, column + start, column + claim.bottom, status);
}

static bool sweep_column(struct sweep *sweep, size_t count, int x, struct rle *rles,
                         struct status *status) {
    sweep->claim_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct layer *layer = &sweep->layers[i];
        if (x < layer->x.first || x >= layer->x.end)
            continue;
        layer_move(layer, x);
        sweep_find_claims(sweep, (int)i);
    }
    bool contested = sweep_find_contests(sweep);
    if (contested)
        sweep_settle_contests(sweep);

    uint32_t column = (uint32_t)x * (uint32_t)sweep->height;
    bool ok = true;
    for (size_t i = 0; ok && i < sweep->claim_count; i++) {
        struct claim claim = sweep->claims[i];
        struct rle *rle = &rles[claim.layer];
        ok = contested ? sweep_write_winnings(sweep, claim, column, rle, status)
                       : rle_add_span(rle, column + claim.top, column + claim.bottom, status);
    }
    return ok;
}

static bool sweep_init(struct sweep *sweep, const struct mask *masks, size_t count, int width,
                       int height, struct status *status) {
    size_t rows = 0; // a layer has fewer gaps than rows, and no more claims
    for (size_t i = 0; i < count; i++)
        rows += (size_t)masks[i].height;
    *sweep = (struct sweep){.height = height,
                            .layers = calloc(count, sizeof(struct layer)),
                            .gaps = calloc(rows, sizeof(int)),
                            .claims = calloc(rows, sizeof(struct claim)),
                            .claimed = calloc(word_count(height), sizeof(uint64_t)),
                            .contested = calloc(word_count(height), sizeof(uint64_t)),
                            .best = calloc((size_t)height, sizeof(float)),
                            .winner = calloc((size_t)height, sizeof(int))};
    if (!sweep->layers || !sweep->gaps || !sweep->claims || !sweep->claimed || !sweep->contested ||
        !sweep->best || !sweep->winner)
        return FAIL_MEMORY(status);

    int *gaps = sweep->gaps;
    for (size_t i = 0; i < count; gaps += masks[i++].height) {
        struct box window = masks[i].window;
        sweep->layers[i] =
            (struct layer){.mask = &masks[i],
                           .x = axis_place(window.left, window.right, masks[i].width, width),
                           .y = axis_place(window.top, window.bottom, masks[i].height, height),
                           .left = -1,
                           .gaps = gaps};
    }
    return true;
}

static void sweep_fini(struct sweep *sweep) {
    free(sweep->layers);
    free(sweep->gaps);
    free(sweep->claims);
    free(sweep->claimed);
    free(sweep->contested);
    free(sweep->best);
    free(sweep->winner);
}

bool mask_render_disjoint(const struct mask *masks, size_t count, int width, int height,
                          struct rle *rles, struct status *status) {
    if (count == 0)
        return true;
    memset(rles, 0, count * sizeof *rles);
    struct sweep sweep = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = rle_init(&rles[i], width, height, status);
    ok = ok && sweep_init(&sweep, masks, count, width, height, status);
    for (int x = 0; ok && x < width; x++)
        ok = sweep_column(&sweep, count, x, rles, status);

    for (size_t i = 0; !ok && i < count; i++)
        rle_fini(&rles[i]);
    sweep_fini(&sweep);
    return ok;
}

bool mask_render(const struct mask *mask, int width, int height, struct rle *rle,
                 struct status *status) {
    return mask_render_disjoint(mask, 1, width, height, rle, status);
}

struct box mask_box(const struct mask *mask) {
    int left = mask->width, top = mask->height, right = 0, bottom = 0;
    for (int y = 0; y < mask->height; y++) {
        for (int x = 0; x < mask->width; x++) {
            if (mask->logits[y * mask->width + x] > 0) {
                left = MIN(left, x);
                top = MIN(top, y);
                right = MAX(right, x + 1);
                bottom = y + 1;
            }
        }
    }
    struct box window = mask->window;
    float across = (window.right - window.left) / (float)mask->width;
    float down = (window.bottom - window.top) / (float)mask->height;
    return box_intersect(
        (struct box){window.left + across * (float)left, window.top + down * (float)top,
                     window.left + across * (float)right, window.top + down * (float)bottom},
        (struct box){0, 0, 1, 1});
}
