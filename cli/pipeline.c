// Frames go round a ring of slots, through three stages that all run at once: read, track, write.
// The loop's thread owns the ring and the counters; reading and writing each borrow one slot on
// libuv's pool. A full ring stops the reading, which bounds memory however slow the sink is.
#include "cli/pipeline.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>

#include "base/progress.h"

enum {
    MIN_IN_FLIGHT = 3, // one for each stage, however large the frames are
    MAX_PIXEL_BYTES = 256 << 20,
};

static const char session_id[] = "track";
static const int stop_signals[] = {SIGINT, SIGTERM};

struct slot {
    struct pipeline *pipeline;
    struct video_frame frame;
    struct reply reply;
    bool answered;
};

// Work on the pool, of which each stage has one at a time.
struct stage {
    uv_work_t work;
    struct slot *slot; // NULL while idle
    bool ok;
    struct status status;
};

struct pipeline {
    const struct pipeline_config *config;
    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    size_t signal_count;
    struct service *service;
    struct progress progress;

    struct slot *slots;
    int slot_count;
    int64_t read_count, written_count; // frames between the two hold slots
    size_t pixel_bytes;                // of those frames
    int unanswered;                    // requests to the service
    struct stage reading, writing;

    bool input_closed; // no more frames will be read
    bool broken;       // nor written
    struct status failure;
};

static void advance(struct pipeline *pipeline);

static struct slot *slot_of(const struct pipeline *pipeline, int64_t frame) {
    return &pipeline->slots[frame % pipeline->slot_count];
}

static void slot_fini(struct slot *slot) {
    image_fini(&slot->frame.image);
    buffer_fini(&slot->reply.json);
    result_fini(&slot->reply.result);
    *slot = (struct slot){0};
}

// Frames that were read still reach the sink.
static void close_input(struct pipeline *pipeline, const struct status *cause) {
    if (pipeline->failure.code == STATUS_OK)
        pipeline->failure = *cause;
    pipeline->input_closed = true;
}

// Results are lost from here on, which matters more than whatever closed the input.
static void break_off(struct pipeline *pipeline, const struct status *cause) {
    if (!pipeline->broken)
        pipeline->failure = *cause;
    pipeline->input_closed = pipeline->broken = true;
}

static void on_tracked(struct reply *reply, void *context) {
    struct slot *slot = context;
    slot->reply = *reply;
    reply->json = (struct buffer){0};
    reply->result = (struct result){0};
    slot->answered = true;
    slot->pipeline->unanswered--;
    advance(slot->pipeline);
}

static void track_frame(struct pipeline *pipeline, struct slot *slot) {
    struct frame_request request = {.image = image_as_source(&slot->frame.image),
                                    .has_frame = true,
                                    .frame = pipeline->read_count++,
                                    .has_time = true,
                                    .time_ms = slot->frame.time_ms};
    slot->pipeline = pipeline;
    pipeline->pixel_bytes += request.image.size;
    pipeline->unanswered++;
    service_frame(pipeline->service, SERVICE_DEFAULT_OWNER, session_id, &request,
                  (struct reply_to){on_tracked, slot});
}

static void read_frame(uv_work_t *work) {
    struct pipeline *pipeline = work->data;
    struct stage *stage = &pipeline->reading;
    stage->ok = footage_next(pipeline->config->footage, &stage->slot->frame, &stage->status);
}

static void on_read(uv_work_t *work, int cancelled) {
    (void)cancelled;
    struct pipeline *pipeline = work->data;
    struct stage *stage = &pipeline->reading;
    if (stage->ok)
        track_frame(pipeline, stage->slot);
    else
        close_input(pipeline, &stage->status);
    stage->slot = NULL;
    advance(pipeline);
}

static void write_frame(uv_work_t *work) {
    struct pipeline *pipeline = work->data;
    struct stage *stage = &pipeline->writing;
    const struct pipeline_sink *sink = &pipeline->config->sink;
    const struct reply *reply = &stage->slot->reply;
    stage->status = reply->status;
    stage->ok = reply->status.code == STATUS_OK
                    ? sink->add(sink->context, &stage->slot->frame, reply, &stage->status)
                    : FAIL_AT(&stage->status, "frame %" PRId64, pipeline->written_count);
}

static void on_written(uv_work_t *work, int cancelled) {
    (void)cancelled;
    struct pipeline *pipeline = work->data;
    struct stage *stage = &pipeline->writing;
    if (!stage->ok)
        break_off(pipeline, &stage->status);
    pipeline->pixel_bytes -= image_as_source(&stage->slot->frame.image).size;
    slot_fini(stage->slot);
    stage->slot = NULL;
    progress_update(&pipeline->progress, ++pipeline->written_count);
    advance(pipeline);
}

