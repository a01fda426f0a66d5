// The store on SQLite, in a folder or in memory. One thread runs all the operations that are
// waiting in one transaction, so under load they share a write; if that fails, they all do.
#include <stdlib.h>

#include "base/log.h"
#include "sessions/store/database.h"
#include "sessions/store/store_backend.h"

#define KEY "owner = :owner AND id = :id"
#define CURRENT KEY " AND epoch = :epoch AND version = :version"
#define SESSION "(SELECT number FROM sessions WHERE " KEY " AND epoch = :epoch)"
#define DUE "expires_at <= :now - :due_lag"

struct sqlite_store {
    struct store store;
    struct workers *thread;
    struct database *database; // the thread's, as is the next
    bool was_failing;
};

static void read_blob(const struct scope *scope, sqlite3_stmt *row, int column,
                      struct buffer *bytes) {
    size_t size;
    const void *blob = database_bytes(scope, row, column, &size);
    buffer_append(bytes, blob, size);
}

// From the first two columns.
static struct store_key read_key(const struct scope *scope, sqlite3_stmt *row) {
    return store_key_of(database_bytes(scope, row, 0, NULL), database_bytes(scope, row, 1, NULL));
}

// The query gives an owner, an id, a number, a lane and bytes.
static void read_entries(const struct scope *scope, struct store_op *op, const char *sql) {
    for (sqlite3_stmt *row = database_first(scope, sql); row; row = database_next(scope, row)) {
        struct store_entry entry = {read_key(scope, row), sqlite3_column_int64(row, 2),
                                    .lane = sqlite3_column_int(row, 3)};
        const void *bytes = database_bytes(scope, row, 4, &entry.size);
        store_add_entry(op, entry, bytes);
    }
}

// ---- The journal ----

// Returns the last.
static int64_t take_serials(struct scope scope, int count) {
    scope.number = count;
    database_change(&scope, "UPDATE totals SET latest = max(latest, :now * 1000) + :number");
    return database_integer(&scope, "SELECT latest FROM totals");
}

static void post(struct scope scope, struct store_op *op, enum store_lane lane,
                 const struct buffer *body, int count) {
    if (body->size == 0)
        return;
    scope.number = op->journal.latest = take_serials(scope, count);
    scope.lane = lane;
    scope.body = body;
    database_change(&scope, "INSERT INTO journal VALUES (:number, :lane,"
                            " length(:body) + :entry_bytes, :owner, :id, :body)");
    for (bool dropped = true; dropped;)
        dropped = (size_t)database_integer(&scope, "SELECT bytes FROM lanes WHERE lane = :lane") >
                      op->store->config.max_lane_bytes &&
                  database_change(&scope, "DELETE FROM journal WHERE serial < :number AND serial ="
                                          " (SELECT min(serial) FROM journal WHERE lane = :lane)");
}

static enum status_code post_all(struct scope scope, struct store_op *op) {
    post(scope, op, LANE_EVENTS, &op->events.lines, op->events.count);
    post(scope, op, LANE_NOTICES, &op->notice, 1);
    return STATUS_OK;
}

static enum status_code read_journal(struct scope scope, struct store_op *op) {
    struct store_journal *journal = &op->journal;
    read_entries(&scope, op,
                 "SELECT owner, id, serial, lane, body FROM journal WHERE serial > :serial"
                 " ORDER BY serial LIMIT :page");
    journal->born = database_integer(&scope, "SELECT born FROM totals");
    journal->latest = op->entry_count == STORE_JOURNAL_PAGE
                          ? op->entries[STORE_JOURNAL_PAGE - 1].number
                          : database_integer(&scope, "SELECT latest FROM totals");
    for (scope.lane = 0; scope.lane < LANE_COUNT; scope.lane++)
        journal->dropped[scope.lane] =
            database_integer(&scope, "SELECT dropped FROM lanes WHERE lane = :lane");
    return STATUS_OK;
}

// ---- Sessions ----

static struct store_record read_record(sqlite3_stmt *row) {
    return (struct store_record){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                                 sqlite3_column_int64(row, 2)};
}

static sqlite3_stmt *find_session(const struct scope *scope) {
    return database_first(scope,
                          "SELECT epoch, version, expires_at, state FROM sessions WHERE " KEY);
}

