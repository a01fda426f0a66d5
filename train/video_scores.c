// Each score pairs objects with tracks in its own way: HOTA frame by frame, guided by how well they
// agree over the whole video; id switches frame by frame, holding on to the last frame's pairs;
// IDF1 and the IoU of whole tracks once for the whole video. Classes are scored apart and summed.
#include "train/video_scores.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "train/contest.h"

static const double MATCH_IOU = 0.5;

static void clear_links(struct contest *contest) {
    for (int i = 0; i < contest->link_count; i++)
        contest->links[i].sum = 0;
}

// The frames that an object and a track share, over those that either has.
static double agreement_of(const struct contest *contest, const struct link *link) {
    int frames = contest->object_frames[link->pair.row] + contest->track_frames[link->pair.column];
    return link->sum / (frames - link->sum);
}

static bool choose_in(struct round round, struct status *status) {
    return pairs_choose(&round.overlaps->pair, round.count, sizeof *round.overlaps, status);
}

// An overlap counts by its share of all that its object and its track overlap in that frame.
static bool share_frames(struct contest *contest, struct status *status) {
    double *by_object =
        calloc((size_t)contest->object_count + (size_t)contest->track_count + 1, sizeof(double));
    if (!by_object)
        return FAIL_MEMORY(status);
    double *by_track = by_object + contest->object_count;
    for (int i = 0; i < contest->round_count; i++) {
        struct overlap *first = contest->rounds[i].overlaps,
                       *end = first + contest->rounds[i].count;
        for (const struct overlap *each = first; each < end; each++)
            by_object[each->object] = by_track[each->track] = 0;
        for (const struct overlap *each = first; each < end; each++) {
            by_object[each->object] += each->iou;
            by_track[each->track] += each->iou;
        }
        for (const struct overlap *each = first; each < end; each++)
            contest->links[each->link].sum +=
                each->iou / (by_object[each->object] + by_track[each->track] - each->iou);
    }
    free(by_object);
    return true;
}

static bool score_hota(struct contest *contest, struct video_sums *sums, struct status *status) {
    struct overlap *overlaps = contest->overlaps;
    clear_links(contest);
    bool ok = share_frames(contest, status);
    for (int i = 0; i < contest->overlap_count; i++)
        overlaps[i].pair.gain =
            overlaps[i].iou * agreement_of(contest, &contest->links[overlaps[i].link]);
    for (int i = 0; ok && i < contest->round_count; i++)
        ok = choose_in(contest->rounds[i], status);

    for (int level = 0; ok && level < HOTA_LEVELS; level++) {
        double least_iou = 0.05 + level * 0.05 - DBL_EPSILON;
        clear_links(contest);
        for (int i = 0; i < contest->overlap_count; i++)
            contest->links[overlaps[i].link].sum +=
                overlaps[i].pair.chosen && overlaps[i].iou >= least_iou;
        for (const struct link *link = contest->links; link < contest->links + contest->link_count;
             link++) {
            sums->hits[level] += link->sum;
            sums->association[level] += link->sum * agreement_of(contest, link);
        }
    }
    return ok;
}

static bool count_switches(struct contest *contest, struct video_sums *sums,
                           struct status *status) {
    struct partner {
        bool known;
        int track, round;
    } *partners = calloc((size_t)contest->object_count + 1, sizeof *partners);
    bool ok = partners || FAIL_MEMORY(status);
    for (int i = 0; ok && i < contest->round_count; i++) {
        struct round round = contest->rounds[i];
        for (struct overlap *each = round.overlaps; each < round.overlaps + round.count; each++) {
            struct partner last = partners[each->object];
            bool goes_on = last.known && last.track == each->track && last.round == i - 1;
            each->pair.gain =
                each->iou < MATCH_IOU - DBL_EPSILON ? 0 : each->iou + (goes_on ? round.count : 0);
        }
        ok = choose_in(round, status);
        for (struct overlap *each = round.overlaps; each < round.overlaps + round.count; each++) {
            struct partner *last = &partners[each->object];
            if (each->pair.chosen) {
                sums->switches += last->known && last->track != each->track;
                *last = (struct partner){true, each->track, i};
            }
        }
    }
    free(partners);
    return ok;
}

// Pairs whole tracks, by the sum of their overlaps' worth, and adds up what the chosen are worth.
static bool score_whole(struct contest *contest,
                        double (*worth)(const struct contest *, const struct overlap *),
                        double *sum, struct status *status) {
    struct link *links = contest->links;
    for (int i = 0; i < contest->link_count; i++)
        links[i].pair.gain = 0;
    for (int i = 0; i < contest->overlap_count; i++)
        links[contest->overlaps[i].link].pair.gain += worth(contest, &contest->overlaps[i]);
    if (!pairs_choose(&links->pair, contest->link_count, sizeof *links, status))
        return false;
    for (int i = 0; i < contest->link_count; i++)
        *sum += links[i].pair.chosen ? links[i].pair.gain : 0;
    return true;
}

