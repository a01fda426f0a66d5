// The cameras that the daemon reads: one for each session that has a `source`, unless another
// process on the store reads it. For the loop's thread.
#pragma once

#include "proto/url.h"
#include "server/access.h"
#include "sessions/service.h"

// The pointers are borrowed.
struct cameras_config {
    const struct url *prefixes; // what a client may name as a source
    int prefix_count;
    const char *file; // as in cameras_file.h, or NULL
    int max_count;
    double timeout_ms;
    const struct access *access; // who could see the file's cameras
};

struct cameras;

struct cameras *cameras_create(uv_loop_t *loop, const struct cameras_config *config,
                               struct status *status);

// For the service's configuration.
struct source_keeper cameras_keeper(struct cameras *cameras);

// Starts the cameras of the file and of the stored sessions. If the file is wrong, none starts.
bool cameras_start(struct cameras *cameras, struct service *service,
                   const struct engine_info *model, struct status *status);

// Reads the file again, and logs the outcome. A wrong file changes nothing.
void cameras_reload(struct cameras *cameras);

// Sets `document` to the state of a session's camera. Is false if the session has none.
bool cameras_describe(struct cameras *cameras, const char *owner, const char *id,
                      json_t **document);

// Whether another process reads the session's camera.
bool cameras_is_elsewhere(const struct cameras *cameras, const char *owner, const char *id);

// Ends the cameras, but not their sessions. The service gets no further requests from here.
void cameras_stop(struct cameras *cameras);

// Call it when the loop has run to its end. Accepts NULL.
void cameras_destroy(struct cameras *cameras);