// Those that have expired are soon ended, so there are few to count.
static int count_sessions(const struct scope *scope) {
    return (int)database_integer(scope, "SELECT (SELECT total(sessions) FROM owners) - count(*)"
                                        " FROM sessions WHERE expires_at <= :now");
}

static int count_owned(const struct scope *scope) {
    return (int)database_integer(
        scope, "SELECT (SELECT total(sessions) FROM owners WHERE owner = :owner) - count(*)"
               " FROM sessions INDEXED BY sessions_by_expiry"
               " WHERE expires_at <= :now AND owner = :owner");
}

static bool is_taken(const struct scope *scope) {
    return database_first(scope, "SELECT 1 FROM leases WHERE kind = :video AND " KEY
                                 " AND holder != :holder AND held_until > :now");
}

static enum status_code load(struct scope scope, struct store_op *op) {
    sqlite3_stmt *row = find_session(&scope);
    if (row) {
        op->record = read_record(row);
        read_blob(&scope, row, 3, &op->state);
        return op->record.expires_at_ms > op->now_ms ? STATUS_OK : STATUS_EXPIRED;
    }
    row = database_first(&scope, "SELECT 1 FROM expired WHERE " KEY
                                 " AND expires_at > :now - :expired_kept");
    return row ? STATUS_EXPIRED : STATUS_NOT_FOUND;
}

static enum status_code load_due(struct scope scope, struct store_op *op) {
    sqlite3_stmt *row =
        database_first(&scope, "SELECT owner, id FROM sessions WHERE " DUE " LIMIT 1");
    if (!row)
        return STATUS_NOT_FOUND;
    op->key = read_key(&scope, row);
    load(scope, op);
    return STATUS_OK;
}

static enum status_code create(struct scope scope, struct store_op *op) {
    sqlite3_stmt *row = find_session(&scope);
    struct store_record old = row ? read_record(row) : (struct store_record){0};
    if (row && (old.epoch != op->former.epoch || old.version != op->former.version))
        return STATUS_CONFLICT;
    if (is_taken(&scope))
        return STATUS_FORBIDDEN;
    bool is_one_more = old.expires_at_ms <= op->now_ms;
    if (is_one_more && count_sessions(&scope) >= op->store->config.max_sessions)
        return STATUS_TOO_LARGE;
    if (is_one_more && op->limit > 0 && count_owned(&scope) >= op->limit)
        return STATUS_QUEUE_FULL;
    if (database_change(&scope, "DELETE FROM sessions WHERE " KEY))
        post(scope, op, LANE_EVENTS, &op->events.lines, op->events.count);
    database_change(&scope, "DELETE FROM expired WHERE " KEY);
    database_change(&scope, "INSERT INTO sessions"
                            " VALUES (NULL, :owner, :id, :epoch, :version, :expires_at, :state)");
    post(scope, op, LANE_NOTICES, &op->notice, 1);
    return STATUS_OK;
}

static size_t count_reply_bytes(const struct scope *scope) {
    return (size_t)database_integer(scope, "SELECT reply_bytes FROM totals");
}

static void keep_reply(struct scope scope, const struct store_op *op) {
    const struct store_config *config = &op->store->config;
    size_t most = op->store->in_memory ? config->max_memory_bytes : config->max_stored_bytes;
    scope.body = op->reply;
    database_change(&scope, "DELETE FROM replies WHERE session = " SESSION
                            " AND serial <= :serial - :replies_kept");
    database_change(&scope,
                    "INSERT INTO replies VALUES (" SESSION ", :serial, length(:body), :body)");
    for (bool dropped = true; dropped;)
        dropped = count_reply_bytes(&scope) > most &&
                  database_change(
                      &scope, "DELETE FROM replies WHERE rowid = (SELECT min(rowid) FROM replies)");
}

static enum status_code commit(struct scope scope, struct store_op *op) {
    if (is_taken(&scope))
        return STATUS_FORBIDDEN;
    if (!database_change(&scope, "UPDATE sessions SET version = version + 1,"
                                 " expires_at = :expires_at, state = :state WHERE " CURRENT))
        return STATUS_CONFLICT;
    op->record.version++;
    post_all(scope, op);
    if (!op->reply)
        return STATUS_OK;
    keep_reply(scope, op);
    if (database_first(&scope, "SELECT 1 FROM leases WHERE kind = :frames AND owner = :owner"
                               " AND id IN (:id, '') AND held_until > :now"))
        post(scope, op, LANE_FRAMES, op->reply, 1);
    return STATUS_OK;
}

