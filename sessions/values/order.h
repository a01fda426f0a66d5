// The rules of frame order and of time: which frame may come next, what number and time it gets,
// and what tells a retry from a clash. Plain values and pure functions; safe on any thread.
#pragma once

#include "proto/image.h"
#include "sessions/values/limits.h"
#include "sessions/values/options.h"

enum { ORDER_RESTARTS = 8 }; // boot tokens remembered

struct digest {
    uint8_t bytes[16];
};

struct service_lock;

struct frame_request {
    struct image_source image;
    bool has_frame, has_time, has_after;
    int64_t frame;                   // without it, the last number + 1
    double time_ms;                  // capture time
    int64_t after;                   // hold this frame until that one is done
    const char *restart;             // a camera's boot token, or NULL
    const struct service_lock *lock; // the writer's, if it holds one
    const json_t *follows; // the changes of a PUT just before, or NULL; if invalid, they refuse it
    const bool *withdrawn; // borrowed, or NULL; if it is true before the commit, the frame fails
    bool from_source; // a session with a source takes only these frames, and no other takes any
};

// Reads one parameter of a frame: frame, time_ms, after or restart, whose text is borrowed. Fails,
// naming it, if it is none of these, is given twice or is no number.
bool frame_request_parse(struct frame_request *request, const char *name, const char *text,
                         struct status *status);

// What a frame says about its place.
struct order_claim {
    int64_t frame, after; // -1 if not given
    uint64_t restart;     // a hash of the token; 0 if not given
    bool has_time;
    double time_ms;    // as given
    double arrived_ms; // UTC
};

enum order_clock { ORDER_CLOCK_NUMBERS, ORDER_CLOCK_CLIENT, ORDER_CLOCK_ARRIVAL };

struct order {
    int64_t frames;     // done so far, across restarts; a frame's serial is the count before it
    int64_t last_frame; // -1 before the first
    double last_time_ms;
    int32_t last_clock;                // enum order_clock: where last_time_ms came from
    uint64_t restarts[ORDER_RESTARTS]; // the token in force, then earlier ones
    struct order_receipt {
        int64_t frame; // -1 if unused
        struct digest digest;
    } receipts[SERVICE_RETRY_FRAMES]; // the newest first
};

enum order_verdict {
    ORDER_NEXT,    // it may be tracked now
    ORDER_RESTART, // likewise, but it begins a new numbering
    ORDER_EARLY,   // the frame that it follows is not done
    ORDER_PAST,    // its number is not above the last: a retry or a clash
    ORDER_STALE,   // it was sent before the camera's last restart
};

// A frame's place, once it is accepted.
struct order_step {
    int64_t frame;
    double time_ms;
    double elapsed_ms; // since the last frame; never negative
    bool restart;
};

// Checks a request's parameters.
bool order_claim_init(struct order_claim *claim, const struct frame_request *request,
                      struct status *status);

// Covers a frame's bytes and, for raw pixels, their layout. Not proof against forgery: a client
// that makes two frames collide only gets its own earlier result.
bool order_digest(const struct image_source *image, struct digest *digest, struct status *status);

void order_init(struct order *order);
enum order_verdict order_judge(const struct order *order, const struct order_claim *claim);

// Records a frame whose verdict is ORDER_NEXT or ORDER_RESTART.
struct order_step order_accept(struct order *order, const struct order_claim *claim,
                               struct digest digest, const struct options *options);

// The serial of the recent frame with this number and these bytes, or -1.
int64_t order_find_retry(const struct order *order, int64_t frame, struct digest digest);
