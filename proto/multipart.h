// The one file in a multipart/form-data body (RFC 7578). Safe on any thread.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

// Whether a Content-Type header, which may be NULL, announces such a body.
bool multipart_is_form(const char *content_type);

// Points `file` into `body`, at the form's only part, which need not have a file name. A second
// file, a field beside the file, or a body cut short is STATUS_INVALID.
bool multipart_find_file(const char *content_type, const uint8_t *body, size_t body_size,
                         const uint8_t **file, size_t *file_size, struct status *status);
