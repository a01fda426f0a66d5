// SQLite's log is written at each commit, but synced only at checkpoints and for DATABASE_SYNC. So
// a killed process loses nothing, and a power cut loses the commits since, but leaves the file
// sound.
#include "sessions/store/database.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "sessions/store/store_backend.h"

enum { OLDEST_VERSION = 2, SCHEMA_VERSION = 3, BUSY_TIMEOUT_MS = 3000, MAX_STATEMENTS = 64 };

static const char oldest_schema[] =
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
    "CREATE TABLE totals AS SELECT 0 AS reply_bytes, 0 AS latest,"
    "  CAST(strftime('%s') AS INTEGER) * 1000000"
    "  + CAST(substr(strftime('%f'), 4) AS INTEGER) * 1000 AS born;"
    "UPDATE totals SET latest = born;"
    "CREATE TRIGGER reply_added AFTER INSERT ON replies BEGIN"
    "  UPDATE totals SET reply_bytes = reply_bytes + new.size; END;"
    "CREATE TRIGGER reply_dropped AFTER DELETE ON replies BEGIN"
    "  UPDATE totals SET reply_bytes = reply_bytes - old.size; END;"
    "CREATE TABLE journal (serial INTEGER PRIMARY KEY, lane INTEGER NOT NULL,"
    "  size INTEGER NOT NULL, owner TEXT NOT NULL, id TEXT NOT NULL, body BLOB NOT NULL);"
    "CREATE INDEX journal_by_lane ON journal (lane);"
    "CREATE TABLE lanes (lane INTEGER PRIMARY KEY, bytes INTEGER NOT NULL,"
    "  dropped INTEGER NOT NULL);"
    "INSERT INTO lanes VALUES (0, 0, 0), (1, 0, 0), (2, 0, 0);"
    "CREATE TRIGGER entry_added AFTER INSERT ON journal BEGIN"
    "  UPDATE lanes SET bytes = bytes + new.size WHERE lane = new.lane; END;"
    "CREATE TRIGGER entry_dropped AFTER DELETE ON journal BEGIN"
    "  UPDATE lanes SET bytes = bytes - old.size, dropped = old.serial WHERE lane = old.lane; END;"
    "CREATE TABLE leases (kind INTEGER NOT NULL, owner TEXT NOT NULL, id TEXT NOT NULL,"
    "  holder INTEGER NOT NULL, held_until INTEGER NOT NULL, kept_until INTEGER NOT NULL,"
    "  serial INTEGER NOT NULL, note BLOB NOT NULL, PRIMARY KEY (kind, owner, id)) WITHOUT ROWID;"
    "CREATE TABLE records (owner TEXT NOT NULL, id TEXT NOT NULL, version INTEGER NOT NULL,"
    "  value BLOB NOT NULL, UNIQUE (owner, id));"
    "PRAGMA user_version = 2;"
    "COMMIT";

// Each leads to the next version, in a new database as in an old one.
static const char *const upgrades[SCHEMA_VERSION - OLDEST_VERSION] = {
    "BEGIN IMMEDIATE;"
    "CREATE TABLE owners (owner TEXT PRIMARY KEY, sessions INTEGER NOT NULL) WITHOUT ROWID;"
    "INSERT INTO owners SELECT owner, count(*) FROM sessions GROUP BY owner;"
    "CREATE TRIGGER session_added AFTER INSERT ON sessions BEGIN"
    "  INSERT INTO owners VALUES (new.owner, 1)"
    "  ON CONFLICT (owner) DO UPDATE SET sessions = sessions + 1; END;"
    "CREATE TRIGGER session_dropped AFTER DELETE ON sessions BEGIN"
    "  UPDATE owners SET sessions = sessions - 1 WHERE owner = old.owner; END;"
    "PRAGMA user_version = 3;"
    "COMMIT",
};

// auto_vacuum hands freed pages back, so memory and disk shrink when sessions end. A longer
// log than usual holds more versions of the same pages, of which a checkpoint writes only the last.
static const char settings[] = "PRAGMA auto_vacuum = INCREMENTAL;"
                               "PRAGMA journal_mode = WAL;"
                               "PRAGMA synchronous = NORMAL;"
                               "PRAGMA wal_autocheckpoint = 6000;"
                               "PRAGMA journal_size_limit = 33554432;"
                               "PRAGMA cache_size = -8192;"
                               "PRAGMA temp_store = MEMORY;"
                               "PRAGMA foreign_keys = ON";

struct database {
    sqlite3 *connection;
    struct {
        const char *sql;
        sqlite3_stmt *prepared;
    } statements[MAX_STATEMENTS];
    int statement_count;
    int error; // of the transaction
    bool syncs;
};

