#include "sessions/statistics.h"

#include "sessions/service.h"

static const double seconds[HISTOGRAM_BOUNDS] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                                 0.1,   0.25,   0.5,   1,    2.5,   10};
static const double sizes[HISTOGRAM_BOUNDS] = {1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 64};

void statistics_init(struct statistics *statistics) {
    *statistics = (struct statistics){.decode_seconds.bounds = seconds,
                                      .queue_seconds.bounds = seconds,
                                      .frame_seconds.bounds = seconds,
                                      .engine_seconds.bounds = seconds,
                                      .batch_size.bounds = sizes};
}

static void observe(struct histogram *histogram, double value) {
    int bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && value > histogram->bounds[bucket])
        bucket++;
    histogram->buckets[bucket]++;
    atomic_store(&histogram->sum, histogram->sum + value); // there is no other writer
}

static enum frame_outcome outcome_of(const struct reply *reply) {
    if (reply->status.code != STATUS_OK)
        return OUTCOME_FAILED;
    if (reply->retried)
        return OUTCOME_RETRIED;
    return reply->result.skipped ? OUTCOME_SKIPPED : OUTCOME_TRACKED;
}

void statistics_count_frame(struct statistics *statistics, const struct reply *reply) {
    enum frame_outcome outcome = outcome_of(reply);
    statistics->frames[outcome]++;
    if (outcome != OUTCOME_TRACKED)
        return;
    const struct result_timing *timing = &reply->result.timing;
    observe(&statistics->decode_seconds, timing->decode_ms / 1e3);
    observe(&statistics->frame_seconds, timing->total_ms / 1e3);
    if (reply->result.carried)
        return;
    statistics->key_frames++;
    observe(&statistics->queue_seconds, timing->queue_ms / 1e3);
}

void statistics_count_batch(struct statistics *statistics, int size, double model_ms) {
    observe(&statistics->engine_seconds, model_ms / 1e3);
    observe(&statistics->batch_size, size);
}
