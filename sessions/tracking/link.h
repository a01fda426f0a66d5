// How a track finds its object among a frame's instances: all that the trackers differ in. Safe on
// any thread.
#pragma once

#include "sessions/tracking/tracks.h"

// The lowest score with which a static query's instance can keep a track, which is what to ask the
// engine for.
float link_min_score(const struct options *options);

// Gives tracks to sightings, one to one. They come by falling score, some with the track whose
// query found them. If the camera is seen to have moved, every track's course moves with it.
bool link_sightings(struct tracks *tracks, struct sighting *sightings, int count,
                    const struct options *options, const struct engine_info *model,
                    struct status *status);

// The same for unknown instances, once the known ones of `listed` have their tracks.
bool link_leftovers(const struct tracks *tracks, struct sighting *sightings, int count,
                    const struct sighting *listed, int listed_count, const struct options *options,
                    const struct engine_info *model, struct status *status);
