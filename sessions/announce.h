// Publishes what a session's commits have made true. For the loop's thread.
#pragma once

#include "sessions/ticket.h"

// Call it once the store has the frame, with the tracks as they were before it.
void announce_frame(const struct ticket *frame, const struct tracks *before);

// `reason` is "deleted" or "expired".
void announce_end(struct service *service, const struct store_key *key, const char *reason);
