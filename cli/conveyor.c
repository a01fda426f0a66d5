// Frames go round a ring of slots, through three stages that all run at once: read, track, write.
// The loop's thread owns the ring and the counters; reading and writing each borrow one slot on
// libuv's pool. A full ring stops the reading, which bounds memory however slow the sink is.
#include "cli/conveyor.h"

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
    struct conveyor *conveyor;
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

struct conveyor {
    const struct conveyor_config *config;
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

static void advance(struct conveyor *conveyor);

static struct slot *slot_of(const struct conveyor *conveyor, int64_t frame) {
    return &conveyor->slots[frame % conveyor->slot_count];
}

static void slot_fini(struct slot *slot) {
    image_fini(&slot->frame.image);
    buffer_fini(&slot->reply.json);
    result_fini(&slot->reply.result);
    *slot = (struct slot){0};
}

// Frames that were read still reach the sink.
static void close_input(struct conveyor *conveyor, const struct status *cause) {
    if (conveyor->failure.code == STATUS_OK)
        conveyor->failure = *cause;
    conveyor->input_closed = true;
}

// Results are lost from here on, which matters more than whatever closed the input.
static void break_off(struct conveyor *conveyor, const struct status *cause) {
    if (!conveyor->broken)
        conveyor->failure = *cause;
    conveyor->input_closed = conveyor->broken = true;
}

static void on_tracked(struct reply *reply, void *context) {
    struct slot *slot = context;
    slot->reply = *reply;
    reply->json = (struct buffer){0};
    reply->result = (struct result){0};
    slot->answered = true;
    slot->conveyor->unanswered--;
    advance(slot->conveyor);
}

static void track_frame(struct conveyor *conveyor, struct slot *slot) {
    struct frame_request request = {.image = image_as_source(&slot->frame.image),
                                    .has_frame = true,
                                    .frame = conveyor->read_count++,
                                    .has_time = true,
                                    .time_ms = slot->frame.time_ms};
    slot->conveyor = conveyor;
    conveyor->pixel_bytes += request.image.size;
    conveyor->unanswered++;
    service_frame(conveyor->service, SERVICE_DEFAULT_OWNER, session_id, &request,
                  (struct reply_to){on_tracked, slot});
}

static void read_frame(uv_work_t *work) {
    struct conveyor *conveyor = work->data;
    struct stage *stage = &conveyor->reading;
    stage->ok = footage_next(conveyor->config->footage, &stage->slot->frame, &stage->status);
}

static void on_read(uv_work_t *work, int cancelled) {
    (void)cancelled;
    struct conveyor *conveyor = work->data;
    struct stage *stage = &conveyor->reading;
    if (stage->ok)
        track_frame(conveyor, stage->slot);
    else
        close_input(conveyor, &stage->status);
    stage->slot = NULL;
    advance(conveyor);
}

static void write_frame(uv_work_t *work) {
    struct conveyor *conveyor = work->data;
    struct stage *stage = &conveyor->writing;
    const struct conveyor_sink *sink = &conveyor->config->sink;
    const struct reply *reply = &stage->slot->reply;
    stage->status = reply->status;
    stage->ok = reply->status.code == STATUS_OK
                    ? sink->add(sink->context, &stage->slot->frame, reply, &stage->status)
                    : FAIL_AT(&stage->status, "frame %" PRId64, conveyor->written_count);
}

static void on_written(uv_work_t *work, int cancelled) {
    (void)cancelled;
    struct conveyor *conveyor = work->data;
    struct stage *stage = &conveyor->writing;
    if (!stage->ok)
        break_off(conveyor, &stage->status);
    conveyor->pixel_bytes -= image_as_source(&stage->slot->frame.image).size;
    slot_fini(stage->slot);
    stage->slot = NULL;
    progress_update(&conveyor->progress, ++conveyor->written_count);
    advance(conveyor);
}

static bool has_room(const struct conveyor *conveyor) {
    int64_t in_flight = conveyor->read_count - conveyor->written_count;
    return in_flight < MIN_IN_FLIGHT ||
           (in_flight < conveyor->slot_count && conveyor->pixel_bytes < MAX_PIXEL_BYTES);
}

// Starts whichever stages are idle and have work.
static void advance(struct conveyor *conveyor) {
    if (!conveyor->reading.slot && !conveyor->input_closed && has_room(conveyor)) {
        conveyor->reading.slot = slot_of(conveyor, conveyor->read_count);
        uv_queue_work(&conveyor->loop, &conveyor->reading.work, read_frame, on_read);
    }
    struct slot *oldest = slot_of(conveyor, conveyor->written_count);
    if (!conveyor->writing.slot && !conveyor->broken && oldest->answered) {
        conveyor->writing.slot = oldest;
        uv_queue_work(&conveyor->loop, &conveyor->writing.work, write_frame, on_written);
    }
}

static void on_session_created(struct reply *reply, void *context) {
    struct conveyor *conveyor = context;
    conveyor->unanswered--;
    if (reply->status.code != STATUS_OK)
        break_off(conveyor, &reply->status);
    advance(conveyor);
}

static void on_signal(uv_signal_t *handle, int number) {
    (void)number;
    struct conveyor *conveyor = handle->data;
    if (!conveyor->input_closed)
        close_input(conveyor, &(struct status){STATUS_UNAVAILABLE,
                                               "interrupted; the frames so far were written"});
}

static bool check_uv(int result, struct status *status) {
    return result == 0 || FAIL(status, STATUS_IO, "the event loop: %s", uv_strerror(result));
}

static bool start(struct conveyor *conveyor, struct status *status) {
    const struct conveyor_config *config = conveyor->config;
    // One batch in the engine and one ready for it, beside the frames being read and written.
    conveyor->slot_count = 2 * engine_info(config->engine)->batch_size + 2;
    conveyor->slots = calloc((size_t)conveyor->slot_count, sizeof *conveyor->slots);
    if (!conveyor->slots)
        return FAIL_MEMORY(status);
    conveyor->reading.work.data = conveyor->writing.work.data = conveyor;

    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_t *handle = &conveyor->signals[i];
        if (!check_uv(uv_signal_init(&conveyor->loop, handle), status))
            return false;
        conveyor->signal_count++;
        handle->data = conveyor;
        uv_signal_start_oneshot(handle, on_signal, stop_signals[i]);
    }