static double identity_worth(const struct contest *contest, const struct overlap *overlap) {
    (void)contest;
    return overlap->iou >= MATCH_IOU;
}

static double iou_worth(const struct contest *contest, const struct overlap *overlap) {
    return overlap->iou / contest->object_frames[overlap->object];
}

static bool score_class(const struct labelled_video *video, int class_id, bool by_boxes,
                        struct video_sums *sums, struct status *status) {
    struct contest contest;
    bool ok = contest_init(&contest, video, class_id, by_boxes, status) &&
              score_hota(&contest, sums, status) && count_switches(&contest, sums, status) &&
              score_whole(&contest, identity_worth, &sums->identity_hits, status) &&
              score_whole(&contest, iou_worth, &sums->track_iou, status);
    for (int i = 0; ok && i < contest.object_count; i++) {
        sums->labelled += contest.object_frames[i];
        sums->objects += contest.object_frames[i] > 0;
    }
    for (int i = 0; ok && i < contest.track_count; i++)
        sums->found += contest.track_frames[i];
    contest_fini(&contest);
    return ok;
}

static bool has_class(const struct tracing *tracing, int class_id) {
    for (int i = 0; i < tracing->track_count; i++)
        if (tracing->tracks[i].class_id == class_id)
            return true;
    return false;
}

bool video_score(const struct video_set *set, struct labelled_video *video, bool by_boxes,
                 struct video_sums *sums, struct status *status) {
    if (set->kind == VIDEO_SET_DAVIS)
        return contour_erase_void(video, status) && contour_score(video, sums, status) &&
               score_class(video, VIDEO_CLASS_ANY, by_boxes, sums, status);
    if (set->kind != VIDEO_SET_YTVIS)
        return score_class(video, VIDEO_CLASS_PERSON, by_boxes, sums, status) &&
               (video_set_class_of(set, "car") < 0 ||
                score_class(video, VIDEO_CLASS_CAR, by_boxes, sums, status));
    bool ok = true;
    for (int i = 0; ok && i < set->catalog.category_count; i++) {
        int class_id = set->catalog.categories[i].id;
        if (has_class(&video->truth, class_id) || has_class(&video->found, class_id))
            ok = score_class(video, class_id, by_boxes, sums, status);
    }
    return ok;
}

void video_sums_add(struct video_sums *total, const struct video_sums *part) {
    total->labelled += part->labelled;
    total->found += part->found;
    for (int i = 0; i < HOTA_LEVELS; i++) {
        total->hits[i] += part->hits[i];
        total->association[i] += part->association[i];
    }
    total->identity_hits += part->identity_hits;
    total->switches += part->switches;
    total->objects += part->objects;
    total->track_iou += part->track_iou;
    total->region += part->region;
    total->contour += part->contour;
}

static double mean_over_levels(const struct video_sums *sums, enum video_figure figure) {
    double sum = 0;
    for (int i = 0; i < HOTA_LEVELS; i++) {
        double detection = sums->hits[i] / fmax(sums->labelled + sums->found - sums->hits[i], 1);
        double association = sums->association[i] / fmax(sums->hits[i], 1);
        if (figure == VIDEO_HOTA)
            sum += sqrt(detection * association);
        else
            sum += figure == VIDEO_DET_A ? detection : association;
    }
    return sum / HOTA_LEVELS;
}

double video_figure(const struct video_sums *sums, enum video_figure figure) {
    double objects = fmax(sums->objects, 1);
    switch (figure) {
    case VIDEO_IDF1:
        return 2 * sums->identity_hits / fmax(sums->labelled + sums->found, 1);
    case VIDEO_SWITCHES:
        return sums->switches;
    case VIDEO_TRACK_IOU:
        return sums->track_iou / objects;
    case VIDEO_J_AND_F:
        return (sums->region + sums->contour) / 2 / objects;
    case VIDEO_J:
        return sums->region / objects;
    case VIDEO_F:
        return sums->contour / objects;
    default:
        return mean_over_levels(sums, figure);
    }
}

const char *video_figure_name(enum video_figure figure) {
    static const char *const names[VIDEO_FIGURE_COUNT] = {
        "HOTA", "DetA", "AssA", "IDF1", "switches", "track_IoU", "J&F", "J", "F"};
    return names[figure];
}
