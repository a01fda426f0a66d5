#include "proto/json_file.h"

#include <string.h>

#include "base/file.h"

json_t *json_file_load(const char *path, size_t max_bytes, struct status *status) {
    static const char mark[] = "\xef\xbb\xbf";
    struct buffer contents = {0};
    json_t *root = NULL;
    if (file_read(path, max_bytes, &contents, status)) {
        const char *text = (const char *)contents.data;
        size_t skip = strncmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
        json_error_t error;
        root = json_loadb(text + skip, contents.size - skip, 0, &error);
        if (!root)
            status_set(status, STATUS_INVALID, "%s:%d:%d: not JSON in UTF-8: %s", path, error.line,
                       error.column, error.text);
    }
    buffer_fini(&contents);
    return root;
}
