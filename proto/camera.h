// A stream on the network, kept open by a thread of its own, which reconnects with back-off and
// logs what happens. It holds the newest frame as it was decoded: only a frame that is taken is
// converted to RGB. The functions are safe on any thread, but only one may take frames at a time.
//
// A recording, which is a file that a web server offers, loses no frames whatever the pace.
#pragma once

#include "proto/video.h"

struct camera_pace {
    double max_fps;
    bool waits; // for each frame to be taken, holding the stream up, rather than replacing it
};

struct camera_config {
    const char *url; // one that url_parse accepts; copied
    struct video_limits limits;
    struct camera_pace pace;
    double timeout_ms;
    // If not, it ends with a recording, or if its first connection gives no frame.
    bool never_ends;
    // Called on the camera's thread when it has a frame or news, or has ended. May be NULL.
    void (*wake)(void *context);
    void *context;
};

enum camera_state { CAMERA_CONNECTING, CAMERA_CONNECTED, CAMERA_DISCONNECTED, CAMERA_ENDED };

struct camera_report {
    enum camera_state state;
    struct status cause;      // of being disconnected or having ended, if anything went wrong
    int attempt, retry_in_ms; // while disconnected: failures in a row, and the wait after this one
    int64_t frames_read, frames_dropped;
    bool has_frame, is_recording;
};

struct camera;

struct camera *camera_create(const struct camera_config *config, struct status *status);

// Makes it end soon: within 0.1 s, unless it is looking up a name.
void camera_stop(struct camera *camera);

// Stops it and waits for its end. Accepts NULL.
void camera_destroy(struct camera *camera);

void camera_set_pace(struct camera *camera, struct camera_pace pace);

struct camera_report camera_report(struct camera *camera);

// Gives the report of each connection and disconnection once, in order.
bool camera_next_news(struct camera *camera, struct camera_report *news);

// Waits for a frame without taking it. Is false once the camera has ended, with the cause.
bool camera_wait(struct camera *camera, struct status *status);

// Waits likewise, and gives the frame, whose time is on the steady clock.
bool camera_take(struct camera *camera, struct video_frame *frame, struct status *status);
