// The store's thread and its clock. The memory store is the same database as the one on disk, kept
// in memory, so the two cannot come to differ.
#include "sessions/store.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "sessions/database.h"

enum { SWEEP_EVERY_MS = 1000 };

static const size_t MAX_DISK_REPLY_BYTES = (size_t)1 << 30;

struct store {
    struct database *database; // the thread's
    struct workers *thread;
    bool in_memory;
    atomic_size_t reply_bytes;
    atomic_int session_count;
    uv_timer_t timer;
    struct store_op sweep;
    bool sweeping;
    void (*expired)(const struct store_key *key, void *context);
    void *context;
};

int store_key_compare(const void *first, const void *second) {
    const struct store_key *a = first, *b = second;
    int by_id = strcmp(a->id, b->id);
    return by_id != 0 ? by_id : strcmp(a->owner, b->owner);
}

void store_op_fini(struct store_op *op) {
    buffer_fini(&op->state);
    buffer_fini(&op->found);
}

static void run_group(void *context, void *const *subjects, int count) {
    struct store *store = context;
    struct store_op *ops[WORKERS_MAX_BATCH];
    for (int i = 0; i < count; i++)
        ops[i] = subjects[i];
    database_run(store->database, ops, count);
    store->reply_bytes = database_reply_bytes(store->database);
    store->session_count = database_session_count(store->database);
}

static void finish(void *subject) {
    struct store_op *op = subject;
    op->done(op->context);
}

void store_submit(struct store *store, struct store_op *op) {
    op->status.code = STATUS_OK;
    op->task = (struct task){.done = finish, .subject = op};
    workers_submit(store->thread, &op->task);
}

static void swept(void *context) {
    struct store *store = context;
    struct store_op *op = &store->sweep;
    const struct store_key *keys = (const void *)op->found.data;
    if (store->expired && op->status.code == STATUS_OK)
        for (size_t i = 0; i < op->found.size / sizeof *keys; i++)
            store->expired(&keys[i], store->context);
    store_op_fini(op);
    store->sweeping = false;
}

static void sweep(uv_timer_t *timer) {
    struct store *store = timer->data;
    if (store->sweeping)
        return;
    store->sweeping = true;
    store->sweep = (struct store_op){
        .verb = STORE_SWEEP, .now_ms = clock_utc_ms(), .done = swept, .context = store};
    store_submit(store, &store->sweep);
}

static bool find_folder(const char *place, char folder[PATH_MAX], struct status *status) {
    const char *state_home = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    int length;
    if (place && (!*place || strstr(place, "://")))
        return FAIL(status, STATUS_INVALID, "--state takes a folder or \"memory\"");
    if (place)
        length = snprintf(folder, PATH_MAX, "%s", place);
    else if (state_home && state_home[0] == '/')
        length = snprintf(folder, PATH_MAX, "%s/visd", state_home);
    else if (home && *home)
        length = snprintf(folder, PATH_MAX, "%s/.local/state/visd", home);
    else
        return FAIL(
            status, STATUS_INVALID,
            "HOME is not set, so sessions have no folder; pass --state DIR or --state memory");
    return length < PATH_MAX || FAIL(status, STATUS_INVALID, "the state folder's path is too long");
}

static bool start(struct store *store, uv_loop_t *loop, const struct store_config *config,
                  struct status *status) {
    char folder[PATH_MAX];
    store->in_memory = config->place && strcmp(config->place, "memory") == 0;
    if (!store->in_memory && !find_folder(config->place, folder, status))
        return false;
    store->database =
        database_open(store->in_memory ? NULL : folder, config->max_sessions,
                      store->in_memory ? config->max_memory_bytes : MAX_DISK_REPLY_BYTES, status);
    if (!store->database)
        return false;
    struct workers_config thread = {"visd-store", 1, WORKERS_MAX_BATCH, run_group, store};
    store->thread = workers_create(loop, &thread, status);
    return store->thread != NULL;
}

struct store *store_open(uv_loop_t *loop, const struct store_config *config,
                         struct status *status) {
    struct store *store = calloc(1, sizeof *store);
    if (!store) {
        FAIL_MEMORY(status);
        return NULL;
    }
    if (!start(store, loop, config, status)) {
        database_close(store->database);
        free(store);
        return NULL;
    }
    store->expired = config->expired;
    store->context = config->context;
    uv_timer_init(loop, &store->timer);
    store->timer.data = store;
    uv_timer_start(&store->timer, sweep, SWEEP_EVERY_MS, SWEEP_EVERY_MS);
    return store;
}

static void release(uv_handle_t *timer) {
    free(timer->data);
}

void store_close(struct store *store) {
    if (!store)
        return;
    workers_destroy(store->thread);
    database_close(store->database);
    uv_close((uv_handle_t *)&store->timer, release);
}

size_t store_memory_bytes(const struct store *store) {
    return store->in_memory ? store->reply_bytes : 0;
}

int store_session_count(const struct store *store) {
    return store->session_count;
}
