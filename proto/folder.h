// Folders of frames and of labels, listed as people see them. Safe on any thread.
#pragma once

#include <dirent.h>
#include <limits.h>

#include "base/status.h"

struct folder {
    struct dirent **entries; // in natural order
    int count;
};

// Lists what is not hidden: the files with one of `extensions`, such as "jpg,png" in any letter
// case, or everything if that is NULL.
bool folder_init(struct folder *folder, const char *path, const char *extensions,
                 struct status *status);
void folder_fini(struct folder *folder);

bool folder_exists(const char *path);

// Compares names as people count: "2" before "10", whatever the leading zeros and letter case.
int folder_compare_names(const char *a, const char *b);

struct path {
    char text[PATH_MAX];
};

// A path that is too long is cut, and then names nothing.
struct path path_join(const char *folder, const char *name);
