// Statements name their parameters after the fields of a store_op, so one function binds them all.
// The first error from SQLite sticks: later statements of the group do nothing, and the whole group
// is rolled back and fails.
//
// The log is written at each commit but synced only at checkpoints. So a killed process loses
// nothing, and a power cut loses the latest commits but leaves the file sound.
#include "sessions/database.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"

enum {
    SCHEMA_VERSION = 1,
    BUSY_TIMEOUT_MS = 3000,
    MAX_EXPIRED = 100000, // names that are remembered as having expired
    SWEEP_LAG_MS = 2000,  // time for another process's STORE_TOUCH to land
    EXPIRED_KEPT_MS = 7 * 24 * 3600 * 1000,
};

static const char schema[] =
    "BEGIN;"
    "CREATE TABLE sessions (number INTEGER PRIMARY KEY, owner TEXT NOT NULL, id TEXT NOT NULL,"
    "  epoch INTEGER NOT NULL, version INTEGER NOT NULL, expires_at INTEGER NOT NULL,"
    "  state BLOB NOT NULL, UNIQUE (owner, id));"
    "CREATE INDEX sessions_by_expiry ON sessions (expires_at);"
    "CREATE TABLE expired (owner TEXT NOT NULL, id TEXT NOT NULL, expires_at INTEGER NOT NULL,"
    "  UNIQUE (owner, id));"
    "CREATE INDEX expired_by_expiry ON expired (expires_at);"
    "CREATE TABLE replies (session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,"
    "  serial INTEGER NOT NULL, size INTEGER NOT NULL, body BLOB NOT NULL,"
    "  UNIQUE (session, serial));"
    "CREATE TABLE totals (reply_bytes INTEGER NOT NULL);"
    "INSERT INTO totals VALUES (0);"
    "CREATE TRIGGER reply_added AFTER INSERT ON replies BEGIN"
    "  UPDATE totals SET reply_bytes = reply_bytes + new.size; END;"
    "CREATE TRIGGER reply_dropped AFTER DELETE ON replies BEGIN"
    "  UPDATE totals SET reply_bytes = reply_bytes - old.size; END;"
    "PRAGMA user_version = 1;"
    "COMMIT";

// auto_vacuum hands freed pages back, so memory and disk shrink when sessions end.
static const char settings[] = "PRAGMA auto_vacuum = INCREMENTAL;"
                               "PRAGMA journal_mode = WAL;"
                               "PRAGMA synchronous = NORMAL;"
                               "PRAGMA journal_size_limit = 16777216;"
                               "PRAGMA temp_store = MEMORY;"
                               "PRAGMA foreign_keys = ON";

enum query {
    BEGIN_READ,
    BEGIN_WRITE,
    COMMIT,
    LOAD,
    LOAD_EXPIRED,
    NEXT_LASTING,
    COUNT,
    COUNT_OWNED,
    INSERT,
    UPDATE,
    TOUCH,
    DELETE,
    DELETE_EXPIRED,
    LIST,
    ADD_REPLY,
    READ_REPLY,
    DROP_OLD_REPLIES,
    DROP_OLDEST_REPLY,
    REPLY_BYTES,
    SWEEP_LIST,
    SWEEP_REMEMBER,
    SWEEP_DELETE,
    SWEEP_FORGET_OLD,
    SWEEP_FORGET_SURPLUS,
    SWEEP_SHRINK,
    QUERY_COUNT,
};

#define KEY "owner = :owner AND id = :id"
#define SESSION "(SELECT number FROM sessions WHERE " KEY " AND epoch = :epoch)"

