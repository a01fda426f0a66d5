#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

void file_report(const char *path, struct status *status) {
    status_set(status, errno == ENOENT ? STATUS_NOT_FOUND : STATUS_IO, "%s: %s", path,
               strerror(errno));
}

bool file_read(const char *path, size_t max_bytes, struct buffer *contents, struct status *status) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return FAIL_FILE(status, path);

    // A pipe states no size, so it is refused only once it has brought too much.
    struct stat about;
    bool too_large = fstat(fileno(file), &about) == 0 && S_ISREG(about.st_mode) &&
                     (size_t)about.st_size > max_bytes;
    char chunk[1 << 16];
    for (size_t total = 0, size = sizeof chunk; size == sizeof chunk && !too_large;) {
        size = fread(chunk, 1, sizeof chunk, file);
        buffer_append(contents, chunk, size);
        total += size;
        too_large = total > max_bytes;
    }
    bool ok = !ferror(file) || FAIL_FILE(status, path);
    fclose(file);
    if (too_large)
        return FAIL(status, STATUS_TOO_LARGE, "%s: larger than %zu bytes", path, max_bytes);
    return ok && (!contents->failed || FAIL_MEMORY(status));
}

char *file_read_text(const char *path, size_t max_bytes, struct buffer *contents,
                     struct status *status) {
    if (!file_read(path, max_bytes, contents, status))
        return NULL;
    char *text = text_of(contents, status);
    if (!text)
        status_locate(status, "%s", path);
    return text;
}

bool file_write(const char *path, const void *bytes, size_t size, struct status *status) {
    struct stat old;
    if (stat(path, &old) == 0 && !S_ISREG(old.st_mode)) // or root could replace /dev/null
        return FAIL(status, STATUS_INVALID, "%s: not a plain file", path);
    // Containers that share a folder may have the same thread ids.
    char draft[PATH_MAX + 64];
    snprintf(draft, sizeof draft, "%s.%d.%.0f.tmp", path, gettid(), clock_steady_ms() * 1e6);
    FILE *file = fopen(draft, "wbxe");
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

const char *file_temporary_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && folder[0] ? folder : "/var/tmp";
}

int file_open_temporary(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/visd-XXXXXX", file_temporary_folder());
    int file = mkostemp(path, O_CLOEXEC);
    if (file >= 0)
        unlink(path);
    return file;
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
