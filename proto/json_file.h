// JSON files as editors save them. Safe on any thread.
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/status.h"

// Reads an object or an array. A failure names the path, and the line and column of bad syntax or
// of a member that is given twice.
json_t *json_file_load(const char *path, size_t max_bytes, struct status *status);

// The same for a file's text that is in hand. Without `may_quote`, a failure shows none of it.
json_t *json_file_parse(const char *path, const char *text, bool may_quote, struct status *status);

// The parser's complaint, without its quotation of the text, which may be part of a password.
const char *json_error_unquoted(json_error_t *error);

// Reads a member of a record. Takes 640.0 for 640, as data frames write it.
bool json_read_integer(const json_t *record, const char *key, int64_t min, int64_t max,
                       int64_t *integer, struct status *status);
