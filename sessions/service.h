// The one way to the engine and the sessions, for every route and every command. It knows nothing
// of HTTP.
//
// The service belongs to the thread of its libuv loop: every function here is called there, and
// every callback runs there. Only service_create and service_destroy block. Each request is
// answered exactly once, and never before the call that made it has returned (unless there is no
// memory even for that). Arguments are copied, apart from an image's bytes, which are borrowed
// until the answer.
#pragma once

#include <uv.h>

#include "sessions/events.h"
#include "sessions/statistics.h"
#include "sessions/values/order.h"
#include "sessions/values/result.h"

// Sessions belong to an owner, and the ids of two owners never meet. This is the owner where
// clients are not told apart.
#define SERVICE_DEFAULT_OWNER "default"

// Zero means the default.
struct service_limits {
    int64_t max_pixels; // in one image; 64 million
    int max_waiting;    // frames of one session, behind the one being served; 16
    int max_sessions;   // 10,000
    size_t max_bytes;   // in flight: uploads, decoded frames, replies, results in memory; 1 GiB
    int after_ms;       // how long a frame waits for the one that it follows to arrive; 5,000
    size_t event_bytes; // of the history of events; 16 MiB
};

// One owner's part of those limits. Zero means all of it.
struct owner_limits {
    int max_sessions;
    size_t max_bytes; // of decoded pictures that clients have sent, and that are not yet answered
};

// Asked at each use, so an owner's limits may change at any time.
struct limit_keeper {
    struct owner_limits (*find)(void *context, const char *owner); // may be NULL
    void *context;
};

struct reply;

// Whoever reads the sessions' sources. A service without one takes no `source`.
struct source_keeper {
    // A PUT is about to be committed with this source. May refuse it, in `reply`.
    bool (*admit)(void *context, const char *owner, const char *id, const char *url,
                  struct reply *reply);
    // Follows the commit of every PUT and DELETE, whether or not it succeeded, with the options in
    // force, or NULL if there is no session. It also follows other processes' changes to sources.
    void (*settled)(void *context, const char *owner, const char *id,
                    const struct options *options);
    // Some of those were missed: it should call service_find_source for each that it knows.
    void (*doubt)(void *context);
    void *context;
};

struct service_config {
    struct engine *engine; // borrowed until service_destroy; nobody else may run it
    // "memory", a redis:// URL, a folder for SQLite, or NULL for $XDG_STATE_HOME/visd or
    // ~/.local/state/visd.
    const char *state;
    const char *replay; // a folder as in engine/replay.h, or NULL; borrowed
    struct service_limits limits;
    struct source_keeper sources;
    struct limit_keeper owners;
    enum preset preset; // for each session that is put without one
};

// The answer to a request. It is freed when the callback returns; to keep `json` or `result`, copy
// the struct and zero the original.
struct reply {
    struct status status; // STATUS_OK, or why the request failed

    // On failure.
    // A stable name for the cause where the status is not enough, else NULL; static. One of
    // invalid_session_id, invalid_option, invalid_parameter, invalid_image, session_not_found,
    // session_expired, session_busy, invalid_state, frame_order, after_timeout, stale_restart,
    // newer_state, class_not_taught, too_many_sessions, too_many_bytes, key_limit, draining and
    // store_unavailable.
    const char *code;
    bool has_last_frame; // the failure is about frame order
    int64_t last_frame;  // then this is the last one done, or -1 if there is none

    // On success.
    bool created;                  // service_put made a new session
    char id[SERVICE_MAX_NAME + 1]; // of that session
    bool retried;         // the frame was done before: `json` is that answer, and `result` is empty
    struct buffer json;   // the body, on one line with no newline; empty for service_delete
    struct result result; // of a frame or a single image
};

// Who gets the answer. `done` may make further requests.
struct reply_to {
    void (*done)(struct reply *reply, void *context);
    void *context;
};

// Whether a session may be named so. Safe on any thread.
bool service_is_id(const char *id);

struct service;

// Opens the store and starts the threads. The service keeps `loop` running until it is destroyed.
struct service *service_create(uv_loop_t *loop, const struct service_config *config,
                               struct status *status);

// Refuses new frames, images and changes from now on, and calls `drained` once every request made
// so far has been answered. Call it at most once.
void service_drain(struct service *service, void (*drained)(void *context), void *context);

// Call it when no request is unanswered; from `drained` is fine, from a reply's callback is not.
// The loop must then run once more, to close the handles. Accepts NULL.
void service_destroy(struct service *service);

