// Frames go round a ring of slots: one is being read on libuv's pool, some are at the service, and
// the oldest wait for the caller. A full ring stops the reading, which bounds memory.
#include "sessions/feeder.h"

#include <assert.h>
#include <stdlib.h>

#include "sessions/ticket.h"

enum {
    MIN_HELD = 3, // one for each stage, however large the frames are
    MAX_PIXEL_BYTES = 256 << 20,
};

struct slot {
    struct feeder *feeder;
    struct fed_frame fed;
    int64_t number;
    bool answered, withdrawn;
};

struct feeder {
    struct feeder_config config;
    uv_loop_t *loop;

    // The pool's while `reading`.
    uv_work_t work;
    struct video_frame read;
    bool read_ok;
    struct status read_status;

    bool reading, stopped, refused;
    struct status outcome;
    int64_t read_count, popped_count; // frames between the two hold slots
    size_t pixel_bytes;               // of those frames
    int unanswered, slot_count;
    struct slot slots[];
};

static void read_ahead(struct feeder *feeder);

// One batch in the engine and one ready for it, beside the frames being read and used.
int feeder_depth(const struct engine_info *model) {
    return 2 * model->batch_size + 2;
}

static void report(struct feeder *feeder) {
    read_ahead(feeder);
    feeder->config.changed(feeder->config.context);
}

// So a session holds the footage up to a frame, with no gap. Answers and commits take one way to
// the loop, so this comes before the next frame's commit.
static void withdraw_after(const struct slot *refused) {
    struct feeder *feeder = refused->feeder;
    feeder->refused = true;
    for (int64_t number = refused->number + 1; number < feeder->read_count; number++)
        feeder->slots[number % feeder->slot_count].withdrawn = true;
}

static void on_tracked(struct reply *reply, void *context) {
    struct slot *slot = context;
    if (reply->status.code != STATUS_OK)
        withdraw_after(slot);
    slot->fed.reply = *reply;
    reply->json = (struct buffer){0};
    reply->result = (struct result){0};
    slot->answered = true;
    slot->feeder->unanswered--;
    report(slot->feeder);
}

static void read_frame(uv_work_t *work) {
    struct feeder *feeder = work->data;
    feeder->read_ok = footage_next(feeder->config.footage, &feeder->read, &feeder->read_status);
}

static void on_read(uv_work_t *work, int cancelled) {
    (void)cancelled;
    struct feeder *feeder = work->data;
    const struct feeder_config *config = &feeder->config;
    if (feeder->read_ok) {
        struct slot *slot = &feeder->slots[feeder->read_count % feeder->slot_count];
        *slot = (struct slot){.feeder = feeder,
                              .fed.frame = feeder->read,
                              .number = feeder->read_count++,
                              .withdrawn = feeder->refused};
        struct frame_request request = config->frame;
        request.withdrawn = &slot->withdrawn;
        request.image = image_as_source(&slot->fed.frame.image);
        request.has_time = true;
        request.time_ms = slot->fed.frame.time_ms;
        feeder->pixel_bytes += request.image.size;
        feeder->unanswered++;
        service_frame(config->service, config->owner, config->id, &request,
                      (struct reply_to){on_tracked, slot});
    } else {
        feeder_stop(feeder, &feeder->read_status);
    }
    feeder->reading = false; // only now, or an answer given at once could find the feeder done
    report(feeder);
}

// A refused frame ends a video, so those that only save time leave half of the bytes in flight
// free.
static bool may_send_another(const struct feeder *feeder) {
    const struct service *service = feeder->config.service;
    size_t bytes = service_flight_bytes(service) + image_as_source(&feeder->read.image).size;
    return feeder->unanswered == 0 || (feeder->unanswered < feeder->config.max_unanswered &&
                                       bytes <= service_limits(service)->max_bytes / 2);
}

static bool has_room(const struct feeder *feeder) {
    int64_t held = feeder->read_count - feeder->popped_count;
    return may_send_another(feeder) && (held < MIN_HELD || (held < feeder->slot_count &&
                                                            feeder->pixel_bytes < MAX_PIXEL_BYTES));
}

static void read_ahead(struct feeder *feeder) {
    if (feeder->reading || feeder->stopped || !has_room(feeder))
        return;
    feeder->reading = true;
    uv_queue_work(feeder->loop, &feeder->work, read_frame, on_read);
}

struct feeder *feeder_create(uv_loop_t *loop, const struct feeder_config *config,
                             struct status *status) {
    int depth = feeder_depth(config->service->model);
    struct feeder *feeder = calloc(1, sizeof *feeder + (size_t)depth * sizeof *feeder->slots);
    if (!feeder) {
        FAIL_MEMORY(status);
        return NULL;
    }
    feeder->config = *config;
    feeder->loop = loop;
    feeder->work.data = feeder;
    feeder->slot_count = depth;
    read_ahead(feeder);
    return feeder;
}

void feeder_destroy(struct feeder *feeder) {
    assert(!feeder || feeder_outcome(feeder));
    free(feeder);
}

struct fed_frame *feeder_peek(struct feeder *feeder) {
    struct slot *oldest = &feeder->slots[feeder->popped_count % feeder->slot_count];
    return oldest->answered ? &oldest->fed : NULL;
}

void feeder_pop(struct feeder *feeder) {
    struct slot *oldest = &feeder->slots[feeder->popped_count++ % feeder->slot_count];
    assert(oldest->answered);
    oldest->answered = false;
    feeder->pixel_bytes -= image_as_source(&oldest->fed.frame.image).size;
    image_fini(&oldest->fed.frame.image);
    buffer_fini(&oldest->fed.reply.json);
    result_fini(&oldest->fed.reply.result);
    read_ahead(feeder);
}

void feeder_stop(struct feeder *feeder, const struct status *cause) {
    if (!feeder->stopped)
        feeder->outcome = *cause;
    feeder->stopped = true;
}

const struct status *feeder_outcome(const struct feeder *feeder) {
    bool done = feeder->stopped && !feeder->reading && feeder->popped_count == feeder->read_count;
    return done ? &feeder->outcome : NULL;
}