static int bind_parameter(sqlite3_stmt *statement, int index, const struct scope *scope) {
    const char *name = sqlite3_bind_parameter_name(statement, index) + 1;
    const struct store_op *op = scope->op;
    if (strcmp(name, "owner") == 0)
        return sqlite3_bind_text(statement, index, op->key.owner, -1, SQLITE_STATIC);
    if (strcmp(name, "id") == 0)
        return sqlite3_bind_text(statement, index, op->key.id, -1, SQLITE_STATIC);
    if (strcmp(name, "state") == 0 || strcmp(name, "body") == 0) {
        const struct buffer *blob = name[0] == 's' ? &op->state : scope->body;
        return sqlite3_bind_blob64(statement, index, blob->data ? (const void *)blob->data : "",
                                   blob->size, SQLITE_STATIC);
    }
    const struct {
        const char *name;
        int64_t value;
    } integers[] = {
        {"number", scope->number},
        {"lane", scope->lane},
        {"now", op->now_ms},
        {"epoch", op->record.epoch},
        {"version", op->record.version},
        {"expires_at", op->record.expires_at_ms},
        {"serial", op->serial},
        {"holder", op->holder},
        {"limit", op->limit > 0 ? op->limit : -1},
        {"kind", op->lease.kind},
        {"held", op->lease.held_ms},
        {"kept", op->lease.kept_ms},
        {"replies_kept", SERVICE_RETRY_FRAMES},
        {"video", LEASE_VIDEO},
        {"frames", LEASE_FRAMES},
        {"never", STORE_NEVER},
        {"page", STORE_JOURNAL_PAGE},
        {"entry_bytes", STORE_ENTRY_BYTES},
        {"due_lag", STORE_DUE_LAG_MS},
        {"expired_kept", STORE_EXPIRED_KEPT_MS},
        {"max_expired", STORE_MAX_EXPIRED},
    };
    for (size_t i = 0; i < COUNT_OF(integers); i++)
        if (strcmp(name, integers[i].name) == 0)
            return sqlite3_bind_int64(statement, index, integers[i].value);
    return SQLITE_RANGE;
}

static sqlite3_stmt *prepare(struct database *database, const char *sql) {
    for (int i = 0; i < database->statement_count; i++)
        if (database->statements[i].sql == sql)
            return database->statements[i].prepared;
    assert(database->statement_count < MAX_STATEMENTS);
    sqlite3_stmt *prepared = NULL;
    database->error = sqlite3_prepare_v3(database->connection, sql, -1, SQLITE_PREPARE_PERSISTENT,
                                         &prepared, NULL);
    if (prepared) {
        database->statements[database->statement_count].sql = sql;
        database->statements[database->statement_count++].prepared = prepared;
    }
    return prepared;
}

sqlite3_stmt *database_next(const struct scope *scope, sqlite3_stmt *row) {
    int code = sqlite3_step(row);
    if (code != SQLITE_ROW && code != SQLITE_DONE)
        scope->database->error = code;
    return code == SQLITE_ROW ? row : NULL;
}

sqlite3_stmt *database_first(const struct scope *scope, const char *sql) {
    struct database *database = scope->database;
    sqlite3_stmt *statement = database->error ? NULL : prepare(database, sql);
    if (!statement)
        return NULL;
    sqlite3_reset(statement);
    for (int i = 1; i <= sqlite3_bind_parameter_count(statement) && !database->error; i++)
        database->error = bind_parameter(statement, i, scope);
    return database->error ? NULL : database_next(scope, statement);
}

// SQLite gives NULL both for no bytes and for no memory.
const void *database_bytes(const struct scope *scope, sqlite3_stmt *row, int column, size_t *size) {
    const void *bytes = size ? sqlite3_column_blob(row, column) : sqlite3_column_text(row, column);
    if (!bytes && sqlite3_errcode(scope->database->connection) == SQLITE_NOMEM)
        scope->database->error = SQLITE_NOMEM;
    if (size)
        *size = bytes ? (size_t)sqlite3_column_bytes(row, column) : 0;
    return bytes ? bytes : "";
}

int64_t database_integer(const struct scope *scope, const char *sql) {
    sqlite3_stmt *row = database_first(scope, sql);
    return row ? sqlite3_column_int64(row, 0) : 0;
}

static void end_queries(struct database *database) {
    for (int i = 0; i < database->statement_count; i++)
        if (sqlite3_stmt_busy(database->statements[i].prepared))
            sqlite3_reset(database->statements[i].prepared);
}

