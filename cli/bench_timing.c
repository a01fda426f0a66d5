#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "cli/bench.h"

void timing_init(struct timing *timing, const struct flags *flags) {
    *timing = (struct timing){.flags = flags, .started_ms = clock_steady_ms()};
}

void timing_fini(struct timing *timing) {
    buffer_fini(&timing->latencies);
}

bool timing_admit(struct timing *timing, int count) {
    const struct flags *flags = timing->flags;
    bool over = flags->frames ? timing->begun >= flags->frames
                              : clock_steady_ms() - timing->started_ms >= flags->seconds * 1e3;
    if (over && timing->begun > 0)
        return false;
    timing->begun += count;
    return true;
}

void timing_add(struct timing *timing, double latency_ms) {
    buffer_append(&timing->latencies, &latency_ms, sizeof latency_ms);
}

size_t timing_count(const struct timing *timing) {
    return timing->latencies.size / sizeof(double);
}

double timing_frames_per_s(const struct timing *timing) {
    return 1e3 * (double)timing_count(timing) / (clock_steady_ms() - timing->started_ms);
}

static int lower_first(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double timing_percentile_ms(struct timing *timing, double share) {
    size_t count = timing_count(timing);
    if (count == 0)
        return 0;
    double *latencies = (double *)timing->latencies.data;
    qsort(latencies, count, sizeof *latencies, lower_first);
    return latencies[(size_t)ceil(share * (double)count) - 1];
}
