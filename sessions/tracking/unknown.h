// The rules for objects of no known class. The engine's proposals may lie anywhere, so here they
// give way to the known objects. Safe on any thread.
#pragma once

#include "engine/footprint.h"
#include "sessions/values/options.h"

// Changes a job for a single image or a session's frame, if the options ask for unknown objects.
// It then finds every known class, since one that is not reported is still not unknown.
void unknown_aim(struct engine_job *job, const struct options *options,
                 const struct engine_info *model, bool is_frame);

// The lowest score with which an unknown instance keeps a track.
float unknown_min_score(const struct options *options);

// Whether unknown objects must give way to a known instance, which is or is not being reported.
bool unknown_yields_to(const struct instance *instance, bool is_listed,
                       const struct engine_info *model);

// Whether it is neither a copy of the known masks, nor a part or a group of them.
bool unknown_is_free(const struct footprint *footprint, const struct mask *known, int known_count);

// Takes the pixels of `known` out of `mask`.
bool unknown_yield(struct rle *mask, const struct rle *known, struct status *status);