static const char *const queries[QUERY_COUNT] = {
    [BEGIN_READ] = "BEGIN",
    [BEGIN_WRITE] = "BEGIN IMMEDIATE",
    [COMMIT] = "COMMIT",
    [LOAD] = "SELECT expires_at, epoch, version, state FROM sessions WHERE " KEY,
    [LOAD_EXPIRED] = "SELECT expires_at FROM expired WHERE " KEY,
    [NEXT_LASTING] = "SELECT owner, id FROM sessions WHERE expires_at = :never"
                     " AND (owner, id) > (:owner, :id) ORDER BY owner, id LIMIT 1",
    [COUNT] = "SELECT count(*) FROM sessions WHERE expires_at > :now",
    [COUNT_OWNED] = "SELECT count(*) FROM sessions WHERE owner = :owner AND expires_at > :now",
    [INSERT] =
        "INSERT INTO sessions VALUES (NULL, :owner, :id, :epoch, :version, :expires_at, :state)",
    [UPDATE] = "UPDATE sessions SET version = version + 1, expires_at = :expires_at, state = :state"
               " WHERE " KEY " AND epoch = :epoch AND version = :version",
    [TOUCH] = "UPDATE sessions SET expires_at = max(expires_at, :expires_at)"
              " WHERE " KEY " AND epoch = :epoch",
    [DELETE] = "DELETE FROM sessions WHERE " KEY,
    [DELETE_EXPIRED] = "DELETE FROM expired WHERE " KEY,
    [LIST] = "SELECT id, expires_at FROM sessions WHERE owner = :owner AND id > :id"
             " AND expires_at > :now ORDER BY id LIMIT :limit",
    [ADD_REPLY] = "INSERT INTO replies VALUES (" SESSION ", :serial, length(:reply), :reply)",
    [READ_REPLY] = "SELECT body FROM replies WHERE session = " SESSION " AND serial = :serial",
    [DROP_OLD_REPLIES] =
        "DELETE FROM replies WHERE session = " SESSION " AND serial <= :serial - :replies_kept",
    [DROP_OLDEST_REPLY] = "DELETE FROM replies WHERE rowid = (SELECT min(rowid) FROM replies)",
    [REPLY_BYTES] = "SELECT reply_bytes FROM totals",
    [SWEEP_LIST] = "SELECT owner, id FROM sessions WHERE expires_at <= :now - :sweep_lag",
    [SWEEP_REMEMBER] = "INSERT OR REPLACE INTO expired SELECT owner, id, expires_at FROM sessions"
                       " WHERE expires_at <= :now - :sweep_lag",
    [SWEEP_DELETE] = "DELETE FROM sessions WHERE expires_at <= :now - :sweep_lag",
    [SWEEP_FORGET_OLD] = "DELETE FROM expired WHERE expires_at <= :now - :expired_kept",
    [SWEEP_FORGET_SURPLUS] =
        "DELETE FROM expired WHERE rowid <= (SELECT max(rowid) FROM expired) - :max_expired",
    [SWEEP_SHRINK] = "PRAGMA incremental_vacuum(4096)",
};

struct database {
    sqlite3 *connection;
    sqlite3_stmt *statements[QUERY_COUNT];
    int max_sessions, session_count;
    size_t max_reply_bytes, reply_bytes;
    struct status failure; // of the group being run
    bool was_failing;
};

static bool is_failing(const struct database *database) {
    return database->failure.code != STATUS_OK;
}

static int bind_parameter(sqlite3_stmt *statement, int index, const struct store_op *op) {
    const char *name = sqlite3_bind_parameter_name(statement, index);
    if (strcmp(name, ":owner") == 0)
        return sqlite3_bind_text(statement, index, op->key.owner, -1, SQLITE_STATIC);
    if (strcmp(name, ":id") == 0)
        return sqlite3_bind_text(statement, index, op->key.id, -1, SQLITE_STATIC);
    if (strcmp(name, ":state") == 0)
        return sqlite3_bind_blob64(statement, index, op->state.data, op->state.size, SQLITE_STATIC);
    if (strcmp(name, ":reply") == 0)
        return sqlite3_bind_blob64(statement, index, op->reply->data, op->reply->size,
                                   SQLITE_STATIC);
    const struct {
        const char *name;
        int64_t value;
    } integers[] = {
        {":epoch", op->record.epoch},
        {":version", op->record.version},
        {":expires_at", op->record.expires_at_ms},
        {":now", op->now_ms},
        {":never", STORE_NEVER},
        {":serial", op->serial},
        {":limit", op->limit},
        {":replies_kept", SERVICE_RETRY_FRAMES},
        {":sweep_lag", SWEEP_LAG_MS},
        {":expired_kept", EXPIRED_KEPT_MS},
        {":max_expired", MAX_EXPIRED},
    };
    for (size_t i = 0; i < COUNT_OF(integers); i++)
        if (strcmp(name, integers[i].name) == 0)
            return sqlite3_bind_int64(statement, index, integers[i].value);
    return SQLITE_RANGE;
}

