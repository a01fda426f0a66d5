// All that a session remembers, and the bytes that a store keeps of it. It holds no pixels, and
// does not grow with the stream. Safe on any thread.
#pragma once

#include "sessions/census.h"
#include "sessions/tracking/tracks.h"
#include "sessions/values/order.h"

enum { STATE_FORMAT = 1 };

struct state {
    struct options options;
    struct order order;
    struct tracks tracks;
    struct census census;
    bool lost_labels; // state_decode dropped some of `classes`, which its model lacks
};

void state_init(struct state *state, const struct engine_info *model);
void state_fini(struct state *state);

// Appends the state to `bytes`.
bool state_encode(const struct state *state, const struct engine_info *model, struct buffer *bytes,
                  struct status *status);

// Overwrites `state`, and leaves it zeroed on failure: STATUS_CONFLICT for a newer format and
// STATUS_INVALID for damage. Embeddings and queries that other heads made are dropped.
bool state_decode(struct state *state, const uint8_t *bytes, size_t size,
                  const struct engine_info *model, struct status *status);

// Whether going on from a state that `model` decoded would erase a label in `classes`, or a vote
// for a taught class. That is right only if the model is no older than the state.
bool state_outruns(const struct state *state, const struct engine_info *model);
