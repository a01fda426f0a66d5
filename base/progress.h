// A progress bar with the time left, on standard error when that is a terminal. Owned by one
// thread.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
    const char *title, *unit; // such as "tracking" and "frames"; borrowed
    int64_t first, total;     // `total` is 0 when it is not known
    double started_ms, drawn_ms;
    bool visible;
};

// `done` is above 0 when earlier work is resumed.
void progress_init(struct progress *progress, const char *title, const char *unit, int64_t done,
                   int64_t total);
// Cheap enough to call for every item.
void progress_update(struct progress *progress, int64_t done);
// The estimate that the bar shows, in seconds; negative while there is none.
double progress_left_s(const struct progress *progress, int64_t done);
// Erases the bar. The next update draws it again, so call this before logging too.
void progress_clear(struct progress *progress);
