// Where sessions live between frames. A store keeps, for each session, its state as opaque bytes,
// when it expires, and its last replies. It is owned by the loop's thread and never blocks it.
//
// Operations take effect in the order in which they were submitted. Those that wait together are
// written together, and `done` is called only once the write would survive the process.
#pragma once

#include "base/buffer.h"
#include "sessions/service.h"
#include "sessions/workers.h"

struct store_key {
    char owner[SERVICE_MAX_NAME + 1], id[SERVICE_MAX_NAME + 1];
};

// Orders two of struct store_key, as tsearch asks.
int store_key_compare(const void *first, const void *second);
// The expiry of a session that lasts until it is deleted.
#define STORE_NEVER INT64_MAX

struct store_record {
    int64_t epoch;   // drawn when the session is created, so a namesake is never mistaken for it
    int64_t version; // rises with each commit
    int64_t expires_at_ms;
};

// Any of them may fail with STATUS_UNAVAILABLE, and then has changed nothing.
enum store_verb {
    // Fills in `record` and `state`, or fails with STATUS_NOT_FOUND or STATUS_EXPIRED.
    STORE_LOAD,
    // Sets `key` to the next one whose session never expires, and loads that.
    STORE_LOAD_NEXT_LASTING,
    // Writes `record` and `state`. Fails with STATUS_CONFLICT if the session exists and has not
    // expired, with STATUS_TOO_LARGE at max_sessions, and with STATUS_QUEUE_FULL if the owner has
    // `max_owned`. Sets `replaced` if it took the place of
    // one that had expired and was not yet swept.
    STORE_CREATE,
    // Writes `state`, the expiry and `reply`, if any, and raises the version. Fails with
    // STATUS_CONFLICT unless the epoch and the version are the stored ones: it never creates.
    STORE_COMMIT,
    // Puts off the expiry of that epoch, without raising the version.
    STORE_TOUCH,
    // Fails as STORE_LOAD does.
    STORE_DELETE,
    // Fills `found` with the reply of that epoch and `serial`, or fails with STATUS_NOT_FOUND.
    STORE_READ_REPLY,
    // Fills `found` with up to `limit` of struct store_entry: the owner's sessions after key.id.
    STORE_LIST,
    // Frees what has expired, and fills `found` with a struct store_key for each. The store does
    // this by itself every second.
    STORE_SWEEP,
};

struct store_entry {
    char id[SERVICE_MAX_NAME + 1];
    int64_t expires_at_ms;
};

// The store's from store_submit until `done` is called.
struct store_op {
    void (*done)(void *context);
    void *context;
    enum store_verb verb;
    struct store_key key;
    int64_t now_ms; // UTC; what has expired is judged by this
    struct store_record record;
    struct buffer state;
    const struct buffer *reply; // borrowed
    int64_t serial;             // of the reply; the last SERVICE_RETRY_FRAMES are kept
    int limit;
    int max_owned; // 0 for no limit

    struct status status;
    struct buffer found;
    bool replaced;
    struct task task; // private
};

void store_op_fini(struct store_op *op);

struct store_config {
    const char *place; // as service_config.state
    int max_sessions;
    size_t max_memory_bytes; // of replies, if they are kept in memory; the oldest make room
    void (*expired)(const struct store_key *key, void *context); // has been swept; may be NULL
    void *context;
};

struct store;

struct store *store_open(uv_loop_t *loop, const struct store_config *config, struct status *status);

// Finishes what was submitted. Accepts NULL.
void store_close(struct store *store);

void store_submit(struct store *store, struct store_op *op);

// The bytes of replies that the store holds in memory.
size_t store_memory_bytes(const struct store *store);

// The sessions of all owners, as of the last creation, deletion or sweep.
int store_session_count(const struct store *store);
