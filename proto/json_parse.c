// jansson's parser must never see an allocation fail. It would drop a character and go on, abort,
// read past a buffer, or at best blame the text. So its allocator jumps out of it instead, and a
// log of the blocks that it has taken and freed shows which are left to free.
#include "proto/json_parse.h"

#include <setjmp.h>
#include <stdlib.h>

#include "base/buffer.h"

static _Thread_local struct {
    bool under_way;
    jmp_buf escape;
    struct buffer log; // of addresses
} parse;

static void *allocate(size_t size) {
    if (!parse.under_way)
        return malloc(size);
    void *block = buffer_reserve(&parse.log, sizeof block) ? malloc(size) : NULL;
    if (!block)
        longjmp(parse.escape, 1);
    buffer_append(&parse.log, &block, sizeof block);
    return block;
}

static void release(void *block) {
    if (parse.under_way) {
        buffer_append(&parse.log, &block, sizeof block);
        if (parse.log.failed)
            longjmp(parse.escape, 1);
    }
    free(block);
}

__attribute__((constructor)) static void install(void) {
    json_set_alloc_funcs(allocate, release);
}

static int by_address(const void *first, const void *second) {
    uintptr_t a = (uintptr_t) * (void *const *)first, b = (uintptr_t) * (void *const *)second;
    return (a > b) - (a < b);
}

// A block is still taken if its address is in the log an odd number of times.
static void free_taken(void **log, size_t count) {
    if (count > 0)
        qsort(log, count, sizeof *log, by_address);
    for (size_t i = 0; i < count; i++) {
        if (i + 1 < count && log[i + 1] == log[i])
            i++;
        else
            free(log[i]);
    }
}

static bool try_parse(json_t **document, const char *text, size_t size, size_t flags,
                      json_error_t *error) {
    if (setjmp(parse.escape) != 0)
        return false;
    *document = json_loadb(text, size, flags, error);
    return true;
}

bool json_parse(json_t **document, const void *text, size_t size, size_t flags, json_error_t *error,
                struct status *status) {
    *document = NULL;
    parse.under_way = true;
    bool ok = try_parse(document, text, size, flags, error);
    parse.under_way = false;
    if (!ok)
        free_taken((void **)parse.log.data, parse.log.size / sizeof(void *));
    buffer_fini(&parse.log);
    return ok || FAIL_MEMORY(status);
}
