#include "sessions/tracking/tracks.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// A track that was seen in the last frame survives this long a gap, however short lost_ms is.
static const double FRAME_GAP_MS = 1000;

// Under `preset: paper` a track survives this many frames in which it is not found.
enum { PAPER_MAX_MISSES = 9 };

// How long a track's appearance and its vote take to fade to 1/e, and the least and the most that
// one sighting replaces of its appearance.
static const double LOOK_MEMORY_MS = 500;
static const double VOTE_MEMORY_MS = 20000;
static const float LOOK_MIN_SHARE = 0.02f, LOOK_MAX_SHARE = 0.4f;

// Colours move a likeness up or down from the embeddings' cosine. At most they add too little to
// make up for another shape, as in a grey picture all colours are alike.
static const float COLOUR_WEIGHT = 0.5f, NEUTRAL_COLOUR = 0.6f;

static const double SIZE_MEMORY_MS = 1000;
static const double SCORE_MEMORY_MS = 300;
static const float SCORE_MIN_SHARE = 0.05f; // so that it moves even if the clock stands still

// A label changes only for one with this many times its votes, so two close ones do not take turns.
static const float VOTE_MAJORITY = 1.25f;

// The first sure sighting of a taught class leaves the earlier labels this much of a vote. A name
// that a user gives holds for about a minute against every sighting.
static const float OVERRULED_WEIGHT = 0.25f, NAMED_WEIGHT = 1e4f;

void tracks_fini(struct tracks *tracks) {
    free(tracks->items);
    free(tracks->tallies);
    *tracks = (struct tracks){0};
}

bool tracks_copy(struct tracks *copy, const struct tracks *original, int extra,
                 struct status *status) {
    size_t room = (size_t)original->count + (size_t)extra + 1;
    *copy = *original;
    copy->items = malloc(room * sizeof *copy->items);
    copy->tallies = malloc(((size_t)original->tally_count + room) * sizeof *copy->tallies);
    if (!copy->items || !copy->tallies) {
        tracks_fini(copy);
        return FAIL_MEMORY(status);
    }
    for (int i = 0; i < original->count; i++)
        copy->items[i] = original->items[i];
    for (int i = 0; i < original->tally_count; i++)
        copy->tallies[i] = original->tallies[i];
    return true;
}

struct track *tracks_start(struct tracks *tracks, int64_t frame) {
    struct track *track = &tracks->items[tracks->count++];
    *track = (struct track){.summary = {.id = ++tracks->last_id, .first_frame = frame}};
    return track;
}

static void tally(struct tracks *tracks, int32_t class_id) {
    for (int i = 0; i < tracks->tally_count; i++) {
        if (tracks->tallies[i].class_id == class_id) {
            tracks->tallies[i].count++;
            return;
        }
    }
    if (tracks->tally_count < OPTIONS_MAX_CLASSES)
        tracks->tallies[tracks->tally_count++] = (struct track_tally){class_id, 1};
}

void tracks_end(struct tracks *tracks, int index) {
    struct track *track = &tracks->items[index];
    tally(tracks, track->summary.class_id);
    if (tracks->ended_count == SERVICE_MAX_ENDED) {
        tracks->ended_count--;
        memmove(tracks->ended, tracks->ended + 1, sizeof tracks->ended - sizeof *tracks->ended);
    }
    tracks->ended[tracks->ended_count++] = track->summary;
    tracks->count--;
    memmove(track, track + 1, (size_t)(tracks->count - index) * sizeof *track);
}

int tracks_find(const struct tracks *tracks, int64_t id) {
    for (int i = 0; i < tracks->count; i++)
        if (tracks->items[i].summary.id == id)
            return i;
    return -1;
}

bool track_is_overdue(const struct track *track, struct order_step step,
                      const struct options *options) {
    int64_t misses = track->lost ? step.frame - track->summary.last_frame - 1 : 0;
    if (step.restart || (options->preset == PRESET_PAPER && misses > PAPER_MAX_MISSES))
        return true;
    double patience_ms = track->lost ? options->lost_ms : fmax(options->lost_ms, FRAME_GAP_MS);
    // Steps such as 1000 / 30 ms do not add up exactly.
    return track->unseen_ms + step.elapsed_ms > patience_ms + 1e-3;
}

