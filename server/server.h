// The daemon, from its first connection to its exit. It answers probes while the model loads, and
// on SIGTERM or SIGINT it finishes what it has accepted before it returns.
#pragma once

#include "server/access.h"
#include "server/cameras.h"
#include "server/http.h"
#include "server/origin.h"
#include "sessions/service.h"

struct server_config {
    int socket; // listening; taken over
    struct origin_policy origins;
    struct access *access; // borrowed
    const char *state;     // as in struct service_config
    enum preset preset;    // likewise

    struct http_limits http;
    struct service_limits service;
    size_t max_image_bytes, max_video_bytes, max_json_bytes, max_infer_json_bytes;
    struct cameras_config cameras;
    int drain_delay_ms, drain_timeout_s; // one after the other
    int max_subscribers, heartbeat_ms;   // of streams of events
    const char *webhook;                 // a URL that has passed webhook_check_url, or NULL

    // Called once requests and signals are being handled.
    void (*listening)(const void *context);
    // Called on a thread of its own. The server destroys the engine.
    struct engine *(*load)(const void *context, struct status *status);
    const void *context;
};

// Serves on the calling thread until it is told to stop. Fails if the model, the store or the
// cameras file cannot be opened. Work that cannot be interrupted is not waited for: the process
// ends, with status 0 if it is stopped while loading and 1 if frames are still running after
// `drain_timeout_s`.
bool server_run(const struct server_config *config, struct status *status);
