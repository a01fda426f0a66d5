// A growing run of bytes. A zeroed buffer is empty and ready. A failed allocation sets `failed`
// and makes later appends do nothing, so a writer checks once, at the end.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct buffer {
    uint8_t *data; // followed by a NUL once anything has been appended; from malloc
    size_t size, capacity;
    bool failed;
};

// Makes room for `extra` more bytes.
bool buffer_reserve(struct buffer *buffer, size_t extra);
void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
void buffer_printf(struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
// Frees the bytes and leaves the buffer zeroed.
void buffer_fini(struct buffer *buffer);
