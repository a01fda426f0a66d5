// Every kernel of every instruction set that this CPU has, against its C twin.
//
// A row of the table calls its kernel on buffers that it asks a trial for. Two trials with one seed
// get the same values, so the harness can compare whatever the twins leave in them. TEST_SEED in
// the environment gives other values.
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/random.h"
#include "engine/cpu/kernels.h"

TestSuite(kernels, .timeout = 60);

// A guard is no whole number of vectors, so no buffer is aligned, and it reads as not-a-number.
enum { GUARD_BYTES = 132, GUARD = 0xff, MAX_BLOCKS = 8 };

enum role { READ, WRITTEN, WRITTEN_EXACTLY, SCRATCH };

struct trial {
    struct random random;
    struct block {
        enum role role;
        size_t bytes;
        uint8_t *memory, *before; // both with their guards
    } blocks[MAX_BLOCKS];
    int block_count;
};

static void *keep(struct trial *trial, enum role role, void *values, size_t bytes) {
    cr_assert_lt(trial->block_count, MAX_BLOCKS);
    size_t all = bytes + 2 * GUARD_BYTES;
    struct block *block = &trial->blocks[trial->block_count++];
    *block = (struct block){role, bytes, memset(malloc(all), GUARD, all), malloc(all)};
    memcpy(block->memory + GUARD_BYTES, values, bytes);
    memcpy(block->before, block->memory, all);
    free(values);
    return block->memory + GUARD_BYTES;
}

