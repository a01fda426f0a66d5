// How well a video's found tracks agree with its labelled ones, as the field's scorers reckon it.
// Safe on any thread.
#pragma once

#include "proto/video_set.h"
#include "train/ap.h"

enum { HOTA_LEVELS = 19 }; // of IoU, from 0.05 to 0.95

// Sums, so that videos add up as the reference scorers combine them. Start with a zeroed one.
struct video_sums {
    double labelled, found; // marks
    double hits[HOTA_LEVELS], association[HOTA_LEVELS];
    double identity_hits, switches;
    double objects, track_iou, region, contour; // the last three are sums over the objects
};

enum video_figure {
    VIDEO_HOTA,
    VIDEO_DET_A,
    VIDEO_ASS_A,
    VIDEO_IDF1,
    VIDEO_SWITCHES, // a count; the others are from 0 to 1
    VIDEO_TRACK_IOU,
    VIDEO_J_AND_F,
    VIDEO_J,
    VIDEO_F,
    VIDEO_FIGURE_COUNT,
};

// Compares by masks, or by boxes if `by_boxes` is set or there are no masks. J and F are worked out
// only for DAVIS, whose void pixels are first erased from the found masks.
bool video_score(const struct video_set *set, struct labelled_video *video, bool by_boxes,
                 struct video_sums *sums, struct status *status);

void video_sums_add(struct video_sums *total, const struct video_sums *part);
double video_figure(const struct video_sums *sums, enum video_figure figure);
const char *video_figure_name(enum video_figure figure);

// YouTube-VIS's AP and AR of whole tracks. The figures by size mean nothing.
bool video_ap(const struct video_set *set, double figures[AP_FIGURE_COUNT], struct status *status);
