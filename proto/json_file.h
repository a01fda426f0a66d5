// JSON files as editors save them. Safe on any thread.
#pragma once

#include <jansson.h>

#include "base/status.h"

// Reads an object or an array, with or without a byte-order mark. A failure names the path, and
// the line and column of bad syntax.
json_t *json_file_load(const char *path, size_t max_bytes, struct status *status);