static void note_failure(struct database *database, int code) {
    FAIL(&database->failure, STATUS_UNAVAILABLE, "the session store failed: %s",
         sqlite3_errstr(code));
}

// Returns the statement if it has another row.
static sqlite3_stmt *next_row(struct database *database, sqlite3_stmt *statement) {
    int code = sqlite3_step(statement);
    if (code != SQLITE_ROW && code != SQLITE_DONE)
        note_failure(database, code);
    return code == SQLITE_ROW ? statement : NULL;
}

// Runs a query as far as its first row, if it has one. That stays valid until end_rows.
static sqlite3_stmt *first_row(struct database *database, enum query query,
                               const struct store_op *op) {
    sqlite3_stmt *statement = database->statements[query];
    sqlite3_reset(statement);
    for (int i = 1; i <= sqlite3_bind_parameter_count(statement) && !is_failing(database); i++) {
        int code = bind_parameter(statement, i, op);
        if (code != SQLITE_OK)
            note_failure(database, code);
    }
    return is_failing(database) ? NULL : next_row(database, statement);
}

static void end_rows(struct database *database) {
    for (int i = 0; i < QUERY_COUNT; i++)
        if (sqlite3_stmt_busy(database->statements[i]))
            sqlite3_reset(database->statements[i]);
}

// Says whether any row changed.
static bool execute(struct database *database, enum query query, const struct store_op *op) {
    end_rows(database);
    for (sqlite3_stmt *row = first_row(database, query, op); row;)
        row = next_row(database, row);
    return !is_failing(database) && sqlite3_changes(database->connection) > 0;
}

static int64_t read_integer(struct database *database, enum query query,
                            const struct store_op *op) {
    sqlite3_stmt *row = first_row(database, query, op);
    return row ? sqlite3_column_int64(row, 0) : 0;
}

static bool read_blob(sqlite3_stmt *row, int column, struct buffer *bytes, struct status *status) {
    const void *blob = sqlite3_column_blob(row, column);
    buffer_append(bytes, blob, blob ? (size_t)sqlite3_column_bytes(row, column) : 0);
    return !bytes->failed || FAIL_MEMORY(status);
}

// The row of a session that has not expired; else NULL, with the reason in `status`.
static sqlite3_stmt *find(struct database *database, const struct store_op *op,
                          struct status *status) {
    sqlite3_stmt *row = first_row(database, LOAD, op);
    if (row && sqlite3_column_int64(row, 0) > op->now_ms)
        return row;
    row = row ? row : first_row(database, LOAD_EXPIRED, op);
    if (row && sqlite3_column_int64(row, 0) > op->now_ms - EXPIRED_KEPT_MS)
        FAIL(status, STATUS_EXPIRED,
             "session \"%s\" was idle for its ttl_s and expired; PUT it to start afresh",
             op->key.id);
    else
        FAIL(status, STATUS_NOT_FOUND, "there is no session \"%s\"; PUT it first", op->key.id);
    return NULL;
}

static void load(struct database *database, struct store_op *op) {
    sqlite3_stmt *row = find(database, op, &op->status);
    if (!row)
        return;
    op->record = (struct store_record){.expires_at_ms = sqlite3_column_int64(row, 0),
                                       .epoch = sqlite3_column_int64(row, 1),
                                       .version = sqlite3_column_int64(row, 2)};
    read_blob(row, 3, &op->state, &op->status);
}

static void load_next_lasting(struct database *database, struct store_op *op) {
    sqlite3_stmt *row = first_row(database, NEXT_LASTING, op);
    const unsigned char *owner = row ? sqlite3_column_text(row, 0) : NULL;
    const unsigned char *id = owner ? sqlite3_column_text(row, 1) : NULL;
    if (!id) {
        FAIL(&op->status, STATUS_NOT_FOUND, "there are no more sessions that never expire");
        return;
    }
    snprintf(op->key.owner, sizeof op->key.owner, "%s", owner);
    snprintf(op->key.id, sizeof op->key.id, "%s", id);
    load(database, op);
}

