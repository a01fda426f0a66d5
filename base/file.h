// Whole files. Every failure names the path.
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/status.h"

// Appends the file to `contents`. One of more than `max_bytes` is STATUS_TOO_LARGE.
bool file_read(const char *path, size_t max_bytes, struct buffer *contents, struct status *status);

// Reads it into the empty `contents`, and gives what text_of finds there.
char *file_read_text(const char *path, size_t max_bytes, struct buffer *contents,
                     struct status *status);

// Replaces a plain file in one step: a crash leaves the old contents or the new.
bool file_write(const char *path, const void *bytes, size_t size, struct status *status);

// Opens a new file with no name, so that nothing is left behind however the process ends. As with
// open(), a failure is -1 and errno.
int file_open_temporary(void);
// Where that is: $TMPDIR, or else /var/tmp, since /tmp is often memory.
const char *file_temporary_folder(void);

// Like `mkdir -p`.
bool file_make_folders(const char *path, mode_t mode, struct status *status);

// Reports errno for `path`, and is false.
#define FAIL_FILE(status, path) (file_report(path, status), status_false())
void file_report(const char *path, struct status *status);
