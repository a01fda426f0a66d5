// A tracker is two rules that say what a track gains from an instance: one for confident
// instances, and one for the weak ones, which only the tracks left over may take. Each pass is an
// optimal assignment.
//
// `iou` compares an instance's box with the track's last. `match` compares it with where the track
// is heading, and their appearances; a close enough likeness does without any overlap.
//
// `rovis` comes with most of its pairs made, and leaves to `match` the tracks that have no query,
// as after a change of adapter. Outside the paper's preset `match` also parts the pairs that it
// would forbid, and looks for the tracks whose query found nothing.
#include "sessions/tracking/link.h"

#include <assert.h>
#include <stdlib.h>

#include "base/assign.h"
#include "sessions/tracking/camera_motion.h"

// A track starts at min_score. Weak instances, down to the first share of that, see it through a
// bad moment, but only until its steady score has sunk to the second.
static const float WEAK_SHARE = 0.25f, FADED_SHARE = 0.5f;

static const float IOU_MIN = 0.2f;            // of the `iou` tracker
static const float WEAK_MIN_IOU = 0.4f;       // likewise
static const double WEAK_MAX_UNSEEN_MS = 300; // a weak instance revives no track lost for longer

// `match` allows a pair that overlaps and does not look too unlike. Likeness is a cosine.
static const float MATCH_MIN_IOU = 0.15f;
static const float LIVE_MIN_LIKENESS = 0.2f;
static const float LOST_MIN_LIKENESS = 0.4f;
static const float LIVE_SURE_IOU = 0.6f; // a live track that overlaps this much may look any way
static const double BLINK_MS = 100;      // and a track that is lost for no longer counts as live

// It also allows a pair that looks alike, is of a like size and is within reach. Distances are in
// widths and heights of the object.
static const float RETURN_MIN_LIKENESS = 0.6f;
static const float RETURN_MAX_AREA_RATIO = 4;
static const float REACH = 1, REACH_PER_S = 3;
static const float LEAST_SIDE = 0.05f; // of the frame: a pan moves small things as far as any

// A weak instance must overlap well and look somewhat alike, or be near and look very alike.
static const float WEAK_MATCH_MIN_IOU = 0.25f;
static const float WEAK_RETURN_MIN_NEARNESS = 0.5f, WEAK_RETURN_MIN_LIKENESS = 0.7f;

// What an allowed pair gains, beside its overlap.
static const float LIKENESS_WEIGHT = 4;
static const float NEARNESS_WEIGHT = 0.3f;
static const float LIVE_BONUS = 0.15f;
static const float CLASS_BONUS = 0.1f;

// A track that still looks for its object.
struct seeker {
    const struct track *track;
    int class_index;
    struct box expected;
    struct box ahead, behind; // where it is expected and was last seen, at its full size
    bool taken, faded;
};

// A rule returns 0 for a pair that it forbids.
struct tracker {
    float (*confident)(const struct seeker *seeker, const struct sighting *sighting);
    float (*weak)(const struct seeker *seeker, const struct sighting *sighting);
    bool predicts;
};

static float overlap_confident(const struct seeker *seeker, const struct sighting *sighting) {
    float iou = box_iou(seeker->expected, sighting->instance->box);
    return iou >= IOU_MIN ? iou : 0;
}

static bool is_fresh(const struct track *track) {
    return !track->lost || track->unseen_ms <= WEAK_MAX_UNSEEN_MS;
}

static float overlap_weak(const struct seeker *seeker, const struct sighting *sighting) {
    if (seeker->faded || !is_fresh(seeker->track))
        return 0;
    float iou = box_iou(seeker->expected, sighting->instance->box);
    return iou >= WEAK_MIN_IOU ? iou : 0;
}

// A track without an embedding looks just alike enough to be found by overlap.
static float likeness_of(const struct track *track, const struct sighting *sighting) {
    return track->has_embedding ? track_likeness(track, sighting) : LOST_MIN_LIKENESS;
}

// A sliver of a half-hidden object would make any step look long.
static struct box at_full_size(struct box box, const struct track *track) {
    return box_around((box.left + box.right) / 2, (box.top + box.bottom) / 2,
                      MAX(box.right - box.left, MAX(track->width, LEAST_SIDE)),
                      MAX(box.bottom - box.top, MAX(track->height, LEAST_SIDE)));
}

// 1 where the track is expected, falling to 0 at the end of its reach. An object that is not there
// may have stopped or turned, so the place where it was last seen counts half.
static float nearness_of(const struct seeker *seeker, struct box box) {
    float reach = REACH + REACH_PER_S * (float)(seeker->track->unseen_ms / 1000);
    box = at_full_size(box, seeker->track);
    float ahead = 1 - motion_distance(seeker->ahead, box) / reach;
    float behind = 1 - motion_distance(seeker->behind, box) / reach;
    return MAX(MAX(ahead, behind / 2), 0);
}

// It may return as it was last seen, whole, or anything between.
static bool is_of_its_size(const struct seeker *seeker, struct box box) {
    return RETURN_MAX_AREA_RATIO * box_area(box) >= box_area(seeker->track->box) &&
           box_area(box) <= RETURN_MAX_AREA_RATIO * box_area(seeker->behind);
}

