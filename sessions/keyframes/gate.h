// Whether a frame needs the network. The answer follows from the session's pictures and capture
// times alone, so it can be given before earlier frames are done. Safe on any thread.
#pragma once

#include "sessions/keyframes/flow.h"
#include "sessions/values/order.h"

enum { GATE_MAX_WAIT_MS = 200 }; // of capture time, from one key frame to the next

// What the gate keeps of a frame, to judge the next one.
struct glance {
    int width, height; // of the frame as it was sent
    struct sketch sketch;
    bool carried;        // it is not a key frame
    double since_key_ms; // 0 for a key frame
    float doubt;         // how much the flow has failed to explain since the key frame
};

// Completes a glance that has its size and its sketch, and is otherwise zeroed. `before` is of the
// frame before, or NULL. `flow` is overwritten, also on failure, and for a carried frame leads back
// to `before`.
bool gate_judge(struct glance *glance, const struct glance *before, struct order_step step,
                struct flow *flow, struct status *status);
