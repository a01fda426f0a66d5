// Two queries may settle on one object, and a static query may find an object that has a track. So
// sightings are suppressed in two stages: among the tracks, and then jointly. Either stage is plain
// NMS, which knows no classes, or the matrix NMS of SOLOv2, which works within each class.
#include "sessions/tracking/rovis.h"

#include <stdlib.h>

struct stage {
    float max_iou;           // of plain NMS
    float min_decayed_score; // of matrix NMS
};

static const struct stage AMONG_TRACKS = {0.7f, 0.1f}, JOINT = {0.4f, 0.35f};

// The share of min_score that keeps a track, by preset.
static const float KEEP_SHARES[] = {[PRESET_DEFAULT] = 0.5f, [PRESET_PAPER] = 0.25f / 0.3f};

struct entrant {
    struct sighting *sighting;
    float most_overlap; // with a better one of its class
    bool suppressed;
};

bool inquiry_init(struct inquiry *inquiry, const struct tracks *tracks, struct order_step step,
                  const struct options *options, struct status *status) {
    size_t room = (size_t)tracks->count + 1;
    *inquiry = (struct inquiry){.queries = malloc(room * sizeof *inquiry->queries),
                                .track_ids = malloc(room * sizeof *inquiry->track_ids)};
    if (!inquiry->queries || !inquiry->track_ids) {
        inquiry_fini(inquiry);
        return FAIL_MEMORY(status);
    }
    for (int i = 0; i < tracks->count; i++) {
        const struct track *track = &tracks->items[i];
        if (!track->has_query || track_is_overdue(track, step, options))
            continue;
        struct track_query *query = &inquiry->queries[inquiry->count];
        track_recall_query(track, query);
        if (options->preset != PRESET_PAPER)
            query->box = motion_predict(&track->motion, track->unseen_ms + step.elapsed_ms);
        inquiry->track_ids[inquiry->count++] = track->summary.id;
    }
    return true;
}

void inquiry_fini(struct inquiry *inquiry) {
    free(inquiry->queries);
    free(inquiry->track_ids);
    *inquiry = (struct inquiry){0};
}

float rovis_min_track_score(const struct options *options) {
    return KEEP_SHARES[options->preset] * (float)options->min_score;
}

static bool has_track(const struct entrant *entrant) {
    return entrant->sighting->track >= 0;
}

static int as_they_came(const struct entrant *a, const struct entrant *b) {
    return (a->sighting > b->sighting) - (a->sighting < b->sighting);
}

static int tracks_first(const void *first, const void *second) {
    int order = has_track(second) - has_track(first);
    return order ? order : as_they_came(first, second);
}

static int better_first(const void *first, const void *second) {
    const struct entrant *a = first, *b = second;
    float lead = a->sighting->instance->score - b->sighting->instance->score;
    return lead != 0 ? (lead < 0) - (lead > 0) : tracks_first(a, b);
}

static float overlap_of(const struct entrant *a, const struct entrant *b) {
    return footprint_iou(a->sighting->footprint, b->sighting->footprint);
}

// The first `spared` suppress, but are not suppressed.
static void suppress_plainly(struct entrant *entrants, int count, int spared, float max_iou) {
    for (int i = spared; i < count; i++)
        for (int k = 0; k < i && !entrants[i].suppressed; k++)
            entrants[i].suppressed =
                !entrants[k].suppressed && overlap_of(&entrants[i], &entrants[k]) > max_iou;
}

// A score decays with its overlap of each better mask, but less if that one is itself overlapped.
static void suppress_by_matrix(struct entrant *entrants, int count, float min_decayed_score) {
    qsort(entrants, (size_t)count, sizeof *entrants, better_first);
    for (int i = 0; i < count; i++) {
        const struct instance *instance = entrants[i].sighting->instance;
        float decay = 1;
        entrants[i].most_overlap = 0;
        for (int k = 0; k < i; k++) {
            if (entrants[k].sighting->instance->class_index != instance->class_index)
                continue;
            float iou = overlap_of(&entrants[i], &entrants[k]);
            entrants[i].most_overlap = MAX(entrants[i].most_overlap, iou);
            if (entrants[k].most_overlap < iou)
                decay = MIN(decay, (1 - iou) / (1 - entrants[k].most_overlap));
        }
        entrants[i].suppressed = instance->score * decay < min_decayed_score;
    }
}

// Takes the instance from each sighting that it suppresses.
static void suppress(struct entrant *entrants, int count, int spared, enum nms_kind kind,
                     struct stage stage) {
    if (kind == NMS_PLAIN)
        suppress_plainly(entrants, count, spared, stage.max_iou);
    else if (kind == NMS_MATRIX)
        suppress_by_matrix(entrants, count, stage.min_decayed_score);
    for (int i = 0; i < count; i++)
        if (entrants[i].suppressed)
            entrants[i].sighting->instance = NULL;
}

// Lines up the sightings that are left, those with a track first, and says how many have one.
static int line_up(struct sighting *sightings, int *count, struct entrant *entrants) {
    int left = 0, tracked = 0;
    for (int i = 0; i < *count; i++) {
        if (!sightings[i].instance)
            continue;
        tracked += sightings[i].track >= 0;
        sightings[left] = sightings[i];
        entrants[left] = (struct entrant){.sighting = &sightings[left]};
        left++;
    }
    *count = left;
    qsort(entrants, (size_t)left, sizeof *entrants, tracks_first);
    return tracked;
}

bool rovis_sift(const struct tracks *tracks, const struct inquiry *inquiry,
                struct sighting *sightings, int *count, const struct options *options,
                struct status *status) {
    struct entrant *entrants = calloc((size_t)*count + 1, sizeof *entrants);
    if (!entrants)
        return FAIL_MEMORY(status);
    for (struct sighting *sighting = sightings; sighting < sightings + *count; sighting++) {
        const struct instance *instance = sighting->instance;
        if (instance->track == 0)
            continue;
        sighting->track = tracks_find(tracks, inquiry->track_ids[instance->track - 1]);
        if (sighting->track < 0 || instance->score < rovis_min_track_score(options))
            sighting->instance = NULL;
    }
    int tracked = line_up(sightings, count, entrants);
    suppress(entrants, tracked, 0, options->track_nms, AMONG_TRACKS);
    tracked = line_up(sightings, count, entrants);
    suppress(entrants, *count, tracked, options->joint_nms, JOINT);
    line_up(sightings, count, entrants);
    free(entrants);
    return true;
}