static float *floats(struct trial *trial, enum role role, size_t count) {
    float *values = calloc(count + 1, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = random_below(&trial->random, 16) ? random_uniform(&trial->random, -3, 3) : 0;
    return keep(trial, role, values, count * sizeof *values);
}

static void *bytes(struct trial *trial, enum role role, size_t count) {
    uint8_t *values = malloc(count + 1);
    for (size_t i = 0; i < count; i++)
        values[i] = (uint8_t)random_next(&trial->random);
    return keep(trial, role, values, count);
}

// ---- How to call each kernel ----

struct call {
    struct kernels kernels;
    size_t place; // of the kernel in the table
    struct trial *trial;
    size_t size;
};

static void call_widen(const struct call *call) {
    float *out = floats(call->trial, WRITTEN_EXACTLY, call->size);
    call->kernels.widen(out, bytes(call->trial, READ, 2 * call->size), call->size);
}

static void call_narrow(const struct call *call) {
    uint16_t *out = bytes(call->trial, WRITTEN_EXACTLY, 2 * call->size);
    call->kernels.narrow(out, floats(call->trial, READ, call->size), call->size);
}

// Signed for odd sizes. The step is so fine that some values are clipped.
static void call_bytes(const struct call *call) {
    int lowest = call->size % 2 ? INT8_MIN : 0;
    bool widen = call->place == offsetof(struct kernels, widen_bytes);
    float *wide = floats(call->trial, widen ? WRITTEN_EXACTLY : READ, call->size);
    uint8_t *narrow = bytes(call->trial, widen ? READ : WRITTEN_EXACTLY, call->size);
    if (widen)
        call->kernels.widen_bytes(wide, narrow, lowest, 0.01f, call->size);
    else
        call->kernels.narrow_to_bytes(narrow, wide, lowest, 0x1p-7f, call->size);
}

static void call_scale_bytes(const struct call *call) {
    size_t size = call->size;
    float *out = floats(call->trial, WRITTEN, size), *both = floats(call->trial, READ, 2 * size);
    call->kernels.scale_bytes(out, bytes(call->trial, READ, size), both, both + size, size);
}

static void call_elementwise(const struct call *call) {
    elementwise_kernel *kernel;
    memcpy(&kernel, (const char *)&call->kernels + call->place, sizeof kernel);
    size_t size = call->size;
    float *a = floats(call->trial, READ, size), *b = floats(call->trial, READ, size);
    kernel(floats(call->trial, WRITTEN, size), a, b, size);
    float *first = floats(call->trial, WRITTEN, size), *second = floats(call->trial, WRITTEN, size);
    kernel(first, first, b, size);
    kernel(second, a, second, size);
}

static void call_add_scaled(const struct call *call) {
    float *sum = floats(call->trial, WRITTEN, call->size);
    call->kernels.add_scaled(sum, floats(call->trial, READ, call->size), -0.3f, call->size);
}

static void call_layer_norm(const struct call *call) {
    size_t size = call->size;
    float *x = floats(call->trial, READ, size), *both = floats(call->trial, READ, 2 * size);
    call->kernels.layer_norm(floats(call->trial, WRITTEN, size), x, both, both + size, size);
    float *in_place = floats(call->trial, WRITTEN, size);
    call->kernels.layer_norm(in_place, in_place, NULL, NULL, size);
}

static void call_layer_norm_gradient(const struct call *call) {
    size_t size = call->size;
    float *x = floats(call->trial, READ, size), *gradient = floats(call->trial, READ, size);
    call->kernels.layer_norm_gradient(floats(call->trial, WRITTEN, size), gradient, x, size);
}

// `size` is the number of channels.
static void call_filter(const struct call *call) {
    enum { FROM = 6, TO = 4 };
    const float *weights = floats(call->trial, READ, FROM);
    const struct taps taps[TO] = {
        {0, 1, weights}, {0, FROM, weights}, {2, 3, weights + 1}, {FROM - 2, 2, weights + 4}};
    bool gather = call->place == offsetof(struct kernels, gather);
    float *row = floats(call->trial, gather ? READ : WRITTEN, FROM * call->size);
    float *filtered = floats(call->trial, gather ? WRITTEN : READ, TO * call->size);
    if (gather)
        call->kernels.gather(filtered, row, taps, TO, (int)call->size);
    else
        call->kernels.scatter(row, filtered, taps, TO, (int)call->size);
}

static void attend(const struct call *call, size_t queries, size_t keys, size_t size,
                   bool in_place) {
    struct attention head = {.query_count = (int)queries, .key_count = (int)keys};
    head.size = (int)size;
    head.out = floats(call->trial, WRITTEN, queries * size);
    head.queries = in_place ? head.out : floats(call->trial, READ, queries * size);
    head.keys = floats(call->trial, READ, keys * size);
    head.values = floats(call->trial, READ, keys * size);
    head.bias = in_place ? floats(call->trial, READ, queries * keys) : NULL;
    head.scratch = floats(call->trial, SCRATCH, attention_scratch_count(keys, size));
    (call->place == offsetof(struct kernels, attend) ? call->kernels.attend
                                                     : call->kernels.attend_bf16)(&head);
}

static void call_attend_by_queries(const struct call *call) {
    attend(call, call->size, 11, 5, true);
}

static void call_attend_by_keys(const struct call *call) {
    attend(call, 35, call->size, 32, false);
}

static void call_attend_by_size(const struct call *call) {
    attend(call, 3, 9, call->size, false);
}

static void call_attend_gradient(const struct call *call) {
    const size_t queries = call->size, keys = 11, size = 5;
    enum attention_input by = call->size % 3;
    struct attention head = {
        .query_count = (int)queries, .key_count = (int)keys, .size = (int)size};
    head.out = floats(call->trial, WRITTEN, (by == ATTENTION_QUERIES ? queries : keys) * size);
    head.queries = floats(call->trial, READ, queries * size);
    head.keys = floats(call->trial, READ, keys * size);
    head.values = floats(call->trial, READ, keys * size);
    head.scratch = floats(call->trial, SCRATCH, 2 * attention_scratch_count(keys, size));
    call->kernels.attend_gradient(&head, floats(call->trial, READ, queries * size), by);
}

static void call_add_moments(const struct call *call) {
    size_t size = call->size;
    float *both = floats(call->trial, WRITTEN, 2 * size);
    call->kernels.add_moments(both, both + size, floats(call->trial, READ, size), size);
}

static void call_scale(const struct call *call) {
    size_t size = call->size;
    float *x = floats(call->trial, WRITTEN, size), *both = floats(call->trial, READ, 2 * size);
    call->kernels.scale(x, x, both, both + size, size);
}

// Each of the three lengths takes its turn.
static void call_product(const struct call *call) {
    size_t lengths[] = {33, 19, 21};
    lengths[call->size % 3] = call->size;
    struct product rows = {.a_count = (int)lengths[0],
                           .b_count = (int)lengths[1],
                           .size = (int)lengths[2],
                           .out_step = lengths[1] + 2};
    rows.a = floats(call->trial, READ, lengths[0] * lengths[2]);
    rows.b = floats(call->trial, READ, lengths[1] * lengths[2]);
    rows.out = floats(call->trial, WRITTEN, lengths[0] * rows.out_step);
    rows.scratch = floats(call->trial, SCRATCH, product_scratch_count(lengths[1], lengths[2]));
    call->kernels.product(&rows);
}

// `size` is that of a head. Some offsets lead far outside, and one is not a number.
static void call_sample(const struct call *call) {
    enum { HEADS = 3, POINTS = 6, ROOM = 2 * SAMPLING_STEP, CELLS = 2 * 3 + 4 * 5 };
    int32_t widths[ROOM], heights[ROOM], starts[ROOM];
    float offsets[2 * ROOM] = {NAN, 0, 1e30f, 0, 0, -INFINITY};
    for (int i = 0; i < ROOM; i++) {
        widths[i] = i % 2 ? 5 : 3;
        heights[i] = i % 2 ? 4 : 2;
        starts[i] = i % 2 ? 2 * 3 : 0;
    }
    for (int i = 6; i < 2 * ROOM; i++)
        offsets[i] = random_uniform(&call->trial->random, -3, 3);
    struct sampling query = {.heads = HEADS,
                             .points = POINTS,
                             .size = (int)call->size,
                             .widths = widths,
                             .heights = heights,
                             .starts = starts,
                             .x = 0.3f,
                             .y = 0.6f,
                             .offsets = offsets};
    query.values = floats(call->trial, READ, call->size * HEADS * CELLS);
    query.logits = floats(call->trial, READ, ROOM);
    query.out = floats(call->trial, WRITTEN, HEADS * call->size);
    query.scratch = floats(call->trial, SCRATCH, sampling_scratch_count(ROOM));
    call->kernels.sample(&query);
}

static void call_winograd_enter(const struct call *call) {
    const uint8_t *positions[WINOGRAD_SIDE * WINOGRAD_SIDE];
    const uint8_t *all = bytes(call->trial, READ, COUNT_OF(positions) * call->size);
    for (size_t i = 0; i < COUNT_OF(positions); i++)
        positions[i] = all + i * call->size;
    int16_t *words = bytes(call->trial, WRITTEN_EXACTLY, 2 * COUNT_OF(positions) * call->size);
    call->kernels.winograd_enter(words, (ptrdiff_t)call->size, positions, (int)call->size);
}

static void call_winograd_leave(const struct call *call) {
    size_t channels = MIN(call->size, WINOGRAD_MAX_LEAVING),
           count = channels * WINOGRAD_SIDE * WINOGRAD_SIDE;
    int32_t *sums = calloc(count, sizeof *sums);
    for (size_t i = 0; i < count; i++)
        sums[i] = random_below(&call->trial->random, 7) - 3;
    sums = keep(call->trial, READ, sums, count * sizeof *sums);
    float *results = floats(call->trial, WRITTEN, 16 * channels),
          *scales = floats(call->trial, READ, count);
    call->kernels.winograd_leave(results, sums, (ptrdiff_t)channels, scales,
                                 floats(call->trial, READ, channels), (int)channels);
}

static void call_multiply_words(const struct call *call) {
    const size_t rows = 2UL * WORD_ROWS, depth = 2 * call->size;
    int32_t *sums = bytes(call->trial, WRITTEN_EXACTLY, 4 * rows * WORD_PANEL);
    const int16_t *words = bytes(call->trial, READ, 2 * rows * depth);
    call->kernels.multiply_words(sums, WORD_PANEL, words, (int)rows,
                                 bytes(call->trial, READ, 2 * depth * WORD_PANEL), (int)depth);
}

static void call_winograd_floats(const struct call *call) {
    bool enter = call->place == offsetof(struct kernels, winograd_enter_floats);
    int channels = (int)(enter ? call->size : MIN(call->size, WINOGRAD_MAX_LEAVING));
    size_t count = (size_t)channels * WINOGRAD_SIDE * WINOGRAD_SIDE;
    float *in = floats(call->trial, READ, count), *out = floats(call->trial, WRITTEN, count);
    if (enter)
        call->kernels.winograd_enter_floats(out, channels, in, channels);
    else
        call->kernels.winograd_leave_floats(out, in, channels, in, channels);
}

static void call_multiply_floats(const struct call *call) {
    const size_t rows = 2UL * WORD_ROWS, depth = call->size;
    float *sums = floats(call->trial, WRITTEN, rows * WORD_PANEL);
    const float *values = floats(call->trial, READ, rows * depth);
    call->kernels.multiply_floats(sums, WORD_PANEL, values, (int)rows,
                                  floats(call->trial, READ, depth * WORD_PANEL), (int)depth);
}

#define KERNEL(name) #name, offsetof(struct kernels, name)

static const struct row {
    const char *name;
    size_t place;
    void (*call)(const struct call *call);
    float tolerance; // relative to 1 or to the value, whichever is larger
} table[] = {
    {KERNEL(widen), call_widen, 0},
    {KERNEL(narrow), call_narrow, 0},
    {KERNEL(widen_bytes), call_bytes, 0},
    {KERNEL(narrow_to_bytes), call_bytes, 0},
    {KERNEL(scale_bytes), call_scale_bytes, 1e-6f},
    {KERNEL(add), call_elementwise, 0},
    {KERNEL(multiply), call_elementwise, 0},
    {KERNEL(maximum), call_elementwise, 0},
    {KERNEL(relu), call_elementwise, 0},
    {KERNEL(sigmoid), call_elementwise, 1e-6f},
    {KERNEL(gelu), call_elementwise, 1e-6f},
    {KERNEL(mask_bias), call_elementwise, 0},
    {KERNEL(add_moments), call_add_moments, 1e-6f},
    {KERNEL(scale), call_scale, 1e-6f},
    {KERNEL(product), call_product, 1e-4f},
    {KERNEL(sample), call_sample, 1e-5f},
    {KERNEL(relu_gradient), call_elementwise, 0},
    {KERNEL(add_scaled), call_add_scaled, 1e-6f},
    {KERNEL(layer_norm), call_layer_norm, 2e-5f},
    {KERNEL(layer_norm_gradient), call_layer_norm_gradient, 1e-4f},
    {KERNEL(gather), call_filter, 5e-6f},
    {KERNEL(scatter), call_filter, 5e-6f},
    {KERNEL(winograd_enter), call_winograd_enter, 0},
    {KERNEL(winograd_leave), call_winograd_leave, 1e-3f},
    {KERNEL(winograd_enter_floats), call_winograd_floats, 1e-4f},
    {KERNEL(winograd_leave_floats), call_winograd_floats, 1e-4f},
    {KERNEL(multiply_floats), call_multiply_floats, 1e-4f},
    {KERNEL(multiply_words), call_multiply_words, 0},
    {KERNEL(attend), call_attend_by_queries, 2e-5f},
    {KERNEL(attend), call_attend_by_keys, 2e-5f},
    {KERNEL(attend), call_attend_by_size, 2e-5f},
    {KERNEL(attend_bf16), call_attend_by_queries, 0.06f},
    {KERNEL(attend_bf16), call_attend_by_keys, 0.06f},
    {KERNEL(attend_bf16), call_attend_by_size, 0.06f},
    {KERNEL(attend_gradient), call_attend_gradient, 2e-4f},
};

// ---- The harness ----

static bool kept_to_its_place(const struct block *block) {
    size_t end = GUARD_BYTES + block->bytes;
    return memcmp(block->memory, block->before, block->role == READ ? end : GUARD_BYTES) == 0 &&
           memcmp(block->memory + end, block->before + end, GUARD_BYTES) == 0;
}

static bool agree(const struct block *ours, const struct block *twins, float tolerance) {
    if (ours->role == WRITTEN_EXACTLY)
        return memcmp(ours->memory, twins->memory, GUARD_BYTES + ours->bytes) == 0;
    const float *a = (float *)(ours->memory + GUARD_BYTES);
    const float *b = (float *)(twins->memory + GUARD_BYTES);
    bool close = true;
    for (size_t i = 0; ours->role == WRITTEN && i < ours->bytes / sizeof *a; i++)
        close &= fabsf(a[i] - b[i]) <= tolerance * fmaxf(fabsf(b[i]), 1);
    return close;
}

static void compare(const struct row *row, enum isa isa, size_t size, unsigned long seed) {
    struct trial ours = {.random = random_fork(seed, size)}, twins = ours;
    row->call(&(struct call){kernels_for(isa), row->place, &ours, size});
    row->call(&(struct call){kernels_for(ISA_C), row->place, &twins, size});
    for (int i = 0; i < ours.block_count; i++) {
        const struct block *a = &ours.blocks[i], *b = &twins.blocks[i];
        const char *fault = !kept_to_its_place(a) || !kept_to_its_place(b) ? "is overrun"
                            : !agree(a, b, row->tolerance)                 ? "differs"
                                                                           : NULL;
        cr_expect_null(fault, "%s for %s, size %zu, TEST_SEED=%lu: buffer %d %s", row->name,
                       kernels_for(isa).name, size, seed, i, fault);
        free(a->memory);
        free(a->before);
        free(b->memory);
        free(b->before);
    }
}

// The C kernels are compared with themselves too, which checks their guards on any CPU.
Test(kernels, match_their_twins) {
    const char *text = getenv("TEST_SEED");
    unsigned long seed = text ? strtoul(text, NULL, 10) : 1;
    cr_log_info("TEST_SEED=%lu", seed);
    const size_t edges[] = {2, 4, 8, 12, 16, 24, 32, 48, 64, 128, 256}; // of vectors and tiles
    for (enum isa isa = ISA_C; isa <= kernels_best_isa(); isa++)
        for (size_t i = 0; i < COUNT_OF(table); i++)
            for (size_t k = 0; k < COUNT_OF(edges); k++)
                for (size_t size = edges[k] - 1; size <= edges[k] + 1; size++)
                    compare(&table[i], isa, size, seed);
}

Test(kernels, all_have_a_row_and_code_of_their_own) {
    const size_t first = offsetof(struct kernels, widen), step = sizeof(void (*)(void));
    for (size_t place = first; place < sizeof(struct kernels); place += step) {
        const char *name = NULL;
        for (size_t i = 0; i < COUNT_OF(table); i++)
            name = table[i].place == place ? table[i].name : name;
        cr_assert(name, "kernel %zu has no row in the table", (place - first) / step);
        bool bf16 = place == offsetof(struct kernels, attend_bf16);
        for (enum isa isa = ISA_AVX2; isa <= kernels_best_isa() && (bf16 || isa <= ISA_AVX512);
             isa++) {
            struct kernels ours = kernels_for(isa), lower = kernels_for(isa - 1);
            cr_expect_arr_neq((char *)&ours + place, (char *)&lower + place, step, "%s", name);
        }
    }
}

Test(kernels, round_to_the_nearest_bf16_and_ties_to_even) {
    const float x[] = {1, 0x1.01p0f, 0x1.0102p0f, 0x1.03p0f, -0.0f, 0x1.ffp127f, -INFINITY, NAN};
    const uint16_t wanted[] = {0x3f80, 0x3f80, 0x3f81, 0x3f82, 0x8000, 0x7f80, 0xff80, 0x7fc0};
    for (enum isa isa = ISA_C; isa <= kernels_best_isa(); isa++) {
        uint16_t got[COUNT_OF(x)];
        kernels_for(isa).narrow(got, x, COUNT_OF(x));
        cr_expect_arr_eq(got, wanted, sizeof got);
    }
}

Test(kernels, attend_to_scores_whose_exponential_overflows) {
    const float queries[] = {300, -300}, keys[] = {-5, 4, 5, 5}, values[] = {1, 2, 3, 5};
    for (enum isa isa = ISA_C; isa <= kernels_best_isa(); isa++) {
        float out[2], scratch[(4 + 1) * ATTENTION_MAX_BLOCK];
        kernels_for(isa).attend(
            &(struct attention){queries, keys, values, out, 2, 4, 1, scratch, NULL});
        cr_expect_float_eq(out[0], 4, 1e-6);
        cr_expect_float_eq(out[1], 1, 1e-6);
    }
}