// The limits in force, with the defaults filled in.
const struct service_limits *service_limits(const struct service *service);

// Where the sessions' events are published. Every subscriber must leave before service_destroy.
struct events *service_events(const struct service *service);

// For leases and its health.
struct store *service_store(const struct service *service);

const struct statistics *service_statistics(const struct service *service);
// Of all owners. Expiry, and what other processes do, shows within a second.
int service_session_count(const struct service *service);
size_t service_flight_bytes(const struct service *service);

// Bytes that a caller holds, such as an upload or an unsent reply, count towards max_bytes too.
// service_reserve fails with STATUS_UNAVAILABLE when there is no room now, and STATUS_TOO_LARGE
// when there never will be. service_charge is for bytes that already exist, and cannot fail.
bool service_reserve(struct service *service, size_t bytes, struct status *status);
void service_charge(struct service *service, size_t bytes);
void service_release(struct service *service, size_t bytes);

// Tells the source keeper of each stored session that has a source, and from then on of their
// changes. Call it once.
void service_follow_sources(struct service *service);

// Tells the source keeper of one session.
void service_find_source(struct service *service, const char *owner, const char *id);

// Whether a session may have this name. Safe on any thread.
bool service_check_id(const char *id, struct status *status);

// Creates a session or changes its options; `changes` is as in options.h, or NULL. A NULL `id` has
// one generated. Answers with {id, epoch, options, last_frame, frames, counts, expires_at}.
void service_put(struct service *service, const char *owner, const char *id, const json_t *changes,
                 struct reply_to to);

// Answers as service_put does.
void service_get(struct service *service, const char *owner, const char *id, struct reply_to to);

// Answers with the session's state as in export.h, in the place of JSON.
void service_export(struct service *service, const char *owner, const char *id, struct reply_to to);

// Makes a session of an export, with a new epoch, in the place of any that has the id. Answers as
// service_put does.
void service_import(struct service *service, const char *owner, const char *id,
                    const struct buffer *exported, struct reply_to to);

// Ends a session, after the frames that it has already accepted.
void service_delete(struct service *service, const char *owner, const char *id, struct reply_to to);

// The same, to make way for a PUT of `changes`. If those are invalid, it fails as the PUT will.
void service_delete_for(struct service *service, const char *owner, const char *id,
                        const json_t *changes, struct reply_to to);

// Answers with {sessions: [{id, expires_at}], next}, by id. `next` is null on the last page, and
// otherwise the `cursor` for the next one; the first page's is NULL. A `limit` of 0 means 100.
void service_list(struct service *service, const char *owner, const char *cursor, int limit,
                  struct reply_to to);

// Answers with {tracks: [{track_id, state, class_id, label, score, first_frame, last_frame,
// frames}]}, by id; `state` is "live", "lost" or "ended".
void service_tracks(struct service *service, const char *owner, const char *id, struct reply_to to);

// Answers with a JPEG in the place of JSON, or fails with thumbnail_not_found.
void service_thumbnail(struct service *service, const char *owner, const char *id, int64_t track_id,
                       struct reply_to to);

// Tracks one frame. The answer comes once the store has the new state.
void service_frame(struct service *service, const char *owner, const char *id,
                   const struct frame_request *request, struct reply_to to);

// Segments one image, with no session. `changes` may hold classes, min_score, size and mask.
void service_segment(struct service *service, const char *owner, const struct image_source *image,
                     const json_t *changes, struct reply_to to);

// Answers with {classes: [{class_id, label}]}; a taught class also has a number of `examples`.
void service_classes(struct service *service, const char *owner, struct reply_to to);

// A track of a session, or else a box in an image.
struct example_request {
    const char *session;
    int64_t track_id;
    struct image_source image;
    double box[4]; // x, y, width and height in pixels
};

// Adds an example to a class, which may be new. Answers, once the class is in force, with
// {class_id, label, example_id, examples}.
void service_teach(struct service *service, const char *owner, const char *label,
                   const struct example_request *example, struct reply_to to);

// Answers with a taught class's examples, as a set in COCO's format that holds its pictures.
void service_examples(struct service *service, const char *owner, const char *label,
                      struct reply_to to);

// Deletes one example of a taught class, or with an id of 0 all of them.
void service_forget(struct service *service, const char *owner, const char *label, int example_id,
                    struct reply_to to);
