// All that outlives a process, and all that replicas share: sessions, as opaque bytes with their
// last replies; a journal of what has happened; leases; and the owners' small records. It is owned
// by the loop's thread and never blocks it.
//
// Operations are atomic, and take effect in the order in which they were submitted. `done` is
// called only once a write would survive the process.
#pragma once

#include "base/buffer.h"
#include "base/macros.h"
#include "base/workers.h"
#include "sessions/values/limits.h"

struct store_key {
    char owner[SERVICE_MAX_NAME + 1], id[SERVICE_MAX_NAME + 1];
};

struct store_key store_key_of(const char *owner, const char *id);

// Orders two of struct store_key, as tsearch asks.
int store_key_compare(const void *first, const void *second);

// For epochs, holders and generated ids. Safe on any thread.
bool store_draw_random(void *bytes, size_t size, struct status *status);

// The expiry of a session that lasts until it is deleted.
#define STORE_NEVER INT64_MAX

enum { STORE_ANY_VERSION = -1, STORE_JOURNAL_PAGE = 256 };

struct store_record {
    int64_t epoch;   // drawn when the session is created, so a namesake is never mistaken for it
    int64_t version; // rises with each commit
    int64_t expires_at_ms;
};

// The journal gives all that is posted one order. A serial is the time in microseconds, or else one
// above the last, so none comes again even if the store loses its data. Each lane has its own limit
// in bytes, and drops its oldest entries.
enum store_lane { LANE_EVENTS, LANE_FRAMES, LANE_NOTICES, LANE_COUNT };

struct store_journal {
    int64_t born, latest;        // the serials at which it began, and has been read up to
    int64_t dropped[LANE_COUNT]; // the last serial that each lane no longer has
};

// Events that are posted as one entry. They take `count` serials, of which the entry has the last.
struct store_events {
    struct buffer lines;
    int count;
};

enum store_lease_kind {
    LEASE_VIDEO,  // on a session: it refuses the writes of every other holder
    LEASE_FRAMES, // on a session, or with an empty id on all of an owner's: see STORE_COMMIT
    LEASE_CAMERA,
    LEASE_WEBHOOK,
};

// Any of them may fail with STATUS_UNAVAILABLE. Over a network, it may then still have taken
// effect.
//
// A write that succeeds also posts the operation's `events` and `notice`. One to a session fails
// with STATUS_FORBIDDEN while another holder has its LEASE_VIDEO.
enum store_verb {
    // Fills in `record` and `state`, or fails with STATUS_NOT_FOUND or STATUS_EXPIRED. An expired
    // session has them filled in too, until STORE_EXPIRE.
    STORE_LOAD,
    // Sets `key` to a session that is due for STORE_EXPIRE, and fills in its `record` and `state`;
    // or fails with STATUS_NOT_FOUND.
    STORE_LOAD_DUE,
    // Writes `record` and `state`. If the key has a session, expired or not, that must be `former`,
    // or it fails with STATUS_CONFLICT; if it has none, `events` are not posted. Fails with
    // STATUS_TOO_LARGE at max_sessions, and with STATUS_QUEUE_FULL at `limit` of this owner's.
    STORE_CREATE,
    // Writes `state`, the expiry and `reply`, if any, and raises the version. Fails with
    // STATUS_CONFLICT unless the epoch and the version are the stored ones: it never creates. Under
    // a LEASE_FRAMES the reply is posted too.
    STORE_COMMIT,
    // Puts off the expiry of that epoch, without raising the version.
    STORE_TOUCH,
    // Fails with STATUS_CONFLICT as STORE_COMMIT does.
    STORE_DELETE,
    // The same for a session that is due, whose name is then remembered for a week.
    STORE_EXPIRE,
    // Fills `found` with the reply of that epoch and `serial`, or fails with STATUS_NOT_FOUND.
    STORE_READ_REPLY,
    // Lists up to `limit` of the owner's sessions after key.id, by id, each with its expiry.
    STORE_LIST,
    // Lists the sessions of all owners that never expire.
    STORE_LIST_LASTING,
    // Forgets old names and leases, and counts the sessions.
    STORE_SWEEP,
    // Takes, renews or, for no time, gives up a lease, and makes `state` its note unless that is
    // empty. Fails with STATUS_CONFLICT while another holder has it. Either way it fills `found`
    // with the note, and `serial` with one that was taken when the lease was first asked for.
    STORE_LEASE,
    // Makes `state` the value of the record `key`, or deletes it if that is empty, and sets
    // record.version to the serial of `notice`. Fails with STATUS_CONFLICT unless record.version
    // was the stored one, 0 for none, or STORE_ANY_VERSION; and with STATUS_TOO_LARGE if a new
    // record would pass `limit` of this owner's.
    STORE_WRITE_RECORD,
    // Lists the owner's records whose names begin with key.id, each with its version and value.
    STORE_LIST_RECORDS,
    // Only posts.
    STORE_POST,
    // Lists up to STORE_JOURNAL_PAGE entries after `serial`, each with its own, and fills
    // `journal`.
    STORE_READ_JOURNAL,
    STORE_VERB_COUNT,
};

// One item of a list.
struct store_entry {
    struct store_key key;
    int64_t number;
    enum store_lane lane;
    size_t start, size; // of its bytes in `found`, where a NUL follows them
};

// The store's from store_submit until `done` is called. A `limit` of 0 is none.
struct store_op {
    void (*done)(void *context);
    void *context;
    enum store_verb verb;
    struct store_key key;
    int64_t now_ms; // UTC; what has expired or lapsed is judged by this
    int64_t holder; // of leases; 0 stands for this process
    struct store_record record, former;
    struct buffer state;
    const struct buffer *reply; // borrowed
    int64_t serial;             // of a reply: the last SERVICE_RETRY_FRAMES are kept
    int limit;
    struct store_events events;
    struct buffer notice;
    struct store_lease {
        enum store_lease_kind kind;
        int64_t held_ms, kept_ms; // from now; its note and serial last for kept_ms
    } lease;

    struct status status;
    struct buffer found;
    struct store_entry *entries;
    size_t entry_count;
    struct store_journal journal;
    struct store *store; // private, as is the task
    struct task task;
};

void store_op_fini(struct store_op *op);

struct store_config {
    const char *place; // as service_config.state
    int max_sessions;
    size_t max_memory_bytes, max_stored_bytes; // of replies, in memory or not; the oldest make room
    size_t max_lane_bytes;
    // Hints that come sooner than polling would tell: the journal has grown, or another process has
    // changed a session. Either may be NULL.
    void (*posted)(void *context);
    void (*changed)(const struct store_key *key, void *context);
    void *context;
};

struct store;

// It blocks until the store has answered.
struct store *store_open(uv_loop_t *loop, const struct store_config *config, struct status *status);

// Finishes or fails what was submitted. What those callbacks submit fails at once. Accepts NULL.
void store_close(struct store *store);

// Sets `now_ms` if it is 0.
void store_submit(struct store *store, struct store_op *op);

uv_loop_t *store_loop(const struct store *store);

// Fails with STATUS_UNAVAILABLE while the connection to a server is down.
bool store_check(const struct store *store, struct status *status);

// The bytes of replies that the store holds in memory.
size_t store_memory_bytes(const struct store *store);

// The sessions of all owners, as of the last creation, deletion or sweep.
int store_session_count(const struct store *store);
