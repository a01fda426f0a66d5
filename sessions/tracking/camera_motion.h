// The camera's motion, read from the objects themselves. Safe on any thread.
#pragma once

#include "sessions/tracking/link.h"

// If most live tracks find their look-alikes off course by the same step, shifts every track by it,
// the lost ones too.
void camera_motion_follow(struct tracks *tracks, const struct sighting *sightings, int count);