static void create(struct database *database, struct store_op *op) {
    struct status absence;
    if (find(database, op, &absence)) {
        FAIL(&op->status, STATUS_CONFLICT, "session \"%s\" exists", op->key.id);
    } else if (op->max_owned > 0 && read_integer(database, COUNT_OWNED, op) >= op->max_owned) {
        FAIL(&op->status, STATUS_QUEUE_FULL, "this key has its limit of %d sessions; delete some",
             op->max_owned);
    } else if (read_integer(database, COUNT, op) >= database->max_sessions) {
        FAIL(&op->status, STATUS_TOO_LARGE,
             "the limit of %d sessions is reached; delete some, or raise --max-sessions",
             database->max_sessions);
    } else {
        op->replaced = execute(database, DELETE, op);
        execute(database, DELETE_EXPIRED, op);
        execute(database, INSERT, op);
    }
}

static void commit(struct database *database, struct store_op *op) {
    if (!execute(database, UPDATE, op)) {
        FAIL(&op->status, STATUS_CONFLICT, "session \"%s\" has changed meanwhile", op->key.id);
        return;
    }
    op->record.version++;
    if (!op->reply)
        return;
    execute(database, DROP_OLD_REPLIES, op);
    execute(database, ADD_REPLY, op);
    for (bool dropped = true; dropped;)
        dropped = (size_t)read_integer(database, REPLY_BYTES, op) > database->max_reply_bytes &&
                  execute(database, DROP_OLDEST_REPLY, op);
}

static void touch(struct database *database, struct store_op *op) {
    execute(database, TOUCH, op);
}

static void erase(struct database *database, struct store_op *op) {
    if (find(database, op, &op->status))
        execute(database, DELETE, op);
}

static void read_reply(struct database *database, struct store_op *op) {
    sqlite3_stmt *row = first_row(database, READ_REPLY, op);
    if (row)
        read_blob(row, 0, &op->found, &op->status);
    else
        FAIL(&op->status, STATUS_NOT_FOUND, "the reply is no longer kept");
}

static void list(struct database *database, struct store_op *op) {
    for (sqlite3_stmt *row = first_row(database, LIST, op); row; row = next_row(database, row)) {
        struct store_entry entry = {.expires_at_ms = sqlite3_column_int64(row, 1)};
        const char *id = (const char *)sqlite3_column_text(row, 0);
        snprintf(entry.id, sizeof entry.id, "%s", id ? id : "");
        buffer_append(&op->found, &entry, sizeof entry);
        op->found.failed |= !id;
    }
    if (op->found.failed)
        FAIL_MEMORY(&op->status);
}

static void sweep(struct database *database, struct store_op *op) {
    for (sqlite3_stmt *row = first_row(database, SWEEP_LIST, op); row;
         row = next_row(database, row)) {
        struct store_key key = {0};
        const unsigned char *owner = sqlite3_column_text(row, 0), *id = sqlite3_column_text(row, 1);
        if (owner && id) {
            snprintf(key.owner, sizeof key.owner, "%s", owner);
            snprintf(key.id, sizeof key.id, "%s", id);
            buffer_append(&op->found, &key, sizeof key);
        }
    }
    for (enum query query = SWEEP_REMEMBER; query <= SWEEP_SHRINK; query++)
        execute(database, query, op);
}

static const struct {
    void (*run)(struct database *database, struct store_op *op);
    bool writes, recounts;
} verbs[] = {
    [STORE_LOAD_NEXT_LASTING] = {load_next_lasting, false, false},
    [STORE_LOAD] = {load, false, false},
    [STORE_CREATE] = {create, true, true},
    [STORE_COMMIT] = {commit, true, false},
    [STORE_TOUCH] = {touch, true, false},
    [STORE_DELETE] = {erase, true, true},
    [STORE_READ_REPLY] = {read_reply, false, false},
    [STORE_LIST] = {list, false, false},
    [STORE_SWEEP] = {sweep, true, true},
};