static float match_confident(const struct seeker *seeker, const struct sighting *sighting) {
    const struct track *track = seeker->track;
    float iou = box_iou(seeker->expected, sighting->instance->box);
    float nearness = nearness_of(seeker, sighting->instance->box);
    if (iou < MATCH_MIN_IOU && nearness <= 0)
        return 0;

    float likeness = likeness_of(track, sighting);
    bool lost = track->lost && track->unseen_ms > BLINK_MS;
    bool follows =
        iou >= MATCH_MIN_IOU && (lost ? likeness >= LOST_MIN_LIKENESS
                                      : likeness >= LIVE_MIN_LIKENESS || iou >= LIVE_SURE_IOU);
    bool returns =
        likeness >= RETURN_MIN_LIKENESS && is_of_its_size(seeker, sighting->instance->box);
    if (!follows && !returns)
        return 0;
    return iou + LIKENESS_WEIGHT * MAX(likeness, 0) + NEARNESS_WEIGHT * nearness +
           (track->lost ? 0 : LIVE_BONUS) +
           (seeker->class_index == sighting->instance->class_index ? CLASS_BONUS : 0);
}

static float match_weak(const struct seeker *seeker, const struct sighting *sighting) {
    float gain = seeker->faded ? 0 : match_confident(seeker, sighting);
    if (gain <= 0)
        return 0;
    float likeness = likeness_of(seeker->track, sighting);
    bool follows = is_fresh(seeker->track) && likeness >= LOST_MIN_LIKENESS &&
                   box_iou(seeker->expected, sighting->instance->box) >= WEAK_MATCH_MIN_IOU;
    bool returns = likeness >= WEAK_RETURN_MIN_LIKENESS &&
                   nearness_of(seeker, sighting->instance->box) >= WEAK_RETURN_MIN_NEARNESS;
    return follows || returns ? gain : 0;
}

#define TRACKER_RULES(constant, name, queries, predicts, confident, weak)                          \
    {confident, weak, predicts},
static const struct tracker trackers[] = {TRACKERS(TRACKER_RULES)};

float link_min_score(const struct options *options) {
    return (tracker_has_queries(options->tracker) ? 1 : WEAK_SHARE) * (float)options->min_score;
}

static bool run_pass(float (*rule)(const struct seeker *, const struct sighting *),
                     struct seeker *seekers, int seeker_count, struct sighting *sightings,
                     int count, struct status *status) {
    if (count == 0 || seeker_count == 0)
        return true;
    float *gains = calloc((size_t)count * (size_t)seeker_count, sizeof *gains);
    int *chosen = malloc((size_t)count * sizeof *chosen);
    bool ok = (gains && chosen) || FAIL_MEMORY(status);
    for (int i = 0; ok && i < count; i++)
        for (int k = 0; k < seeker_count && sightings[i].track < 0; k++)
            gains[i * seeker_count + k] = seekers[k].taken ? 0 : rule(&seekers[k], &sightings[i]);
    ok = ok && assign_best(gains, count, seeker_count, chosen, status);
    for (int i = 0; ok && i < count; i++) {
        if (chosen[i] < 0)
            continue;
        sightings[i].track = chosen[i];
        seekers[chosen[i]].taken = true;
    }
    free(gains);
    free(chosen);
    return ok;
}

static void check_pairs(struct seeker *seekers, struct sighting *sightings, int count) {
    for (struct sighting *sighting = sightings; sighting < sightings + count; sighting++) {
        assert(sighting->track < 0 || seekers[sighting->track].track);
        if (sighting->track >= 0 && match_confident(&seekers[sighting->track], sighting) > 0)
            seekers[sighting->track].taken = true;
        else
            sighting->track = -1;
    }
}

// `listed` is NULL for known instances. A weak one of those is no reason to name an unknown track.
static bool link_all(const struct tracks *tracks, struct sighting *sightings, int count,
                     const struct sighting *listed, int listed_count, const struct options *options,
                     const struct engine_info *model, struct status *status) {
    const struct tracker *tracker = &trackers[options->tracker];
    bool trusts_queries = tracker_has_queries(options->tracker) && options->preset == PRESET_PAPER;
    struct seeker *seekers = calloc((size_t)tracks->count + 1, sizeof *seekers);
    if (!seekers)
        return FAIL_MEMORY(status);
    for (int i = 0; i < tracks->count; i++) {
        const struct track *track = &tracks->items[i];
        seekers[i] = (struct seeker){
            .track = track,
            .taken = !listed && trusts_queries && track->has_query,
            .faded = track->score < FADED_SHARE * (float)options->min_score ||
                     (!listed && track->summary.class_id == ENGINE_UNKNOWN),
            .class_index = class_find(model, track->summary.class_id),
            .expected =
                tracker->predicts ? motion_predict(&track->motion, track->unseen_ms) : track->box,
            .behind = at_full_size(track->box, track),
        };
        seekers[i].ahead = at_full_size(seekers[i].expected, track);
    }
    for (int i = 0; listed && i < listed_count; i++)
        if (listed[i].track >= 0)
            seekers[listed[i].track].taken = true;
    if (!trusts_queries)
        check_pairs(seekers, sightings, count);
    int confident = 0;
    while (confident < count && sightings[confident].instance->score >= (float)options->min_score)
        confident++;
    bool ok = run_pass(tracker->confident, seekers, tracks->count, sightings, confident, status) &&
              run_pass(tracker->weak, seekers, tracks->count, sightings + confident,
                       count - confident, status);
    free(seekers);
    return ok;
}

bool link_sightings(struct tracks *tracks, struct sighting *sightings, int count,
                    const struct options *options, const struct engine_info *model,
                    struct status *status) {
    if (trackers[options->tracker].predicts)
        camera_motion_follow(tracks, sightings, count);
    return link_all(tracks, sightings, count, NULL, 0, options, model, status);
}

bool link_leftovers(const struct tracks *tracks, struct sighting *sightings, int count,
                    const struct sighting *listed, int listed_count, const struct options *options,
                    const struct engine_info *model, struct status *status) {
    return count == 0 ||
           link_all(tracks, sightings, count, listed, listed_count, options, model, status);
}
