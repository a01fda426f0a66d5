#include "base/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"

enum { REDRAW_MS = 100 };

void progress_init(struct progress *progress, const char *title, const char *unit, int64_t done,
                   int64_t total) {
    *progress = (struct progress){.title = title,
                                  .unit = unit,
                                  .first = done,
                                  .total = total,
                                  .started_ms = clock_steady_ms(),
                                  .visible = isatty(STDERR_FILENO)};
}

double progress_left_s(const struct progress *progress, int64_t done) {
    if (done <= progress->first || done > progress->total)
        return -1;
    double elapsed_s = (clock_steady_ms() - progress->started_ms) / 1e3;
    return elapsed_s * (double)(progress->total - done) / (double)(done - progress->first);
}

void progress_update(struct progress *progress, int64_t done) {
    static const char bar[] = "########################";
    double now_ms = clock_steady_ms();
    if (!progress->visible || now_ms - progress->drawn_ms < REDRAW_MS)
        return;
    progress->drawn_ms = now_ms;

    int left_s = (int)progress_left_s(progress, done), width = sizeof bar - 1;
    if (left_s < 0) {
        fprintf(stderr, "\r%s %" PRId64 " %s\033[K", progress->title, done, progress->unit);
        return;
    }
    fprintf(stderr, "\r%s [%-*.*s] %" PRId64 "/%" PRId64 " %s, %d:%02d left\033[K", progress->title,
            width, (int)(width * done / MAX(progress->total, 1)), bar, done, progress->total,
            progress->unit, left_s / 60, left_s % 60);
}

void progress_clear(struct progress *progress) {
    if (progress->drawn_ms > 0)
        fputs("\r\033[K", stderr);
    progress->drawn_ms = 0;
}
