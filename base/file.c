#include "base/file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void file_report(const char *path, struct status *status) {
    status_set(status, errno == ENOENT ? STATUS_NOT_FOUND : STATUS_IO, "%s: %s", path,
               strerror(errno));
}

bool file_read(const char *path, size_t max_bytes, struct buffer *contents, struct status *status) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return FAIL_FILE(status, path);

    char chunk[1 << 16];
    size_t total = 0, size = sizeof chunk;
    while (size == sizeof chunk && total <= max_bytes) {
        size = fread(chunk, 1, sizeof chunk, file);
        buffer_append(contents, chunk, size);
        total += size;
    }
    bool ok = !ferror(file) || FAIL_FILE(status, path);
    fclose(file);
    if (total > max_bytes)
        return FAIL(status, STATUS_TOO_LARGE, "%s: larger than %zu bytes", path, max_bytes);
    return ok && (!contents->failed || FAIL_MEMORY(status));
}

size_t file_mark_length(const char *text) {
    return strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

bool file_write(const char *path, const void *bytes, size_t size, struct status *status) {
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.%d.tmp", path, getpid());
    FILE *file = fopen(draft, "wbe");
    if (!file)
        return FAIL_FILE(status, path);

    bool ok = fwrite(bytes, 1, size, file) == size && fflush(file) == 0 && fsync(fileno(file)) == 0;
    ok = fclose(file) == 0 && ok && rename(draft, path) == 0;
    if (!ok) {
        file_report(path, status);
        unlink(draft);
    }
    return ok;
}

bool file_make_folders(const char *path, mode_t mode, struct status *status) {
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s/", path) >= (int)sizeof folder)
        return FAIL(status, STATUS_INVALID, "the path is too long: %.80s...", path);

    for (char *slash = strchr(folder + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(folder, mode) != 0 && errno != EEXIST)
            return FAIL_FILE(status, folder);
        *slash = '/';
    }
    return true;
}
