// The JSON of a session, of its tracks and of a list of sessions, as service.h gives them. Each
// function returns a new document, or NULL if memory runs out. Safe on any thread.
#pragma once

#include "sessions/state.h"
#include "sessions/store/store.h"

json_t *describe_session(const char *id, const struct store_record *record,
                         const struct state *state, const struct engine_info *model);
json_t *describe_tracks(const struct tracks *tracks, const struct engine_info *model);
json_t *describe_summary(const struct track_summary *summary, const struct engine_info *model);

// "unknown" for a class that the model lacks: the session may have begun under another.
const char *describe_label(const struct engine_info *model, int class_id);

// Adds to a class's number in an object of numbers by label, as json_put would.
json_t *describe_count(json_t *counts, const struct engine_info *model, int class_id,
                       int64_t count);

// Lists up to `limit` entries. One more than that shows that there is another page.
json_t *describe_page(const struct store_entry *entries, size_t count, size_t limit);
