// One frame of a session, in order: end the tracks whose time is up, set aside duplicates, link,
// choose which instances to list, render their masks, and only then touch the tracks. So an
// instance that is not listed in the end leaves no trace, and ids have no gaps.
//
// Unknown objects go the same way after the known ones, with the tracks and the pixels left over.
#include "sessions/tracking/tracker.h"

#include <math.h>
#include <stdlib.h>

#include "sessions/tracking/unknown.h"
#include "sessions/values/catalog.h"

// Two instances of any classes are one object if each has this share of its mask on the other.
static const float DUPLICATE_SHARE = 0.75f;
// An instance is a part of a listed one of its class if it has this share of its mask on it.
// It takes more if it has a track: the other may be a mask that has swallowed a neighbour.
static const float PART_SHARE = 0.7f, TRACKED_PART_SHARE = 0.9f;
// An instance is not listed if other masks leave it less than this share of its own.
static const float MIN_VISIBLE_SHARE = 0.15f;

// Each array has room for every instance.
struct frame {
    const struct tracker_input *input;
    struct tracks *tracks;
    struct result *result;
    struct footprint *footprints; // by instance
    struct sighting *candidates;  // by falling score
    int candidate_count;
    struct sighting *listed; // the sure ones, then the others; each kind by falling score
    struct mask *masks;      // of the listed
    struct rle *rles;        // likewise
    int listed_count;
    int known_count; // of the listed, once those are rendered and the unknown ones' turn has come
};

static void end_track(struct frame *frame, int index) {
    struct result *result = frame->result;
    result->ended[result->ended_count++] = frame->tracks->items[index].summary.id;
    tracks_end(frame->tracks, index);
}

static void end_overdue(struct frame *frame, struct order_step step) {
    const struct tracker_input *input = frame->input;
    for (int i = frame->tracks->count - 1; i >= 0; i--) {
        struct track *track = &frame->tracks->items[i];
        if (track_is_overdue(track, step, input->options) ||
            !track_keep_wanted(track, input->options, input->model))
            end_track(frame, i);
        else
            track->unseen_ms += step.elapsed_ms;
    }
}

static bool is_duplicate(const struct frame *frame, const struct footprint *footprint) {
    for (int i = 0; i < frame->candidate_count; i++) {
        const struct footprint *better = frame->candidates[i].footprint;
        if (footprint_lies_on(footprint, better, DUPLICATE_SHARE) &&
            footprint_lies_on(better, footprint, DUPLICATE_SHARE))
            return true;
    }
    return false;
}

static bool is_unknown(const struct instance *instance) {
    return instance->class_index == ENGINE_UNKNOWN;
}

// A box that is not finite would poison a track's motion, and with it the stored state.
static bool is_usable(const struct instance *instance, const struct options *options) {
    struct box box = instance->box;
    float least = is_unknown(instance) ? unknown_min_score(options) : link_min_score(options);
    return isfinite(box.left + box.top + box.right + box.bottom) && box_area(box) > 0 &&
           (instance->track > 0 || instance->score >= least) &&
           options_want(options, instance->class_index);
}

// Puts the masks that unknown objects give way to into `masks`, and returns their number.
static int gather_known(struct frame *frame) {
    const struct tracker_input *input = frame->input;
    int count = 0;
    for (int i = 0; i < input->instance_count; i++) {
        bool yields = unknown_yields_to(&input->instances[i], false, input->model);
        for (int k = 0; k < frame->listed_count; k++)
            yields |= frame->listed[k].instance == &input->instances[i];
        if (yields)
            frame->masks[count++] = input->instances[i].mask;
    }
    return count;
}

// Gathers the known instances or the unknown ones. `rovis` has its own way with duplicates.
static void gather_candidates(struct frame *frame, bool unknown) {
    bool keeps_duplicates = tracker_has_queries(frame->input->options->tracker) && !unknown;
    int known_count = unknown ? gather_known(frame) : 0;
    frame->candidate_count = 0;
    for (int i = 0; i < frame->input->instance_count; i++) {
        const struct instance *instance = &frame->input->instances[i];
        if (is_unknown(instance) != unknown || !is_usable(instance, frame->input->options) ||
            class_is_gone(frame->input->model, instance->class_index))
            continue;
        struct footprint *footprint = &frame->footprints[i];
        footprint_init(footprint, &instance->mask);
        if (unknown && !unknown_is_free(footprint, frame->masks, known_count))
            continue;
        if (keeps_duplicates || !is_duplicate(frame, footprint))
            frame->candidates[frame->candidate_count++] =
                (struct sighting){instance, footprint, .track = -1};
    }
}

static bool is_confident(const struct frame *frame, struct sighting sighting) {
    return sighting.instance->score >= (float)frame->input->options->min_score;
}