static enum status_code touch(struct scope scope, struct store_op *op) {
    (void)op;
    database_change(&scope, "UPDATE sessions SET expires_at = max(expires_at, :expires_at)"
                            " WHERE " KEY " AND epoch = :epoch");
    return STATUS_OK;
}

static enum status_code erase(struct scope scope, struct store_op *op) {
    if (op->verb == STORE_DELETE && is_taken(&scope))
        return STATUS_FORBIDDEN;
    return database_change(&scope, "DELETE FROM sessions WHERE " CURRENT) ? post_all(scope, op)
                                                                          : STATUS_CONFLICT;
}

static enum status_code expire(struct scope scope, struct store_op *op) {
    return database_change(&scope, "INSERT OR REPLACE INTO expired SELECT owner, id, expires_at"
                                   " FROM sessions WHERE " CURRENT " AND " DUE)
               ? erase(scope, op)
               : STATUS_CONFLICT;
}

static enum status_code read_reply(struct scope scope, struct store_op *op) {
    sqlite3_stmt *row = database_first(&scope, "SELECT body FROM replies WHERE session = " SESSION
                                               " AND serial = :serial");
    if (row)
        read_blob(&scope, row, 0, &op->found);
    return row ? STATUS_OK : STATUS_NOT_FOUND;
}

static enum status_code list(struct scope scope, struct store_op *op) {
    read_entries(&scope, op,
                 "SELECT owner, id, expires_at, 0, NULL FROM sessions WHERE owner = :owner"
                 " AND id > :id AND expires_at > :now ORDER BY id LIMIT :limit");
    return STATUS_OK;
}

static enum status_code list_lasting(struct scope scope, struct store_op *op) {
    read_entries(&scope, op,
                 "SELECT owner, id, expires_at, 0, NULL FROM sessions WHERE expires_at = :never");
    return STATUS_OK;
}

static enum status_code sweep(struct scope scope, struct store_op *op) {
    (void)op;
    database_change(&scope, "DELETE FROM expired WHERE expires_at <= :now - :expired_kept");
    database_change(&scope, "DELETE FROM expired"
                            " WHERE rowid <= (SELECT max(rowid) FROM expired) - :max_expired");
    database_change(&scope, "DELETE FROM leases WHERE kept_until <= :now");
    database_change(&scope, "PRAGMA incremental_vacuum(4096)");
    return STATUS_OK;
}

// ---- Leases and records ----

static enum status_code lease(struct scope scope, struct store_op *op) {
    sqlite3_stmt *row =
        database_first(&scope, "SELECT holder != :holder AND held_until > :now, serial, note"
                               " FROM leases WHERE kind = :kind AND " KEY " AND kept_until > :now");
    bool is_others = row && sqlite3_column_int(row, 0);
    if (!is_others && op->state.size > 0)
        buffer_append(&op->found, op->state.data, op->state.size);
    else if (row)
        read_blob(&scope, row, 2, &op->found);
    op->serial = row ? sqlite3_column_int64(row, 1) : take_serials(scope, 1);
    if (is_others || op->found.failed) // which store_finish reports
        return STATUS_CONFLICT;
    scope.body = &op->found;
    database_change(&scope, "INSERT OR REPLACE INTO leases VALUES (:kind, :owner, :id, :holder,"
                            " :now + :held, :now + :kept, :serial, :body)");
    return STATUS_OK;
}

static enum status_code write_record(struct scope scope, struct store_op *op) {
    int64_t version = database_integer(&scope, "SELECT version FROM records WHERE " KEY);
    if (op->record.version != STORE_ANY_VERSION && op->record.version != version)
        return STATUS_CONFLICT;
    if (version == 0 && op->state.size > 0 && op->limit > 0 &&
        database_integer(&scope, "SELECT count(*) FROM records WHERE owner = :owner") >= op->limit)
        return STATUS_TOO_LARGE;
    post_all(scope, op);
    op->record.version = op->journal.latest;
    database_change(&scope, op->state.size > 0 ? "INSERT OR REPLACE INTO records"
                                                 " VALUES (:owner, :id, :version, :state)"
                                               : "DELETE FROM records WHERE " KEY);
    return STATUS_OK;
}

