// A session's options. One table gives each one's name, type, range and default, whether it comes
// as JSON, in a query string or from --set. Safe on any thread.
//
// Callers gather what a user asked for in a JSON object of `changes`, and hand that to the service.
#pragma once

#include <jansson.h>

#include "engine/engine.h"
#include "proto/url.h"
#include "sessions/values/regions.h"
#include "sessions/values/trackers.h"

enum { OPTIONS_MAX_CLASSES = 2048, OPTIONS_MAX_TRACKS = 1024, OPTIONS_DEFAULT_MAX_FPS = 10 };

#define OPTIONS_UNKNOWN_LABEL "unknown"

enum preset { PRESET_DEFAULT, PRESET_PAPER };
enum track_answers { ANSWERS_ADOPTED, ANSWERS_OWN };
enum nms_kind { NMS_PLAIN, NMS_MATRIX, NMS_NONE };
enum keyframe_rule { KEYFRAMES_ALL, KEYFRAMES_AUTO };
enum mask_format { MASK_FORMAT_RLE, MASK_FORMAT_POLYGON, MASK_FORMAT_NONE };
enum session_mode { MODE_ORDERED, MODE_LIVE };

// A single image takes only the options that need no session.
enum options_scope { OPTIONS_SESSION, OPTIONS_IMAGE };

// A plain value: copy it freely.
struct options {
    uint32_t given;                    // a bit for each option that is not left to its default
    bool classes[OPTIONS_MAX_CLASSES]; // by class index: whether to report it
    bool lists_unknown;                // `classes` names the label of unknown objects
    int unknown;                       // whether to report those
    double min_score, fps, max_fps;
    char source[URL_SIZE]; // empty for none; with its password
    int lost_ms, max_tracks, size, ttl_s;
    int tracker;              // enum tracker_kind
    int preset;               // enum preset
    int track_nms, joint_nms; // enum nms_kind
    int track_answers;        // enum track_answers
    int keyframes;            // enum keyframe_rule
    int mask;                 // enum mask_format
    int mode;                 // enum session_mode
    struct regions zones, lines;
};

// Adds one `name=text` of a query string or of --set to the object `changes`. Fails, naming the
// option, if it is unknown, given twice, or not of its type. The rest is checked when it is
// applied.
bool options_parse(json_t *changes, const char *name, const char *text, enum options_scope scope,
                   struct status *status);

// Whether to report a class, by its index, which may be ENGINE_UNKNOWN.
bool options_want(const struct options *options, int class_index);

bool options_is_known(const char *name);

// Sets every option to its default.
void options_init(struct options *options, const struct engine_info *model);

// Applies an object of changes, or NULL for none; a JSON null resets an option. On failure
// `options` is as it was.
bool options_apply(struct options *options, const json_t *changes, enum options_scope scope,
                   const struct engine_info *model, struct status *status);

// Gives options that name no preset this one, as if they had named it.
bool options_offer_preset(struct options *options, enum preset preset,
                          const struct engine_info *model, struct status *status);

// Every option in force, as a new object with no password; NULL if memory runs out.
json_t *options_describe(const struct options *options, const struct engine_info *model);

// The same with only the options that were given, which is what a session stores.
json_t *options_save(const struct options *options, const struct engine_info *model);

// Reads what options_save made, perhaps under another model: labels that this one lacks are
// dropped, and so are `rovis` and `unknown` if it has no such parts.
bool options_restore(struct options *options, const json_t *saved, const struct engine_info *model,
                     struct status *status);