static float standing_of(const struct track *track, const struct track_vote *vote,
                         const struct options *options) {
    bool holds = vote->class_id == track->summary.class_id && options->preset != PRESET_PAPER;
    return holds ? VOTE_MAJORITY * vote->weight : vote->weight;
}

// A tie goes to the lowest class id.
static bool elect(struct track *track, const struct options *options) {
    const struct track_vote *leader = &track->votes[0];
    for (const struct track_vote *rival = leader + 1; rival < track->votes + TRACK_VOTES; rival++) {
        float lead = standing_of(track, rival, options) - standing_of(track, leader, options);
        if (lead > 0 || (lead == 0 && rival->class_id < leader->class_id))
            leader = rival;
    }
    if (leader->weight > 0)
        track->summary.class_id = leader->class_id;
    return leader->weight > 0;
}

bool track_keep_wanted(struct track *track, const struct options *options,
                       const struct engine_info *model) {
    for (int i = 0; i < TRACK_VOTES; i++) {
        int index = class_find(model, track->votes[i].class_id);
        if (class_is_forgotten(model, index) && track->votes[i].weight > 0) {
            track->votes[i] = (struct track_vote){ENGINE_UNKNOWN, FLT_MIN};
            index = ENGINE_UNKNOWN;
        }
        if (class_at(model, index)->id != track->votes[i].class_id || !options_want(options, index))
            track->votes[i].weight = 0;
    }
    return elect(track, options);
}

// A class with no vote yet takes the place of the weakest. In the paper all sightings count alike.
static void vote(struct track *track, int32_t class_id, float score,
                 const struct options *options) {
    bool alike = options->preset == PRESET_PAPER;
    float kept = alike ? 1 : (float)exp(-track->unseen_ms / VOTE_MEMORY_MS);
    struct track_vote *own = NULL, *weakest = &track->votes[0];
    for (int i = 0; i < TRACK_VOTES; i++) {
        struct track_vote *other = &track->votes[i];
        other->weight *= kept;
        if (other->weight > 0 && other->class_id == class_id)
            own = other;
        if (other->weight < weakest->weight)
            weakest = other;
    }
    if (!own) {
        own = weakest;
        *own = (struct track_vote){.class_id = class_id};
    }
    own->weight += alike ? 1 : fmaxf(score, 1e-6f);
    elect(track, options);
}

void tracks_name(struct tracks *tracks, int64_t id, int32_t class_id,
                 const struct options *options) {
    int index = tracks_find(tracks, id);
    if (index < 0)
        return;
    struct track *track = &tracks->items[index];
    for (int i = 0; i < TRACK_VOTES; i++)
        track->votes[i].weight = MIN(track->votes[i].weight, OVERRULED_WEIGHT);
    vote(track, class_id, NAMED_WEIGHT, options);
}

static void overrule(struct track *track, int32_t class_id, const struct engine_info *model) {
    for (int i = 0; i < TRACK_VOTES; i++)
        if (track->votes[i].class_id == class_id && track->votes[i].weight > 0)
            return;
    for (int i = 0; i < TRACK_VOTES; i++)
        if (!class_is_taught(model, track->votes[i].class_id))
            track->votes[i].weight = MIN(track->votes[i].weight, OVERRULED_WEIGHT);
}

static void remember_look(struct track *track, const struct sighting *sighting) {
    const float *embedding = sighting->instance->embedding;
    float share = -(float)expm1(-track->unseen_ms / LOOK_MEMORY_MS);
    share = track->has_embedding ? CLAMP(share, LOOK_MIN_SHARE, LOOK_MAX_SHARE) : 1;
    palette_blend(&track->palette, &sighting->palette, share);
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int i = 0; i < ENGINE_EMBEDDING_SIZE; i++) {
        track->embedding[i] += share * (embedding[i] - track->embedding[i]);
        squares += track->embedding[i] * track->embedding[i];
    }
    track->has_embedding = isnormal(squares);
    for (int i = 0; i < ENGINE_EMBEDDING_SIZE; i++)
        track->embedding[i] = track->has_embedding ? track->embedding[i] / sqrtf(squares) : 0;
}

