// Feeds footage to a session, reading ahead so that the engine does not wait, and hands the answers
// back in order. A caller that does not take them stops the reading. For the service's thread.
#pragma once

#include "proto/footage.h"
#include "sessions/service.h"

struct feeder_config {
    struct service *service;
    const char *owner, *id;     // borrowed
    struct footage *footage;    // borrowed, and read on libuv's pool
    struct frame_request frame; // for every frame, apart from its image and its time
    int max_unanswered;         // frames at the service at once; more than it queues get refused
    // A frame has been answered, or the reading has ended. It may destroy a feeder that is done.
    void (*changed)(void *context);
    void *context;
};

struct fed_frame {
    struct video_frame frame;
    struct reply reply; // if it is a failure, those behind it fail too
};

struct feeder;

// The most frames that a feeder holds.
int feeder_depth(const struct engine_info *model);

// Starts reading. The session must exist.
struct feeder *feeder_create(uv_loop_t *loop, const struct feeder_config *config,
                             struct status *status);
// Call it when the feeder is done. Accepts NULL.
void feeder_destroy(struct feeder *feeder);

// The oldest frame if it has been answered, else NULL. Until feeder_pop it is the caller's to use
// on any thread.
struct fed_frame *feeder_peek(struct feeder *feeder);
void feeder_pop(struct feeder *feeder);

// Reads no more. Frames that were read are still answered.
void feeder_stop(struct feeder *feeder, const struct status *cause);

// NULL until the reading has ended and every frame has been popped. Then it is why the reading
// ended: STATUS_OK at the end of sound footage.
const struct status *feeder_outcome(const struct feeder *feeder);
