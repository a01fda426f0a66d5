// The events that a write makes true, which the store posts with it or not at all. Safe on any
// thread.
#pragma once

#include "sessions/ticket.h"

// Gives a tracked frame's operation its events, or fails the frame. `before` is the tracks as they
// were before it.
bool announce_frame(struct ticket *frame, const struct tracks *before);

// The end of a session, with that of its tracks. `reason` is "deleted", "expired" or "replaced". A
// state that could not be read is zeroed.
bool announce_end(const char *id, const struct state *state, const char *reason,
                  const struct engine_info *model, struct store_events *events,
                  struct status *status);

// The same for an expired session that an operation has loaded.
bool announce_expiry(const struct store_op *load, const struct engine_info *model,
                     struct store_events *events, struct status *status);
