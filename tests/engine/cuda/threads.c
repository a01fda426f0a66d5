// Each thread of a block is a fiber, which runs until it waits. A warp runs on until it meets the
// block's barrier, so a missing barrier shows as soon as the warps go in the other order.
// Where the first block never waits, the others are plain calls, which is much faster.
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "base/random.h"
#include "tests/engine/cuda/emulator.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...)
#define __sanitizer_finish_switch_fiber(...)
#endif

enum { WARP = 32, MAX_THREADS = 256, STACK_BYTES = 64 << 10 };
enum stop { STOP_WARP, STOP_BLOCK, STOP_DONE };

struct fiber {
    void *place[5]; // for __builtin_setjmp: swapcontext makes a system call each time
    const void *stack;
    size_t stack_bytes;
    enum stop stop;
    unsigned exchanges;
    float offered[2]; // in turn, since a lane may reach the next exchange before another has read
};

struct emulated_thread emulator_now;
extern char __start_emulated_shared[], __stop_emulated_shared[];

static struct fiber scheduler, fibers[MAX_THREADS];
static _Alignas(16) char stacks[MAX_THREADS][STACK_BYTES];
static void (*kernel)(const void *data);
static const void *kernel_data;
static bool has_waited, is_in_fibers;

__attribute__((noinline, no_sanitize_address)) static void jump(struct fiber *to) {
    __builtin_longjmp(to->place, 1);
}

// `first` is for a fiber that has not run yet. A fiber learns here where the scheduler's stack is.
__attribute__((noinline, no_sanitize_address)) static void
switch_to(struct fiber *from, struct fiber *to, const ucontext_t *first) {
    __attribute__((unused)) void *fake_stack = NULL;
    __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_bytes);
    if (!__builtin_setjmp(from->place))
        first ? (void)setcontext(first) : jump(to);
    __sanitizer_finish_switch_fiber(fake_stack, to == &scheduler ? &to->stack : NULL,
                                    to == &scheduler ? &to->stack_bytes : NULL);
}

static void wait_at(enum stop stop) {
    struct fiber *fiber = &fibers[emulator_now.thread.x];
    REQUIRE(is_in_fibers);
    has_waited |= stop != STOP_DONE;
    fiber->stop = stop;
    switch_to(fiber, &scheduler, NULL);
}

static void live(void) {
    __sanitizer_finish_switch_fiber(NULL, &scheduler.stack, &scheduler.stack_bytes);
    for (;;) {
        fibers[emulator_now.thread.x].exchanges = 0;
        kernel(kernel_data);
        wait_at(STOP_DONE);
    }
}

static void begin(unsigned thread) {
    static ucontext_t first;
    fibers[thread] = (struct fiber){.stack = stacks[thread], .stack_bytes = STACK_BYTES};
    getcontext(&first);
    first.uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
    makecontext(&first, live, 0);
    switch_to(&scheduler, &fibers[thread], &first);
}

static enum stop resume(unsigned thread) {
    emulator_now.thread.x = thread;
    if (fibers[thread].stack)
        switch_to(&scheduler, &fibers[thread], NULL);
    else
        begin(thread);
    return fibers[thread].stop;
}

void emulator_sync_block(void) {
    wait_at(STOP_BLOCK);
}

float emulator_exchange(float value, int bits) {
    unsigned thread = emulator_now.thread.x, turn = fibers[thread].exchanges++ % 2;
    REQUIRE(bits < WARP);
    fibers[thread].offered[turn] = value;
    wait_at(STOP_WARP);
    return fibers[thread ^ bits].offered[turn];
}

static unsigned *order_of(unsigned count) {
    static struct random random;
    int order = emulator_setting("EMULATED_ORDER", 0);
    unsigned *items = calloc(count, sizeof *items);
    for (unsigned i = 0; i < count; i++) {
        unsigned other = order == 2 ? random_next(&random) % (i + 1) : i;
        items[i] = items[other];
        items[other] = order == 1 ? count - 1 - i : i;
    }
    return items;
}

// All lanes must stop at the same kind of place, or a GPU would hang or do as it likes.
static enum stop run_warp(unsigned warp, const unsigned *lanes) {
    enum stop stop = STOP_WARP;
    while (stop == STOP_WARP) {
        stop = resume(warp * WARP + lanes[0]);
        for (int i = 1; i < WARP; i++)
            REQUIRE(resume(warp * WARP + lanes[i]) == stop);
    }
    return stop;
}

static void run_fibers(int count, const unsigned *warps, const unsigned *lanes) {
    memset(__start_emulated_shared, 0xff, __stop_emulated_shared - __start_emulated_shared);
    for (enum stop stop = STOP_BLOCK; stop != STOP_DONE;) {
        stop = run_warp(warps[0], lanes);
        for (int i = 1; i < count; i++)
            REQUIRE(run_warp(warps[i], lanes) == stop);
    }
}

static void run_calls(int count, const unsigned *warps, const unsigned *lanes) {
    for (int i = 0; i < count * WARP; i++) {
        emulator_now.thread.x = warps[i / WARP] * WARP + lanes[i % WARP];
        kernel(kernel_data);
    }
}

void emulator_run_grid(dim3 grid, int threads, void (*body)(const void *data), const void *data) {
    REQUIRE(threads > 0 && threads <= MAX_THREADS && threads % WARP == 0);
    REQUIRE(grid.x > 0 && grid.y > 0 && grid.z > 0 && grid.y < 65536 && grid.z < 65536);
    has_waited = false;
    kernel = body;
    kernel_data = data;
    unsigned block_count = grid.x * grid.y * grid.z, *blocks = order_of(block_count);
    unsigned *warps = order_of(threads / WARP), *lanes = order_of(WARP);
    for (const unsigned *block = blocks; block < blocks + block_count; block++) {
        emulator_now.block =
            (uint3){*block % grid.x, *block / grid.x % grid.y, *block / grid.x / grid.y};
        is_in_fibers = block == blocks || has_waited;
        (is_in_fibers ? run_fibers : run_calls)(threads / WARP, warps, lanes);
    }
    free(lanes);
    free(warps);
    free(blocks);
}
