// What store.c shares with its two back ends.
#pragma once

#include <stdatomic.h>

#include "sessions/store/store.h"

enum {
    STORE_DUE_LAG_MS = 2000,    // time for another process's STORE_TOUCH to land
    STORE_MAX_EXPIRED = 100000, // names that are remembered as having expired
    STORE_ENTRY_BYTES = 128,    // what an entry of the journal counts for, beside its own bytes
    STORE_EXPIRED_KEPT_MS = 7 * 24 * 3600 * 1000,
};

// A back end embeds it, first.
struct store {
    void (*submit)(struct store *store, struct store_op *op);
    void (*close)(struct store *store); // and frees it

    uv_loop_t *loop;
    struct store_config config;
    int64_t self; // this process, as a holder
    bool in_memory, closing;
    int answering;             // ops whose `done` is running
    const struct status *link; // of the connection, if there is one
    atomic_size_t reply_bytes;
    atomic_int session_count;
};

// A back end's struct of `size` bytes: a copy of `common`, and then zeroes.
void *store_allocate(const struct store *common, size_t size, struct status *status);

// `folder` is NULL for memory.
struct store *store_open_sqlite(const struct store *common, const char *folder,
                                struct status *status);
struct store *store_open_redis(const struct store *common, struct status *status);

// Adds an entry to an operation's list, or fails it. Safe on any thread.
void store_add_entry(struct store_op *op, struct store_entry entry, const void *bytes);

// Ends an operation, on the loop. A refusal needs only its code: this words it. A write
// that has posted sets journal.latest.
void store_finish(void *subject);