    // The ring is the bound here, so the service's own must never refuse a frame.
    struct service_config service = {.engine = config->engine,
                                     .state = "memory",
                                     .replay = config->replay,
                                     .limits = {.max_pixels = config->max_pixels,
                                                .max_waiting = conveyor->slot_count,
                                                .max_bytes = SIZE_MAX / 2}};
    conveyor->service = service_create(&conveyor->loop, &service, status);
    return conveyor->service != NULL;
}

static void track_footage(struct conveyor *conveyor) {
    const struct conveyor_config *config = conveyor->config;
    progress_init(&conveyor->progress, "tracking", "frames", 0,
                  footage_estimate_frames(config->footage));
    conveyor->progress.visible &= config->show_progress;

    conveyor->unanswered++;
    service_put(conveyor->service, SERVICE_DEFAULT_OWNER, session_id, config->options,
                (struct reply_to){on_session_created, conveyor});
    while (conveyor->unanswered > 0 || conveyor->reading.slot || conveyor->writing.slot)
        uv_run(&conveyor->loop, UV_RUN_ONCE);
    progress_clear(&conveyor->progress);

    struct status status;
    if (!config->sink.finish(config->sink.context, &status))
        break_off(conveyor, &status);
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
    for (int i = 0; conveyor.slots && i < conveyor.slot_count; i++)
        slot_fini(&conveyor.slots[i]);
    free(conveyor.slots);
    *status = conveyor.failure;
    return status->code == STATUS_OK;
}
