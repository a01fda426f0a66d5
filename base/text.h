// Sizes, times and users' bytes, to and from text. Safe on any thread.
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/status.h"

enum { JSON_TIME_SIZE = 32 };

// The text in a file or a body, after any byte-order mark. It lies in `bytes`, to which something
// must have been appended. NULL if it is not plain text, as when Windows saves it as UTF-16.
char *text_of(const struct buffer *bytes, struct status *status);

// Cuts the next line off `*rest`, whether it ends in \n, \r\n or \r. NULL after the last.
char *text_next_line(char **rest);

// A number of bytes with an optional KiB, MiB or GiB, in any letter case. NaN if it is not one.
double text_parse_bytes(const char *text);

// Writes two lower-case digits for each byte, and a NUL.
void text_format_hex(const uint8_t *bytes, size_t size, char *text);

// RFC 3339, in UTC, to the millisecond.
void json_format_time(int64_t utc_ms, char text[JSON_TIME_SIZE]);

// Text that need not be UTF-8 as a JSON string. If it is not, bytes beyond ASCII become "?".
json_t *json_from_bytes(const char *text);