static enum status_code list_records(struct scope scope, struct store_op *op) {
    read_entries(&scope, op,
                 "SELECT owner, id, version, 0, value FROM records WHERE owner = :owner"
                 " AND substr(id, 1, length(:id)) = :id");
    return STATUS_OK;
}

// ---- The thread ----

// A sync holds up every session for milliseconds. Records are rare, and cannot be made again.
static const struct {
    enum status_code (*run)(struct scope scope, struct store_op *op);
    enum database_use use;
    bool recounts;
} verbs[STORE_VERB_COUNT] = {
    [STORE_LOAD] = {load, DATABASE_READ, false},
    [STORE_LOAD_DUE] = {load_due, DATABASE_READ, false},
    [STORE_CREATE] = {create, DATABASE_WRITE, true},
    [STORE_COMMIT] = {commit, DATABASE_WRITE, false},
    [STORE_TOUCH] = {touch, DATABASE_WRITE, false},
    [STORE_DELETE] = {erase, DATABASE_WRITE, true},
    [STORE_EXPIRE] = {expire, DATABASE_WRITE, false},
    [STORE_READ_REPLY] = {read_reply, DATABASE_READ, false},
    [STORE_LIST] = {list, DATABASE_READ, false},
    [STORE_LIST_LASTING] = {list_lasting, DATABASE_READ, false},
    [STORE_SWEEP] = {sweep, DATABASE_WRITE, true},
    [STORE_LEASE] = {lease, DATABASE_WRITE, false},
    [STORE_WRITE_RECORD] = {write_record, DATABASE_SYNC, false},
    [STORE_LIST_RECORDS] = {list_records, DATABASE_READ, false},
    [STORE_POST] = {post_all, DATABASE_WRITE, false},
    [STORE_READ_JOURNAL] = {read_journal, DATABASE_READ, false},
};

static void run_group(void *context, void *const *subjects, int count) {
    struct sqlite_store *self = context;
    struct store_op *const *ops = (struct store_op *const *)subjects;
    enum database_use use = DATABASE_READ;
    bool recounts = false, commits = false;
    for (int i = 0; i < count; i++) {
        use = MAX(use, verbs[ops[i]->verb].use);
        recounts |= verbs[ops[i]->verb].recounts;
        commits |= ops[i]->verb == STORE_COMMIT;
    }

    struct scope scope = {.database = self->database};
    database_begin(self->database, use);
    for (int i = 0; i < count; i++) {
        scope.op = ops[i];
        ops[i]->status.code = verbs[ops[i]->verb].run(scope, ops[i]);
    }
    size_t reply_bytes = count_reply_bytes(&scope);
    int session_count = recounts ? count_sessions(&scope) : self->store.session_count;

    struct status failure;
    if (database_commit(self->database, &failure)) {
        self->store.reply_bytes = reply_bytes;
        self->store.session_count = session_count;
        self->was_failing &= !commits;
        return;
    }
    for (int i = 0; i < count; i++)
        ops[i]->status = failure;
    if (!self->was_failing)
        log_error("%s", failure.detail);
    self->was_failing = true;
}

static void submit(struct store *store, struct store_op *op) {
    op->task = (struct task){.done = store_finish, .subject = op};
    workers_submit(((struct sqlite_store *)store)->thread, &op->task);
}

static void close_store(struct store *store) {
    struct sqlite_store *self = (struct sqlite_store *)store;
    workers_destroy(self->thread);
    database_close(self->database);
    free(self);
}

struct store *store_open_sqlite(const struct store *common, const char *folder,
                                struct status *status) {
    struct sqlite_store *self = store_allocate(common, sizeof *self, status);
    if (!self)
        return NULL;
    self->store.submit = submit;
    self->store.close = close_store;
    struct workers_config thread = {"visd-store", 1, WORKERS_MAX_BATCH, run_group, self};
    self->database = database_open(folder, status);
    self->thread = self->database ? workers_create(common->loop, &thread, status) : NULL;
    if (self->thread)
        return &self->store;
    close_store(&self->store);
    return NULL;
}
