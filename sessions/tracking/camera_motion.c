// The oldest live tracks vote. Each finds the sighting that looks most like it, wherever that is,
// and the step is the median of their surprises. It needs no pixels.
#include "sessions/tracking/camera_motion.h"

#include <stdlib.h>

enum { MIN_VOTERS = 3, MAX_VOTERS = 15 };

static const float VOTE_MIN_LIKENESS = 0.7f;
static const float DISTANCE_COST = 0.01f; // in likeness, so that of twins the nearest is taken

// A voter agrees to the step if it is this far off course, in its own sides, and the step halves
// that. A still camera's noise thus moves nothing.
static const float OFF_COURSE = 0.25f;

struct vote {
    struct box expected, seen;
};

static bool find_vote(const struct track *track, const struct sighting *sightings, int count,
                      struct vote *vote) {
    float best = VOTE_MIN_LIKENESS;
    vote->expected = motion_predict(&track->motion, track->unseen_ms);
    for (int i = 0; i < count; i++) {
        const struct instance *instance = sightings[i].instance;
        float fit = track_likeness(track, &sightings[i]) -
                    DISTANCE_COST * motion_distance(vote->expected, instance->box);
        if (fit > best) {
            best = fit;
            vote->seen = instance->box;
        }
    }
    return best > VOTE_MIN_LIKENESS;
}

static int by_value(const void *first, const void *second) {
    float a = *(const float *)first, b = *(const float *)second;
    return (a > b) - (a < b);
}

static float median_of(float *values, int count) {
    qsort(values, (size_t)count, sizeof *values, by_value);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

void camera_motion_follow(struct tracks *tracks, const struct sighting *sightings, int count) {
    struct vote votes[MAX_VOTERS];
    float across[MAX_VOTERS], down[MAX_VOTERS];
    int voters = 0, agreeing = 0;
    for (int i = 0; i < tracks->count && voters < MAX_VOTERS; i++) {
        if (tracks->items[i].lost ||
            !find_vote(&tracks->items[i], sightings, count, &votes[voters]))
            continue;
        struct box from = votes[voters].expected, to = votes[voters].seen;
        across[voters] = (to.left + to.right - from.left - from.right) / 2;
        down[voters++] = (to.top + to.bottom - from.top - from.bottom) / 2;
    }
    if (voters < MIN_VOTERS)
        return;

    float x = median_of(across, voters), y = median_of(down, voters);
    for (int i = 0; i < voters; i++) {
        struct box box = votes[i].expected;
        struct box moved = {box.left + x, box.top + y, box.right + x, box.bottom + y};
        float surprise = motion_distance(box, votes[i].seen);
        agreeing += surprise > OFF_COURSE && motion_distance(moved, votes[i].seen) < surprise / 2;
    }
    if (agreeing < MIN_VOTERS || 2 * agreeing <= voters)
        return;
    for (int i = 0; i < tracks->count; i++)
        motion_shift(&tracks->items[i].motion, x, y);
}
