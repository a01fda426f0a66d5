// An SQLite database with the store's schema, and a short way to run statements on it. Everything
// here blocks; one thread at a time may use it.
//
// The first error sticks: later statements of the transaction do nothing, and it is rolled back.
#pragma once

#include <sqlite3.h>

#include "sessions/store/store.h"

struct database;

// Opens sessions.db in `folder`, making both if need be, or a database in memory for NULL. Several
// processes may share a folder.
struct database *database_open(const char *folder, struct status *status);

// Accepts NULL.
void database_close(struct database *database);

enum database_use {
    DATABASE_READ,
    DATABASE_WRITE, // it will survive the process
    DATABASE_SYNC,  // and a power cut
};

void database_begin(struct database *database, enum database_use use);
bool database_commit(struct database *database, struct status *status);

// What a statement's parameters stand for. Most are named after the operation's fields.
struct scope {
    struct database *database;
    const struct store_op *op;
    int64_t number, lane;      // :number and :lane
    const struct buffer *body; // :body
};

// `sql` is a literal: its address finds the prepared statement.

// Runs a query as far as its first row, if it has one. That is valid until the next change.
sqlite3_stmt *database_first(const struct scope *scope, const char *sql);

// Returns the statement if it has another row.
sqlite3_stmt *database_next(const struct scope *scope, sqlite3_stmt *row);

// A text or a blob of a row, never NULL. A NUL follows a text. `size` may be NULL for a text.
const void *database_bytes(const struct scope *scope, sqlite3_stmt *row, int column, size_t *size);

// The first column of the first row, or 0.
int64_t database_integer(const struct scope *scope, const char *sql);

// Says whether any row changed.
bool database_change(const struct scope *scope, const char *sql);