static bool has_room(const struct pipeline *pipeline) {
    int64_t in_flight = pipeline->read_count - pipeline->written_count;
    return in_flight < MIN_IN_FLIGHT ||
           (in_flight < pipeline->slot_count && pipeline->pixel_bytes < MAX_PIXEL_BYTES);
}

// Starts whichever stages are idle and have work.
static void advance(struct pipeline *pipeline) {
    if (!pipeline->reading.slot && !pipeline->input_closed && has_room(pipeline)) {
        pipeline->reading.slot = slot_of(pipeline, pipeline->read_count);
        uv_queue_work(&pipeline->loop, &pipeline->reading.work, read_frame, on_read);
    }
    struct slot *oldest = slot_of(pipeline, pipeline->written_count);
    if (!pipeline->writing.slot && !pipeline->broken && oldest->answered) {
        pipeline->writing.slot = oldest;
        uv_queue_work(&pipeline->loop, &pipeline->writing.work, write_frame, on_written);
    }
}

static void on_session_created(struct reply *reply, void *context) {
    struct pipeline *pipeline = context;
    pipeline->unanswered--;
    if (reply->status.code != STATUS_OK)
        break_off(pipeline, &reply->status);
    advance(pipeline);
}

static void on_signal(uv_signal_t *handle, int number) {
    (void)number;
    struct pipeline *pipeline = handle->data;
    if (!pipeline->input_closed)
        close_input(pipeline, &(struct status){STATUS_UNAVAILABLE,
                                               "interrupted; the frames so far were written"});
}

static bool check_uv(int result, struct status *status) {
    return result == 0 || FAIL(status, STATUS_IO, "the event loop: %s", uv_strerror(result));
}

static bool start(struct pipeline *pipeline, struct status *status) {
    const struct pipeline_config *config = pipeline->config;
    // One batch in the engine and one ready for it, beside the frames being read and written.
    pipeline->slot_count = 2 * engine_info(config->engine)->batch_size + 2;
    pipeline->slots = calloc((size_t)pipeline->slot_count, sizeof *pipeline->slots);
    if (!pipeline->slots)
        return FAIL_MEMORY(status);
    pipeline->reading.work.data = pipeline->writing.work.data = pipeline;

    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_t *handle = &pipeline->signals[i];
        if (!check_uv(uv_signal_init(&pipeline->loop, handle), status))
            return false;
        pipeline->signal_count++;
        handle->data = pipeline;
        uv_signal_start_oneshot(handle, on_signal, stop_signals[i]);
    }

    // The ring is the bound here, so the service's own must never refuse a frame.
    struct service_config service = {.engine = config->engine,
                                     .state = "memory",
                                     .limits = {.max_pixels = config->max_pixels,
                                                .max_waiting = pipeline->slot_count,
                                                .max_bytes = SIZE_MAX / 2}};
    pipeline->service = service_create(&pipeline->loop, &service, status);
    return pipeline->service != NULL;
}

static void track_footage(struct pipeline *pipeline) {
    const struct pipeline_config *config = pipeline->config;
    progress_init(&pipeline->progress, "tracking", "frames", 0,
                  footage_estimate_frames(config->footage));
    pipeline->progress.visible &= config->show_progress;

    pipeline->unanswered++;
    service_put(pipeline->service, SERVICE_DEFAULT_OWNER, session_id, config->options,
                (struct reply_to){on_session_created, pipeline});
    while (pipeline->unanswered > 0 || pipeline->reading.slot || pipeline->writing.slot)
        uv_run(&pipeline->loop, UV_RUN_ONCE);
    progress_clear(&pipeline->progress);

    struct status status;
    if (!config->sink.finish(config->sink.context, &status))
        break_off(pipeline, &status);
}

bool pipeline_run(const struct pipeline_config *config, struct status *status) {
    struct pipeline pipeline = {.config = config};
    if (!check_uv(uv_loop_init(&pipeline.loop), status))
        return false;
    if (start(&pipeline, &pipeline.failure))
        track_footage(&pipeline);

    service_destroy(pipeline.service);
    for (size_t i = 0; i < pipeline.signal_count; i++)
        uv_close((uv_handle_t *)&pipeline.signals[i], NULL);
    uv_run(&pipeline.loop, UV_RUN_DEFAULT);
    uv_loop_close(&pipeline.loop);
    for (int i = 0; pipeline.slots && i < pipeline.slot_count; i++)
        slot_fini(&pipeline.slots[i]);
    free(pipeline.slots);
    *status = pipeline.failure;
    return status->code == STATUS_OK;
}