bool database_change(const struct scope *scope, const char *sql) {
    end_queries(scope->database);
    for (sqlite3_stmt *row = database_first(scope, sql); row;)
        row = database_next(scope, row);
    return !scope->database->error && sqlite3_changes(scope->database->connection) > 0;
}

static void run_plain(struct database *database, const char *sql) {
    end_queries(database);
    sqlite3_stmt *statement = database->error ? NULL : prepare(database, sql);
    if (!statement)
        return;
    sqlite3_reset(statement);
    database_next(&(struct scope){.database = database}, statement);
}

// After some errors SQLite has rolled back by itself. And this can fail too, so the next
// transaction begins with it.
static int roll_back(sqlite3 *connection) {
    return sqlite3_get_autocommit(connection)
               ? SQLITE_OK
               : sqlite3_exec(connection, "ROLLBACK", NULL, NULL, NULL);
}

void database_begin(struct database *database, enum database_use use) {
    bool syncs = use == DATABASE_SYNC;
    database->error = roll_back(database->connection);
    if (!database->error && use != DATABASE_READ && (syncs || database->syncs)) {
        database->error = sqlite3_exec(
            database->connection,
            syncs ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL", NULL, NULL, NULL);
        database->syncs = syncs || database->error;
    }
    run_plain(database, use == DATABASE_READ ? "BEGIN" : "BEGIN IMMEDIATE");
}

bool database_commit(struct database *database, struct status *status) {
    run_plain(database, "COMMIT");
    if (!database->error)
        return true;
    roll_back(database->connection);
    return FAIL(status, STATUS_UNAVAILABLE, "the session store failed: %s",
                sqlite3_errstr(database->error));
}

static int note_version(void *version, int columns, char **values, char **names) {
    (void)columns;
    (void)names;
    *(long *)version = strtol(values[0], NULL, 10);
    return 0;
}

static bool upgrade(sqlite3 *connection, long version) {
    bool ok = version > 0 || sqlite3_exec(connection, oldest_schema, NULL, NULL, NULL) == SQLITE_OK;
    for (long from = MAX(version, OLDEST_VERSION); ok && from < SCHEMA_VERSION; from++)
        ok = sqlite3_exec(connection, upgrades[from - OLDEST_VERSION], NULL, NULL, NULL) ==
             SQLITE_OK;
    return ok;
}

// A database that is only locked, or on a full disk, must not be thrown away.
static bool fail_opening(sqlite3 *connection, const char *path, struct status *status) {
    int error = sqlite3_errcode(connection);
    return FAIL(status, STATUS_IO, "%s: %s; %s, or choose another --state", path,
                sqlite3_errmsg(connection),
                error == SQLITE_NOTADB || error == SQLITE_CORRUPT ? "move it away" : "mend that");
}

static bool connect_to(struct database *database, const char *path, struct status *status) {
    long version = 0;
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    bool ok = sqlite3_open_v2(path, &database->connection, flags, NULL) == SQLITE_OK;
    sqlite3 *connection = database->connection;
    ok = ok && sqlite3_busy_timeout(connection, BUSY_TIMEOUT_MS) == SQLITE_OK &&
         sqlite3_exec(connection, "PRAGMA user_version", note_version, &version, NULL) == SQLITE_OK;
    if (ok && version != 0 && (version < OLDEST_VERSION || version > SCHEMA_VERSION))
        return FAIL(status, STATUS_CONFLICT,
                    "%s has format %ld, and this visd reads %d; %s, or choose another --state",
                    path, version, SCHEMA_VERSION,
                    version > SCHEMA_VERSION ? "upgrade visd" : "move it away");
    ok = ok && sqlite3_exec(connection, settings, NULL, NULL, NULL) == SQLITE_OK &&
         upgrade(connection, version);
    if (ok && sqlite3_db_readonly(connection, "main") == 1)
        return FAIL(status, STATUS_IO, "%s is read-only; choose another --state", path);
    return ok || fail_opening(connection, path, status);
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

struct database *database_open(const char *folder, struct status *status) {
    struct database *database = calloc(1, sizeof *database);
    if (!database) {
        FAIL_MEMORY(status);
        return NULL;
    }
    if (folder ? connect_to_folder(database, folder, status)
               : connect_to(database, ":memory:", status))
        return database;
    database_close(database);
    return NULL;
}

void database_close(struct database *database) {
    if (!database)
        return;
    for (int i = 0; i < database->statement_count; i++)
        sqlite3_finalize(database->statements[i].prepared);
    sqlite3_close(database->connection);
    free(database);
}
