#include "server/metrics.h"

#include <inttypes.h>
#include <time.h>

#include "base/version.h"
#include "server/handlers.h"

void metrics_count_request(struct request_counts *counts, const char *method, const char *route,
                           int status) {
    for (int i = 0; i < counts->series_count; i++) {
        struct request_series *series = &counts->series[i];
        if (series->route == route && series->method == method && series->status == status) {
            series->count++;
            return;
        }
    }
    if (counts->series_count < METRICS_MAX_SERIES)
        counts->series[counts->series_count++] = (struct request_series){method, route, status, 1};
}

size_t metrics_resident_bytes(void) {
    size_t bytes = 0;
    uv_resident_set_memory(&bytes);
    return bytes;
}

static void write_heading(struct buffer *text, const char *name, const char *type,
                          const char *help) {
    buffer_printf(text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void write_single(struct buffer *text, const char *name, const char *type, const char *help,
                         double value) {
    write_heading(text, name, type, help);
    buffer_printf(text, "%s %.15g\n", name, value);
}

static void write_histogram(struct buffer *text, const char *name, const char *help,
                            const struct histogram *histogram) {
    write_heading(text, name, "histogram", help);
    uint64_t count = 0;
    for (int i = 0; i < HISTOGRAM_BOUNDS; i++) {
        count += histogram->buckets[i];
        buffer_printf(text, "%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, histogram->bounds[i],
                      count);
    }
    count += histogram->buckets[HISTOGRAM_BOUNDS];
    buffer_printf(text, "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    buffer_printf(text, "%s_sum %.15g\n%s_count %" PRIu64 "\n", name, histogram->sum, name, count);
}

static void write_requests(struct buffer *text, const struct request_counts *counts) {
    write_heading(text, "visd_requests_total", "counter", "HTTP requests answered.");
    for (int i = 0; i < counts->series_count; i++) {
        const struct request_series *series = &counts->series[i];
        buffer_printf(text,
                      "visd_requests_total{method=\"%s\",route=\"%s\",status=\"%d\"} %" PRIu64 "\n",
                      series->method, series->route, series->status, series->count);
    }
}

static void write_work(struct buffer *text, const struct statistics *statistics) {
    static const char *const outcomes[OUTCOMES] = {[OUTCOME_TRACKED] = "tracked",
                                                   [OUTCOME_SKIPPED] = "skipped",
                                                   [OUTCOME_RETRIED] = "retried",
                                                   [OUTCOME_FAILED] = "failed"};
    write_heading(text, "visd_frames_total", "counter", "Frames of sessions, however they came.");
    for (int i = 0; i < OUTCOMES; i++)
        buffer_printf(text, "visd_frames_total{outcome=\"%s\"} %" PRIu64 "\n", outcomes[i],
                      statistics->frames[i]);
    write_single(text, "visd_key_frames_total", "counter",
                 "Tracked frames on which the whole network ran.", (double)statistics->key_frames);
    write_histogram(text, "visd_frame_seconds", "From a frame's arrival to its result.",
                    &statistics->frame_seconds);
    write_histogram(text, "visd_decode_seconds", "Decoding and resizing a frame.",
                    &statistics->decode_seconds);
    write_histogram(text, "visd_queue_seconds", "A key frame's wait for the engine.",
                    &statistics->queue_seconds);
    write_histogram(text, "visd_engine_seconds", "One run of the engine.",
                    &statistics->engine_seconds);
    write_histogram(text, "visd_batch_size", "Pictures in one run of the engine.",
                    &statistics->batch_size);
}

static void write_service(struct buffer *text, const struct api *api) {
    write_heading(text, "visd_build_info", "gauge", "Always 1; the labels say what runs.");
    buffer_printf(text, "visd_build_info{version=\"%s\",device=\"%s\",precision=\"%s\"} 1\n",
                  VISD_VERSION, api->model->device, api->model->precision);
    const struct service_limits *limits = service_limits(api->service);
    write_single(text, "visd_sessions", "gauge", "Sessions in the store.",
                 service_session_count(api->service));
    write_single(text, "visd_max_sessions", "gauge", "The limit on sessions.",
                 limits->max_sessions);
    write_single(text, "visd_flight_bytes", "gauge", "Uploads, decoded frames and replies held.",
                 (double)service_flight_bytes(api->service));
    write_single(text, "visd_max_flight_bytes", "gauge", "The limit on bytes in flight.",
                 (double)limits->max_bytes);
    write_work(text, service_statistics(api->service));
}

void handle_metrics(const struct call *call) {
    const struct api *api = call->api;
    struct buffer text = {0};
    write_single(&text, "visd_ready", "gauge", "1 unless the daemon is loading or stopping.",
                 api->phase == API_READY);
    write_requests(&text, &api->requests);
    if (api->service)
        write_service(&text, api);
    write_single(&text, "process_resident_memory_bytes", "gauge", "Resident memory.",
                 (double)metrics_resident_bytes());
    write_single(&text, "process_cpu_seconds_total", "counter", "User and system CPU time.",
                 (double)clock() / CLOCKS_PER_SEC);
    request_reply(call->request, 200, "text/plain; version=0.0.4; charset=utf-8", &text);
}