static bool is_sure(const struct frame *frame, struct sighting sighting) {
    return is_confident(frame, sighting) && sighting.track >= 0 &&
           !frame->tracks->items[sighting.track].lost;
}

static bool is_part(const struct frame *frame, struct sighting sighting) {
    if (frame->input->options->preset == PRESET_PAPER)
        return false;
    for (int i = 0; i < frame->listed_count; i++)
        if (frame->listed[i].instance->class_index == sighting.instance->class_index &&
            footprint_lies_on(sighting.footprint, frame->listed[i].footprint,
                              sighting.track < 0 ? PART_SHARE : TRACKED_PART_SHARE))
            return true;
    return false;
}

static void list(struct frame *frame, struct sighting sighting) {
    if (frame->listed_count < frame->input->options->max_tracks)
        frame->listed[frame->listed_count++] = sighting;
    else
        frame->result->truncated = true;
}

// Tracks that go on come before births, which max_tracks cuts first. A part of a listed object
// neither starts a track, nor revives one, nor keeps one on a weak score.
static void choose_listed(struct frame *frame) {
    const struct sighting *candidates = frame->candidates;
    for (int i = 0; i < frame->candidate_count; i++)
        if (is_sure(frame, candidates[i]))
            list(frame, candidates[i]);
    for (int i = 0; i < frame->candidate_count; i++)
        if (candidates[i].track >= 0 && !is_sure(frame, candidates[i]) &&
            !is_part(frame, candidates[i]))
            list(frame, candidates[i]);
    for (int i = 0; i < frame->candidate_count; i++)
        if (candidates[i].track < 0 && is_confident(frame, candidates[i]) &&
            !is_part(frame, candidates[i]))
            list(frame, candidates[i]);
}

// A carried instance has its track already, unless that has just ended.
static void list_carried(struct frame *frame, bool unknown) {
    const struct tracker_input *input = frame->input;
    for (int i = 0; i < input->instance_count; i++) {
        if (is_unknown(&input->instances[i]) != unknown)
            continue;
        footprint_init(&frame->footprints[i], &input->instances[i].mask);
        int track = tracks_find(frame->tracks, input->track_ids[i]);
        if (track >= 0)
            list(frame,
                 (struct sighting){&input->instances[i], &frame->footprints[i], .track = track});
        input->track_ids[i] = 0;
    }
}

static bool list_known(struct frame *frame, struct status *status) {
    const struct tracker_input *input = frame->input;
    gather_candidates(frame, false);
    if (tracker_has_queries(input->options->tracker) &&
        !rovis_sift(frame->tracks, input->inquiry, frame->candidates, &frame->candidate_count,
                    input->options, status))
        return false;
    for (int i = 0; i < frame->candidate_count && input->image; i++)
        palette_init(&frame->candidates[i].palette, &frame->candidates[i].instance->mask,
                     input->image);
    if (!link_sightings(frame->tracks, frame->candidates, frame->candidate_count, input->options,
                        input->model, status))
        return false;
    choose_listed(frame);
    return true;
}

static bool list_unknown(struct frame *frame, struct status *status) {
    const struct tracker_input *input = frame->input;
    gather_candidates(frame, true);
    if (!link_leftovers(frame->tracks, frame->candidates, frame->candidate_count, frame->listed,
                        frame->listed_count, input->options, input->model, status))
        return false;
    choose_listed(frame);
    return true;
}

// Drops the listed that have next to nothing left. Says whether that set any pixel free.
static bool drop_hidden(struct frame *frame) {
    float pixels = (float)frame->input->width * (float)frame->input->height;
    bool freed = false;
    int kept = frame->known_count;
    for (int i = kept; i < frame->listed_count; i++) {
        struct rle rle = frame->rles[i];
        frame->rles[i] = (struct rle){0};
        float area = (float)rle_area(&rle);
        float own_area = footprint_area(frame->listed[i].footprint) * pixels;
        if (area > 0 && area >= MIN_VISIBLE_SHARE * own_area) {
            frame->listed[kept] = frame->listed[i];
            frame->rles[kept++] = rle;
        } else {
            freed |= area > 0;
            rle_fini(&rle);
        }
    }
    frame->listed_count = kept;
    return freed;
}

// Rendering again gives a dropped mask's scraps to its neighbours. They can only grow by it, so the
// second round is the last.
static bool render_listed(struct frame *frame, struct status *status) {
    int first = frame->known_count;
    do {
        for (int i = first; i < frame->listed_count; i++) {
            frame->masks[i] = frame->listed[i].instance->mask;
            rle_fini(&frame->rles[i]);
        }
        if (!mask_render_disjoint(frame->masks + first, (size_t)(frame->listed_count - first),
                                  frame->input->width, frame->input->height, frame->rles + first,
                                  status))
            return false;
        for (int i = first; i < frame->listed_count; i++)
            for (int k = 0; k < first; k++)
                if (!unknown_yield(&frame->rles[i], &frame->rles[k], status))
                    return false;
    } while (drop_hidden(frame));
    return true;
}