void database_run(struct database *database, struct store_op *const *ops, int count) {
    bool writes = false, recounts = false;
    for (int i = 0; i < count; i++) {
        writes |= verbs[ops[i]->verb].writes;
        recounts |= verbs[ops[i]->verb].recounts;
    }

    database->failure.code = STATUS_OK;
    execute(database, writes ? BEGIN_WRITE : BEGIN_READ, ops[0]);
    for (int i = 0; i < count; i++)
        verbs[ops[i]->verb].run(database, ops[i]);
    size_t reply_bytes = (size_t)read_integer(database, REPLY_BYTES, ops[0]);
    int session_count =
        recounts ? (int)read_integer(database, COUNT, ops[count - 1]) : database->session_count;
    execute(database, COMMIT, ops[0]);

    if (is_failing(database)) {
        sqlite3_exec(database->connection, "ROLLBACK", NULL, NULL, NULL);
        for (int i = 0; i < count; i++)
            ops[i]->status = database->failure;
        if (!database->was_failing)
            log_error("%s", database->failure.detail);
        database->was_failing = true;
    } else if (writes) {
        database->reply_bytes = reply_bytes;
        database->session_count = session_count;
        database->was_failing = false;
    }
}

int database_session_count(const struct database *database) {
    return database->session_count;
}

size_t database_reply_bytes(const struct database *database) {
    return database->reply_bytes;
}

static int note_version(void *version, int columns, char **values, char **names) {
    (void)columns;
    (void)names;
    *(long *)version = strtol(values[0], NULL, 10);
    return 0;
}

static bool connect_to(struct database *database, const char *path, struct status *status) {
    long version = 0;
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    bool ok = sqlite3_open_v2(path, &database->connection, flags, NULL) == SQLITE_OK;
    sqlite3 *connection = database->connection;
    ok = ok && sqlite3_busy_timeout(connection, BUSY_TIMEOUT_MS) == SQLITE_OK &&
         sqlite3_exec(connection, "PRAGMA user_version", note_version, &version, NULL) == SQLITE_OK;
    if (ok && version > SCHEMA_VERSION)
        return FAIL(status, STATUS_CONFLICT,
                    "%s has format %ld, and this visd reads up to %d; upgrade visd, or choose "
                    "another --state",
                    path, version, SCHEMA_VERSION);
    ok = ok && sqlite3_exec(connection, settings, NULL, NULL, NULL) == SQLITE_OK &&
         (version > 0 || sqlite3_exec(connection, schema, NULL, NULL, NULL) == SQLITE_OK);
    for (int i = 0; ok && i < QUERY_COUNT; i++)
        ok = sqlite3_prepare_v3(connection, queries[i], -1, SQLITE_PREPARE_PERSISTENT,
                                &database->statements[i], NULL) == SQLITE_OK;
    if (ok && sqlite3_db_readonly(connection, "main") == 1)
        return FAIL(status, STATUS_IO, "%s is read-only; choose another --state", path);
    return ok || FAIL(status, STATUS_IO, "%s: %s; move it away, or choose another --state", path,
                      sqlite3_errmsg(connection));
}

// SQLite gives its log the database's mode, so making that first keeps every file private. One that
// exists is not opened, because closing it would drop this process's locks on it.
static bool make_private_file(const char *path, struct status *status) {
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return errno == EEXIST || FAIL_FILE(status, path);
    close(file);
    return true;
}

// The folder is locked meanwhile, in case two processes start at once.
static bool connect_to_folder(struct database *database, const char *folder,
                              struct status *status) {
    char path[PATH_MAX + 32];
    // The "./" keeps a folder named "file:..." from being read as a URI.
    snprintf(path, sizeof path, "%s%s/sessions.db", folder[0] == '/' ? "" : "./", folder);
    if (!file_make_folders(folder, 0700, status))
        return FAIL_AT(status, "cannot make the state folder");
    int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok = (lock >= 0 && flock(lock, LOCK_EX) == 0) || FAIL_FILE(status, folder);
    ok = ok && make_private_file(path, status) && connect_to(database, path, status);
    if (lock >= 0)
        close(lock);
    return ok;
}

struct database *database_open(const char *folder, int max_sessions, size_t max_reply_bytes,
                               struct status *status) {
    struct database *database = calloc(1, sizeof *database);
    if (!database) {
        FAIL_MEMORY(status);
        return NULL;
    }
    database->max_sessions = max_sessions;
    database->max_reply_bytes = max_reply_bytes;
    if (folder ? connect_to_folder(database, folder, status)
               : connect_to(database, ":memory:", status))
        return database;
    database_close(database);
    return NULL;
}

void database_close(struct database *database) {
    if (!database)
        return;
    for (int i = 0; i < QUERY_COUNT; i++)
        sqlite3_finalize(database->statements[i]);
    sqlite3_close(database->connection);
    free(database);
}
