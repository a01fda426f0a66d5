// Gathers one video's frame results into the list of tracks that YouTube-VIS scorers read. Belongs
// to one thread at a time.
#pragma once

#include <stdio.h>

#include "sessions/values/result.h"

// A zeroed one is empty and ready.
struct ytvis {
    FILE *spool;          // the masks
    struct buffer tracks; // an array, by track id
    int64_t frame_count;
};

void ytvis_fini(struct ytvis *ytvis);

// Call it for every frame, in order, even for one with no objects.
bool ytvis_add(struct ytvis *ytvis, const struct result *result, struct status *status);

// The caller checks `out` for errors.
bool ytvis_write(struct ytvis *ytvis, int64_t video_id, FILE *out, struct status *status);
