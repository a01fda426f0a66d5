// How a failure travels. A function that can fail takes a `struct status *` last, returns false or
// NULL, and leaves there the kind of failure and one sentence that tells a user what to do.
// Broken invariants assert instead.
#pragma once

#include <stdbool.h>

enum status_code {
    STATUS_OK,
    STATUS_INVALID,     // a bad parameter, or damaged input
    STATUS_TOO_LARGE,   // past a stated limit
    STATUS_UNSUPPORTED, // well formed, but not a format that visd reads
    STATUS_FORBIDDEN,
    STATUS_NOT_FOUND,
    STATUS_EXPIRED,
    STATUS_CONFLICT,    // frame order, a lost compare-and-set, or a newer format
    STATUS_QUEUE_FULL,  // this session has too much waiting
    STATUS_UNAVAILABLE, // full, loading, draining, or the store or the network is out of reach
    STATUS_NO_MEMORY,
    STATUS_IO,
    STATUS_DEVICE, // the engine's back end failed
};

struct status {
    enum status_code code;
    char detail[512]; // may quote a user's bytes, so it need not be valid UTF-8
};

void status_set(struct status *status, enum status_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Says where a failure happened: the detail becomes "<place>: <detail>".
void status_locate(struct status *status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// A function, so that a FAIL whose value is not needed draws no warning.
static inline bool status_false(void) {
    return false;
}

// `return FAIL(status, STATUS_INVALID, "...")`. These are macros so that the static analyser sees
// that they are false.
#define FAIL(status, code, ...) (status_set(status, code, __VA_ARGS__), status_false())
#define FAIL_AT(status, ...) (status_locate(status, __VA_ARGS__), status_false())
#define FAIL_MEMORY(status) FAIL(status, STATUS_NO_MEMORY, "out of memory")
