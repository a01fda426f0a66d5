// The tracker of ROVIS (Zhan, McKee and Lazebnik, 2022): each track's query goes through the
// decoder with the next frame and finds its own object, and static queries find the new ones. Safe
// on any thread.
#pragma once

#include "sessions/tracking/link.h"
#include "sessions/values/order.h"

// The track queries that go into the engine with one frame. A zeroed struct has none.
struct inquiry {
    struct track_query *queries;
    int64_t *track_ids; // by query
    int count;
};

// Takes the query of every track, active or not, that will still be looked for after `step`.
// `inquiry` is overwritten, and left zeroed on failure.
bool inquiry_init(struct inquiry *inquiry, const struct tracks *tracks, struct order_step step,
                  const struct options *options, struct status *status);
void inquiry_fini(struct inquiry *inquiry);

// The lowest score with which a track query keeps its track.
float rovis_min_track_score(const struct options *options);

// Gives each track query's sighting its track, and removes those that score too little or are
// suppressed. Sightings come by falling score, and stay so.
bool rovis_sift(const struct tracks *tracks, const struct inquiry *inquiry,
                struct sighting *sightings, int *count, const struct options *options,
                struct status *status);
