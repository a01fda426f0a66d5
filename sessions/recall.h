// What `keyframes: auto` keeps from one frame of a session to the next: the gate's glance and the
// masks. They are in memory only. For the loop's thread, unless a function says otherwise.
#pragma once

#include "sessions/keyframes/carry.h"
#include "sessions/keyframes/gate.h"
#include "sessions/store/store.h"
#include "sessions/tracking/tracker.h"

enum {
    RECALL_IDLE_MS = 30000, // how long it outlives its frame
    RECALL_SHARE = 4,       // all sessions' may take one part in this many of max_bytes
};

struct session;
struct ticket;
struct shared_glance; // held by its frame, by the next frame, and by the session

// A frame's part. It is zeroed under `keyframes: all`.
struct frame_recall {
    struct shared_glance *own;
    struct shared_glance *basis; // of the frame that it was judged to follow, or NULL
    struct order_step step;
    struct flow flow;  // from there
    struct cargo kept; // what it listed
};

// A session's part: its last frame's, or zeroed.
struct session_recall {
    struct shared_glance *last;
    struct cargo cargo;
    struct store_record record; // as that frame left it
    double until_ms;            // on the steady clock
    size_t charge;
};

// The memory that a frame needs for this, once it has its options and the size of its input.
size_t recall_bytes(const struct ticket *frame);

// Sketches a frame's input. On a worker.
bool recall_sketch(struct ticket *frame);

// Puts a prepared frame after `basis`, and has the gate judge it on the pool.
void recall_judge(struct ticket *frame, struct shared_glance *basis, struct order_step step,
                  void (*then)(struct ticket *));

// Makes a prepared frame a key frame in the place of an older one.
void recall_take_place(struct ticket *frame, const struct ticket *older);

bool recall_is_carried(const struct ticket *frame);

// As tracker_step for the head of the line, with its session's masks carried into it. On a worker.
bool recall_track(struct ticket *frame, struct tracker_input input);

// Keeps a frame that has just been committed, if there is room.
void recall_keep(struct session *session, struct ticket *frame);

// The glance that the head of a loaded session's line follows. It is NULL, and forgotten, if
// anything else has changed the session since.
struct shared_glance *recall_last(struct session *session);

void recall_forget(struct session *session);
void frame_recall_fini(struct frame_recall *recall);
