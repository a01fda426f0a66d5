// Chooses a back end, and words its refusals, so that every store says the same.
#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "sessions/store/redis.h"
#include "sessions/store/store_backend.h"

struct store_key store_key_of(const char *owner, const char *id) {
    struct store_key key = {0};
    snprintf(key.owner, sizeof key.owner, "%s", owner ? owner : "");
    snprintf(key.id, sizeof key.id, "%s", id ? id : "");
    return key;
}

int store_key_compare(const void *first, const void *second) {
    const struct store_key *a = first, *b = second;
    int by_id = strcmp(a->id, b->id);
    return by_id != 0 ? by_id : strcmp(a->owner, b->owner);
}

bool store_draw_random(void *bytes, size_t size, struct status *status) {
    int error = uv_random(NULL, NULL, bytes, size, 0, NULL);
    return error == 0 || FAIL(status, STATUS_IO, "no random numbers: %s", uv_strerror(error));
}

void store_op_fini(struct store_op *op) {
    buffer_fini(&op->state);
    buffer_fini(&op->events.lines);
    buffer_fini(&op->notice);
    buffer_fini(&op->found);
    free(op->entries);
    op->entries = NULL;
    op->entry_count = 0;
    op->events.count = 0;
}

void store_add_entry(struct store_op *op, struct store_entry entry, const void *bytes) {
    size_t count = op->entry_count;
    bool is_full = (count & (count - 1)) == 0; // there is room for a power of two
    struct store_entry *entries =
        is_full ? realloc(op->entries, MAX(2 * count, 1) * sizeof entry) : op->entries;
    if (!entries) {
        op->found.failed = true;
        return;
    }
    entry.start = op->found.size;
    buffer_append(&op->found, bytes, entry.size);
    buffer_append(&op->found, "", 1);
    op->entries = entries;
    op->entries[op->entry_count++] = entry;
}

static void word_refusal(struct store_op *op) {
    struct status *status = &op->status;
    enum status_code code = status->code;
    const char *id = op->key.id;
    if (op->verb == STORE_WRITE_RECORD && code == STATUS_TOO_LARGE)
        FAIL(status, code, "the limit of %d stored records is reached", op->limit);
    else if (code == STATUS_TOO_LARGE)
        FAIL(status, code,
             "the limit of %d sessions is reached; delete some, or raise --max-sessions",
             op->store->config.max_sessions);
    else if (code == STATUS_QUEUE_FULL)
        FAIL(status, code, "this key has its limit of %d sessions; delete some", op->limit);
    else if (code == STATUS_EXPIRED)
        FAIL(status, code,
             "session \"%s\" was idle for its ttl_s and expired; PUT it to start afresh", id);
    else if (code == STATUS_NOT_FOUND)
        FAIL(status, code, "there is no session \"%s\"; PUT it first", id);
    else
        FAIL(status, code, "\"%s\" has been changed or taken by another process", id);
}

static bool has_posted(const struct store_op *op) {
    return op->status.code == STATUS_OK && op->verb != STORE_READ_JOURNAL && op->journal.latest > 0;
}

void store_finish(void *subject) {
    struct store_op *op = subject;
    const struct store_config *config = &op->store->config;
    if (op->status.code != STATUS_UNAVAILABLE && (op->state.failed || op->found.failed))
        FAIL_MEMORY(&op->status);
    if (op->status.code != STATUS_OK && !op->status.detail[0])
        word_refusal(op);
    if (config->posted && has_posted(op))
        config->posted(config->context);
    struct store *store = op->store; // `done` may free the op
    store->answering++;
    op->done(op->context);
    store->answering--;
}

void store_submit(struct store *store, struct store_op *op) {
    op->store = store;
    op->status.code = STATUS_OK;
    op->status.detail[0] = '\0';
    op->journal = (struct store_journal){0};
    op->now_ms = op->now_ms ? op->now_ms : clock_utc_ms();
    op->holder = op->holder ? op->holder : store->self;
    if (!store->closing) {
        store->submit(store, op);
        return;
    }
    FAIL(&op->status, STATUS_UNAVAILABLE, "the session store is closed");
    op->done(op->context);
}

void *store_allocate(const struct store *common, size_t size, struct status *status) {
    void *store = calloc(1, size);
    if (store)
        memcpy(store, common, sizeof *common);
    else
        FAIL_MEMORY(status);
    return store;
}

static bool find_folder(const char *place, char folder[PATH_MAX], struct status *status) {
    const char *state_home = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    int length;
    // What looks like a URL is not quoted, and does not become a folder: it may hold a password.
    if (place && (!*place || strstr(place, "://") || (strchr(place, ':') && strchr(place, '@'))))
        return FAIL(status, STATUS_INVALID,
                    "--state takes a folder, redis://HOST:PORT or \"memory\"");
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

struct store *store_open(uv_loop_t *loop, const struct store_config *config,
                         struct status *status) {
    struct store common = {.loop = loop, .config = *config};
    if (!store_draw_random(&common.self, sizeof common.self, status))
        return NULL;
    common.in_memory = config->place && strcmp(config->place, "memory") == 0;
    if (common.in_memory)
        return store_open_sqlite(&common, NULL, status);
    if (config->place && redis_is_url(config->place))
        return store_open_redis(&common, status);
    char folder[PATH_MAX];
    return find_folder(config->place, folder, status) ? store_open_sqlite(&common, folder, status)
                                                      : NULL;
}

void store_close(struct store *store) {
    if (!store)
        return;
    assert(store->answering == 0); // the answers after that one would find the store gone
    store->closing = true;
    store->close(store);
}

uv_loop_t *store_loop(const struct store *store) {
    return store->loop;
}

bool store_check(const struct store *store, struct status *status) {
    if (!store->link || store->link->code == STATUS_OK)
        return true;
    *status = *store->link;
    return false;
}

size_t store_memory_bytes(const struct store *store) {
    return store->in_memory ? store->reply_bytes : 0;
}

int store_session_count(const struct store *store) {
    return store->session_count;
}
