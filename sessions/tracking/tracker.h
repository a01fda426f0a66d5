// From the engine's instances to a result: with ids for a session's frame, and without for a single
// image. Pure functions, so detections can be replayed through them; safe on any thread.
#pragma once

#include "sessions/tracking/rovis.h"

struct tracker_input {
    const struct instance *instances; // by falling score
    int instance_count;
    const struct image *image; // in which they were found, or NULL to do without colours
    int width, height;         // of the frame as it was sent
    struct order_step step;    // unused for a single image
    const struct options *options;
    const struct engine_info *model;
    const struct inquiry *inquiry; // under `rovis`: the track queries that the engine was given

    // By instance, or NULL: tracker_step writes the id of each that it lists, and 0 for the rest.
    int64_t *track_ids;
    bool carried; // the instances are the last frame's, moved, and track_ids comes filled in
};

// Makes the tracks that follow from `before` and one frame, and the frame's result but for its
// timing. `after` and `result` are overwritten, and are left zeroed on failure.
bool tracker_step(const struct tracks *before, const struct tracker_input *input,
                  struct tracks *after, struct result *result, struct status *status);

// Lists each instance that the options ask for, and whose mask is not empty. See listing.c.
bool tracker_list_image(const struct tracker_input *input, struct result *result,
                        struct status *status);
