// The store's operations on SQLite. Everything here blocks; one thread at a time may use it.
#pragma once

#include "sessions/store.h"

struct database;

// Opens sessions.db in `folder`, making both if need be, or a database in memory for NULL. Several
// processes may share a folder.
struct database *database_open(const char *folder, int max_sessions, size_t max_reply_bytes,
                               struct status *status);

// Accepts NULL.
void database_close(struct database *database);

// Runs the operations in one transaction, and gives each its status.
void database_run(struct database *database, struct store_op *const *ops, int count);

// The size of all the replies kept, as of the last write.
size_t database_reply_bytes(const struct database *database);

// As store_session_count.
int database_session_count(const struct database *database);
