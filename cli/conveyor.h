// Runs footage through a session of its own, reading ahead and writing behind so that the engine
// does not wait.
#pragma once

#include "proto/footage.h"
#include "sessions/service.h"

// Where results go. The calls come one at a time, on any thread, and may block.
struct conveyor_sink {
    // Takes each frame in order, and may draw on it.
    bool (*add)(void *context, struct video_frame *frame, const struct reply *reply,
                struct status *status);
    // Follows the last frame, even after a failure or an interrupt.
    bool (*finish)(void *context, struct status *status);
    void *context;
};

struct conveyor_config {
    struct engine *engine;
    const char *replay;    // as in service_config
    const json_t *options; // changes, as in options.h
    int64_t max_pixels;
    struct footage *footage;
    struct conveyor_sink sink;
    bool show_progress;
};

// Is true if every frame reached the sink. SIGINT or SIGTERM makes it finish the frames in flight
// and fail, unless the footage has no other end; the same signal again ends the process.
bool conveyor_run(const struct conveyor_config *config, struct status *status);
