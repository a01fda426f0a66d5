// Parses JSON where memory may run out. Safe on any thread.
#pragma once

#include <jansson.h>

#include "base/status.h"

// As json_loadb, whose `flags` and `error` these are. It fails only for want of memory: text that
// is not JSON leaves `*document` NULL. `error` may be NULL.
bool json_parse(json_t **document, const void *text, size_t size, size_t flags, json_error_t *error,
                struct status *status);
