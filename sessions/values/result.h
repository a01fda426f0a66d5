// What was found in one frame or image, as structs and as the JSON that clients get. Safe on any
// thread.
#pragma once

#include "base/buffer.h"
#include "proto/image.h"
#include "proto/rle.h"
#include "sessions/values/options.h"

enum { RESULT_SCORE_DECIMALS = 4 }; // in JSON

struct result_instance {
    int64_t track_id;  // 0 for a single image
    int class_id;      // the model's own, or ENGINE_UNKNOWN; in a session, the track's by vote
    const char *label; // lives as long as the engine
    float score;
    int box[4]; // x, y, width, height in pixels, tight around the mask
    int64_t area;
    struct rle mask; // never empty, and here whatever the `mask` option says
};

struct result_timing {
    double decode_ms, queue_ms, model_ms, total_ms;
};

struct result {
    int64_t frame;  // -1 for a single image, and for a skipped frame that had no number
    double time_ms; // capture time
    int width, height;
    bool skipped;   // `live` mode dropped the frame for a newer one; all below is empty
    bool carried;   // it was not a key frame
    bool truncated; // max_tracks kept an object from being listed

    struct result_instance *instances; // by rising track id; for a single image, by falling score
    int instance_count;
    int64_t *started, *ended; // track ids, rising
    int started_count, ended_count;
    json_t *events, *counts; // of zones and lines; NULL if the session has neither
    struct result_timing timing;
};

void result_fini(struct result *result);

// Appends an instance, for which there is room, and takes over its mask.
void result_add(struct result *result, int64_t track_id, const struct engine_class *class,
                float score, struct rle *mask);

// Draws masks, ids and labels on the frame, which may have been scaled down.
bool result_draw(const struct result *result, struct image *image, struct status *status);

// NULL if memory runs out.
json_t *result_describe_instance(const struct result_instance *instance, enum mask_format format);

// Appends the result as one line of JSON, with no newline. `session` is NULL for a single image.
bool result_write_json(const struct result *result, const char *session, enum mask_format format,
                       struct buffer *json, struct status *status);