float track_likeness(const struct track *track, const struct sighting *sighting) {
    const float *embedding = sighting->instance->embedding;
    float cosine = 0;
#pragma omp simd reduction(+ : cosine)
    for (int i = 0; i < ENGINE_EMBEDDING_SIZE; i++)
        cosine += track->embedding[i] * embedding[i];
    float colour = palette_likeness(&track->palette, &sighting->palette, NEUTRAL_COLOUR);
    return cosine + COLOUR_WEIGHT * (colour - NEUTRAL_COLOUR);
}

static float widen(uint16_t half) {
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

void track_recall_query(const struct track *track, struct track_query *query) {
    query->box = track->box;
    for (int i = 0; i < ENGINE_QUERY_SIZE; i++)
        query->values[i] = widen(track->query[i]);
}

bool track_query_is_finite(const struct track *track) {
    bool finite = true;
    for (int i = 0; i < ENGINE_QUERY_SIZE; i++)
        finite &= isfinite(widen(track->query[i])) != 0;
    return finite;
}

static void remember_query(struct track *track, const float *query) {
    uint32_t bits[ENGINE_QUERY_SIZE];
    memcpy(bits, query, sizeof bits);
    for (int i = 0; i < ENGINE_QUERY_SIZE; i++)
        track->query[i] = (uint16_t)((bits[i] + 0x8000) >> 16);
    track->has_query = track_query_is_finite(track);
}

// A confident sighting lifts it to min_score at once, so that a track that returns does not fade
// again in the next frame.
static void steady_score(struct track *track, float score, float min_score) {
    float share = fmaxf(-(float)expm1(-track->unseen_ms / SCORE_MEMORY_MS), SCORE_MIN_SHARE);
    track->score += (track->summary.frames == 0 ? 1 : share) * (score - track->score);
    if (score >= min_score)
        track->score = fmaxf(track->score, min_score);
}

static void remember_size(struct track *track, struct box box) {
    float kept = (float)exp(-track->unseen_ms / SIZE_MEMORY_MS);
    track->width = fmaxf(kept * track->width, box.right - box.left);
    track->height = fmaxf(kept * track->height, box.bottom - box.top);
}

void track_carry(struct track *track, const struct instance *instance, int64_t frame) {
    struct track_summary *summary = &track->summary;
    summary->frames++;
    summary->last_frame = frame;
    summary->mean_score += (instance->score - summary->mean_score) / (float)summary->frames;
    track->box = instance->box;
    track->lost = false;
}

void track_see(struct track *track, const struct sighting *sighting, int64_t frame,
               const struct options *options, const struct engine_info *model) {
    const struct instance *instance = sighting->instance;
    struct track_summary *summary = &track->summary;
    if (summary->frames == 0)
        motion_init(&track->motion, instance->box);
    else
        motion_update(&track->motion, track->unseen_ms, instance->box, instance->score);
    int class_id = class_at(model, instance->class_index)->id;
    if (class_is_taught(model, class_id) && instance->score >= model->min_score)
        overrule(track, class_id, model);
    vote(track, class_id, instance->score, options);
    if (options->preset == PRESET_PAPER)
        track->score = instance->score;
    else
        steady_score(track, instance->score, (float)options->min_score);
    remember_size(track, instance->box);
    // A weak sighting is often half hidden, and so looks like whatever hides it.
    bool confident = instance->score >= (float)options->min_score;
    if (confident || !track->has_embedding)
        remember_look(track, sighting);
    if (!tracker_has_queries(options->tracker))
        track->has_query = false;
    else if (instance->class_index != ENGINE_UNKNOWN && !instance->by_look &&
             (confident || !track->has_query))
        remember_query(track, instance->query);

    track_carry(track, instance, frame);
    track->unseen_ms = 0;
}
