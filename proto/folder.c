#include "proto/folder.h"

#include <ctype.h>
#include <libavformat/avformat.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"

int folder_compare_names(const char *a, const char *b) {
    static const char digits[] = "0123456789";
    const char *p = a, *q = b;
    while (*p || *q) {
        size_t length = 1;
        if (isdigit((unsigned char)*p) && isdigit((unsigned char)*q)) {
            p += strspn(p, "0");
            q += strspn(q, "0");
            length = strspn(p, digits);
            if (length != strspn(q, digits))
                return length < strspn(q, digits) ? -1 : 1;
        }
        int order = strncasecmp(p, q, length);
        if (order != 0)
            return order;
        p += length;
        q += length;
    }
    return strcmp(a, b);
}

static int compare_entries(const struct dirent **a, const struct dirent **b) {
    return folder_compare_names((*a)->d_name, (*b)->d_name);
}

static bool is_wanted(const struct dirent *entry, const char *extensions) {
    return entry->d_name[0] != '.' &&
           (!extensions || (entry->d_type != DT_DIR && av_match_ext(entry->d_name, extensions)));
}

bool folder_init(struct folder *folder, const char *path, const char *extensions,
                 struct status *status) {
    *folder = (struct folder){0};
    int count = scandir(path, &folder->entries, NULL, compare_entries);
    for (int i = 0; i < count; i++) {
        if (is_wanted(folder->entries[i], extensions))
            folder->entries[folder->count++] = folder->entries[i];
        else
            free(folder->entries[i]);
    }
    return count >= 0 || FAIL_FILE(status, path);
}

void folder_fini(struct folder *folder) {
    for (int i = 0; i < folder->count; i++)
        free(folder->entries[i]);
    free(folder->entries);
    *folder = (struct folder){0};
}

bool folder_exists(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

struct path path_join(const char *folder, const char *name) {
    struct path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= PATH_MAX)
        path.text[PATH_MAX - 2] = '?';
    return path;
}
