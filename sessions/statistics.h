// What the service has done since it started, for whoever watches it. Each number has one writer,
// the loop's thread or the engine's, and any thread may read it.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum { HISTOGRAM_BOUNDS = 12 };

// A bucket counts the values above the bound before it, up to its own. The last has no bound.
struct histogram {
    const double *bounds; // HISTOGRAM_BOUNDS of them, rising
    _Atomic uint64_t buckets[HISTOGRAM_BOUNDS + 1];
    _Atomic double sum;
};

enum frame_outcome { OUTCOME_TRACKED, OUTCOME_SKIPPED, OUTCOME_RETRIED, OUTCOME_FAILED, OUTCOMES };

struct statistics {
    _Atomic uint64_t frames[OUTCOMES], key_frames;
    struct histogram decode_seconds, frame_seconds; // of each tracked frame
    struct histogram queue_seconds;                 // of each key frame
    struct histogram engine_seconds, batch_size;    // of each run of the engine
};

struct reply;

void statistics_init(struct statistics *statistics);

// On the loop's thread.
void statistics_count_frame(struct statistics *statistics, const struct reply *reply);

// On the engine's thread.
void statistics_count_batch(struct statistics *statistics, int size, double model_ms);
