// The two clocks: one for durations, one for dates.
#pragma once

#include <stdint.h>
#include <time.h>

// Milliseconds from an arbitrary start. Never steps back.
static inline double clock_steady_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

// Milliseconds since 1970, UTC.
static inline int64_t clock_utc_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