static void see_listed(struct frame *frame) {
    const struct tracker_input *input = frame->input;
    struct tracks *tracks = frame->tracks;
    struct result *result = frame->result;
    for (int i = 0; i < tracks->count; i++)
        tracks->items[i].lost = true;
    for (int i = 0; i < frame->listed_count; i++) {
        struct sighting sighting = frame->listed[i];
        struct track *track = sighting.track >= 0 ? &tracks->items[sighting.track]
                                                  : tracks_start(tracks, input->step.frame);
        if (sighting.track < 0)
            result->started[result->started_count++] = track->summary.id;
        if (input->carried)
            track_carry(track, sighting.instance, input->step.frame);
        else
            track_see(track, &sighting, input->step.frame, input->options, input->model);
        if (input->track_ids)
            input->track_ids[sighting.instance - input->instances] = track->summary.id;
        int class_index = class_find(input->model, track->summary.class_id);
        result_add(result, track->summary.id, class_at(input->model, class_index), track->score,
                   &frame->rles[i]);
    }
}

// Lost tracks count towards max_tracks, and give way to those in sight: the longest lost first.
static void end_surplus(struct frame *frame) {
    const struct tracks *tracks = frame->tracks;
    while (tracks->count > frame->input->options->max_tracks) {
        int stalest = -1;
        for (int i = 0; i < tracks->count; i++)
            if (tracks->items[i].lost &&
                (stalest < 0 || tracks->items[i].unseen_ms > tracks->items[stalest].unseen_ms))
                stalest = i;
        end_track(frame, stalest);
        frame->result->truncated = true;
    }
}

// An id is also the first member of a result_instance.
static int by_id(const void *first, const void *second) {
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

static bool list_and_render(struct frame *frame, bool unknown, struct status *status) {
    frame->known_count = frame->listed_count;
    if (frame->input->carried)
        list_carried(frame, unknown);
    else if (!(unknown ? list_unknown : list_known)(frame, status))
        return false;
    return render_listed(frame, status);
}

static bool track_frame(struct frame *frame, struct status *status) {
    const struct tracker_input *input = frame->input;
    end_overdue(frame, input->step);
    if (!list_and_render(frame, false, status) || !list_and_render(frame, true, status))
        return false;
    see_listed(frame);
    // Those just lost have only lost_ms, and may be too late for the next frame however soon it is.
    end_overdue(frame, (struct order_step){.frame = input->step.frame + 1});
    end_surplus(frame);

    struct result *result = frame->result;
    qsort(result->instances, (size_t)result->instance_count, sizeof *result->instances, by_id);
    qsort(result->ended, (size_t)result->ended_count, sizeof *result->ended, by_id);
    return true;
}

bool tracker_step(const struct tracks *before, const struct tracker_input *input,
                  struct tracks *after, struct result *result, struct status *status) {
    size_t room = (size_t)input->instance_count + 1;
    *after = (struct tracks){0};
    *result = (struct result){
        .frame = input->step.frame,
        .time_ms = input->step.time_ms,
        .carried = input->carried,
        .width = input->width,
        .height = input->height,
        .instances = calloc(room, sizeof *result->instances),
        .started = calloc(room, sizeof *result->started),
        .ended = calloc((size_t)before->count + 1, sizeof *result->ended),
    };
    struct frame frame = {
        .input = input,
        .tracks = after,
        .result = result,
        .footprints = calloc(room, sizeof *frame.footprints),
        .candidates = calloc(room, sizeof *frame.candidates),
        .listed = calloc(room, sizeof *frame.listed),
        .masks = calloc(room, sizeof *frame.masks),
        .rles = calloc(room, sizeof *frame.rles),
    };
    bool ok = (result->instances && result->started && result->ended && frame.footprints &&
               frame.candidates && frame.listed && frame.masks && frame.rles) ||
              FAIL_MEMORY(status);
    ok = ok && tracks_copy(after, before, input->instance_count, status) &&
         track_frame(&frame, status);

    for (int i = 0; i < frame.listed_count; i++)
        rle_fini(&frame.rles[i]);
    free(frame.footprints);
    free(frame.candidates);
    free(frame.listed);
    free(frame.masks);
    free(frame.rles);
    if (!ok) {
        tracks_fini(after);
        result_fini(result);
    }
    return ok;
}
