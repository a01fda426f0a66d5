// A session's state as a file for a user to keep or to move. It is what a store keeps (state.h),
// without passwords, with the labels of its taught classes, and with a checksum as its last
// section. Safe on any thread.
#pragma once

#include "sessions/state.h"

enum { EXPORT_MAX_BYTES = 8 << 20 }; // the largest state has under 4 MiB

// Hides the passwords in `state` too. `bytes` starts empty.
bool export_write(struct state *state, const struct engine_info *model, struct buffer *bytes,
                  struct status *status);

// Fails as state_decode does.
bool export_read(struct state *state, const struct buffer *bytes, const struct engine_info *model,
                 struct status *status);

// Gives the taught classes in what export_read made of `bytes` the ids that their labels have in
// `model`. Fails with STATUS_CONFLICT if it lacks one, and STATUS_INVALID if an id has no label.
bool export_translate(struct state *state, const struct buffer *bytes,
                      const struct engine_info *model, struct status *status);
