// Whole files. Every failure names the path.
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/status.h"

// Appends the file to `contents`. One of more than `max_bytes` is STATUS_TOO_LARGE.
bool file_read(const char *path, size_t max_bytes, struct buffer *contents, struct status *status);

// The length of the byte-order mark that Windows editors put before UTF-8, or 0 if `text` has none.
size_t file_mark_length(const char *text);

// Replaces the file in one step: a crash leaves the old contents or the new.
bool file_write(const char *path, const void *bytes, size_t size, struct status *status);

// Like `mkdir -p`.
bool file_make_folders(const char *path, mode_t mode, struct status *status);

// Reports errno for `path`, and is false.
#define FAIL_FILE(status, path) (file_report(path, status), status_false())
void file_report(const char *path, struct status *status);
