// A loop and a service of its own around a feeder. The sink takes the oldest frame on libuv's pool
// while later ones are being read and tracked.
#include "cli/conveyor.h"

#include <inttypes.h>
#include <signal.h>

#include "base/progress.h"
#include "sessions/feeder.h"

static const char session_id[] = "track";
static const int stop_signals[] = {SIGINT, SIGTERM};

struct conveyor {
    const struct conveyor_config *config;
    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    size_t signal_count;
    struct service *service;
    struct feeder *feeder;
    struct progress progress;

    uv_work_t work;
    struct fed_frame *writing; // NULL while the sink is idle; else the pool has it and the rest
    int64_t written_count;
    bool broken; // results were lost, which matters more than whatever ended the reading
    struct status failure;
};

static void advance(void *context);

static void write_frame(uv_work_t *work) {
    struct conveyor *conveyor = work->data;
    const struct conveyor_sink *sink = &conveyor->config->sink;
    struct fed_frame *fed = conveyor->writing;
    struct status *status = &conveyor->failure;
    *status = fed->reply.status;
    conveyor->broken =
        !(status->code == STATUS_OK ? sink->add(sink->context, &fed->frame, &fed->reply, status)
                                    : FAIL_AT(status, "frame %" PRId64, conveyor->written_count));
}

static void on_written(uv_work_t *work, int cancelled) {
    (void)cancelled;
    struct conveyor *conveyor = work->data;
    conveyor->writing = NULL;
    if (conveyor->broken) {
        footage_interrupt(conveyor->config->footage);
        feeder_stop(conveyor->feeder, &conveyor->failure);
    }
    feeder_pop(conveyor->feeder);
    progress_update(&conveyor->progress, ++conveyor->written_count);
    advance(conveyor);
}

static void advance(void *context) {
    struct conveyor *conveyor = context;
    if (conveyor->writing)
        return;
    while (conveyor->broken && feeder_peek(conveyor->feeder))
        feeder_pop(conveyor->feeder);
    conveyor->writing = feeder_peek(conveyor->feeder);
    if (conveyor->writing)
        uv_queue_work(&conveyor->loop, &conveyor->work, write_frame, on_written);
}

static void on_session_created(struct reply *reply, void *context) {
    struct conveyor *conveyor = context;
    struct feeder_config config = {.service = conveyor->service,
                                   .owner = SERVICE_DEFAULT_OWNER,
                                   .id = session_id,
                                   .footage = conveyor->config->footage,
                                   .max_unanswered = service_limits(conveyor->service)->max_waiting,
                                   .changed = advance,
                                   .context = conveyor};
    conveyor->failure = reply->status;
    if (reply->status.code == STATUS_OK)
        conveyor->feeder = feeder_create(&conveyor->loop, &config, &conveyor->failure);
    conveyor->broken = !conveyor->feeder;
}

static void on_signal(uv_signal_t *handle, int number) {
    (void)number;
    struct conveyor *conveyor = handle->data;
    bool is_endless = footage_interrupt(conveyor->config->footage);
    feeder_stop(conveyor->feeder, &(struct status){is_endless ? STATUS_OK : STATUS_UNAVAILABLE,
                                                   "interrupted; the frames so far were written"});
}

static bool check_uv(int result, struct status *status) {
    return result == 0 || FAIL(status, STATUS_IO, "the event loop: %s", uv_strerror(result));
}

static bool catch_signals(struct conveyor *conveyor, struct status *status) {
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_t *handle = &conveyor->signals[i];
        if (!check_uv(uv_signal_init(&conveyor->loop, handle), status))
            return false;
        conveyor->signal_count++;
        handle->data = conveyor;
        uv_signal_start_oneshot(handle, on_signal, stop_signals[i]);
    }
    return true;
}

// Is true once the feeder runs.
static bool start(struct conveyor *conveyor, struct status *status) {
    const struct conveyor_config *config = conveyor->config;
    // The feeder is the bound here, so the service's own must never refuse a frame.
    struct service_config service = {
        .engine = config->engine,
        .state = "memory",
        .replay = config->replay,
        .limits = {.max_pixels = config->max_pixels,
                   .max_waiting = feeder_depth(engine_info(config->engine)),
                   .max_bytes = SIZE_MAX / 2}};
    conveyor->work.data = conveyor;
    conveyor->service = service_create(&conveyor->loop, &service, status);
    if (!conveyor->service)
        return false;
    progress_init(&conveyor->progress, "tracking", "frames", 0,
                  footage_estimate_frames(config->footage));
    conveyor->progress.visible &= config->show_progress;
    service_put(conveyor->service, SERVICE_DEFAULT_OWNER, session_id, config->options,
                (struct reply_to){on_session_created, conveyor});
    while (!conveyor->feeder && !conveyor->broken)
        uv_run(&conveyor->loop, UV_RUN_ONCE);
    return conveyor->feeder != NULL;
}

static void track_footage(struct conveyor *conveyor) {
    const struct conveyor_config *config = conveyor->config;
    struct status status;
    if (!catch_signals(conveyor, &status))
        feeder_stop(conveyor->feeder, &status);
    while (!feeder_outcome(conveyor->feeder))
        uv_run(&conveyor->loop, UV_RUN_ONCE);
    progress_clear(&conveyor->progress);

    bool finished = config->sink.finish(config->sink.context, &status);
    if (!conveyor->broken)
        conveyor->failure = finished ? *feeder_outcome(conveyor->feeder) : status;
}

bool conveyor_run(const struct conveyor_config *config, struct status *status) {
    struct conveyor conveyor = {.config = config};
    if (!check_uv(uv_loop_init(&conveyor.loop), status))
        return false;
    if (start(&conveyor, &conveyor.failure))
        track_footage(&conveyor);

    service_destroy(conveyor.service);
    for (size_t i = 0; i < conveyor.signal_count; i++)
        uv_close((uv_handle_t *)&conveyor.signals[i], NULL);
    uv_run(&conveyor.loop, UV_RUN_DEFAULT);
    uv_loop_close(&conveyor.loop);
    feeder_destroy(conveyor.feeder);
    *status = conveyor.failure;
    return status->code == STATUS_OK;
}
