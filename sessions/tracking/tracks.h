// A session's tracks, and the life cycle that every tracker shares. A track is born, is live while
// it is seen and lost while it is not, may return, and ends when it has been lost for too long. Its
// label is a vote of its sightings. Plain data: safe on any thread.
#pragma once

#include "engine/footprint.h"
#include "sessions/tracking/motion.h"
#include "sessions/tracking/palette.h"
#include "sessions/values/catalog.h"
#include "sessions/values/order.h"
#include "sessions/values/result.h"

enum { TRACK_VOTES = 4 }; // classes that one track keeps count of

// What is left of a track when it ends.
struct track_summary {
    int64_t id, first_frame, last_frame;
    int64_t frames;   // in which it was seen
    int32_t class_id; // the leader of the vote
    float mean_score;
};

struct track {
    struct track_summary summary;
    bool lost;           // it was not seen in the last frame
    double unseen_ms;    // capture time since its last sighting, in a key frame
    struct box box;      // as last seen
    float score;         // a fading mean of its sightings', which is steadier than any one
    float width, height; // the largest of late, as an object that is being hidden shrinks
    struct motion motion;
    struct track_vote {
        int32_t class_id;
        float weight; // 0 if unused
    } votes[TRACK_VOTES];
    bool has_embedding;
    float embedding[ENGINE_EMBEDDING_SIZE]; // a fading mean of its sightings, of length 1
    struct palette palette;                 // likewise
    bool has_query;                         // only under `rovis`
    // In bfloat16, as it is stored, so that a session goes on alike whether or not it was reloaded.
    uint16_t query[ENGINE_QUERY_SIZE];
};

// An instance of this frame, on its way to being listed.
struct sighting {
    const struct instance *instance;
    const struct footprint *footprint;
    int track; // an index into the tracks, or -1
    struct palette palette;
};

struct track_tally {
    int32_t class_id;
    int64_t count;
};

// A zeroed struct is a session that has seen nothing.
struct tracks {
    int64_t last_id;
    struct track *items; // live and lost, by rising id
    int32_t count;
    struct track_summary ended[SERVICE_MAX_ENDED]; // the latest to end, oldest first
    int32_t ended_count;
    struct track_tally *tallies; // all the tracks that have ended, by class
    int32_t tally_count;
};

void tracks_fini(struct tracks *tracks);

// Leaves room for `extra` tracks to start, and for every track to end. `copy` is overwritten.
bool tracks_copy(struct tracks *copy, const struct tracks *original, int extra,
                 struct status *status);

// Starts a track, in room that tracks_copy left. It is yet to be given its first sighting.
struct track *tracks_start(struct tracks *tracks, int64_t frame);

// Moves the track at `index` to the ended ones; those after it move up.
void tracks_end(struct tracks *tracks, int index);

// The index of the track with this id, or -1.
int tracks_find(const struct tracks *tracks, int64_t id);

// Gives the track with this id, if there is one, a class on a user's word.
void tracks_name(struct tracks *tracks, int64_t id, int32_t class_id,
                 const struct options *options);

// Whether it is too late to look for the track in the frame that `step` leads to.
bool track_is_overdue(const struct track *track, struct order_step step,
                      const struct options *options);

// Drops the votes for classes that are not reported, and says whether any is left.
bool track_keep_wanted(struct track *track, const struct options *options,
                       const struct engine_info *model);

// Lists the track in a frame without learning from it. A carried mask can be dragged along by what
// hides its object, and would spoil the track's motion just when that is needed.
void track_carry(struct track *track, const struct instance *instance, int64_t frame);

void track_see(struct track *track, const struct sighting *sighting, int64_t frame,
               const struct options *options, const struct engine_info *model);

void track_recall_query(const struct track *track, struct track_query *query);

// Whether every value of its query is a number.
bool track_query_is_finite(const struct track *track);

// By embedding and colour, on the scale of a cosine. It has no meaning without an embedding.
float track_likeness(const struct track *track, const struct sighting *sighting);
