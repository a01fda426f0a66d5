// Mask average precision and recall by COCO's protocol, equal to what pycocotools computes. A
// scorer keeps a few bytes for each detection and no masks, and is owned by one thread.
#pragma once

#include "base/buffer.h"
#include "proto/coco.h"

// In the order of pycocotools' summary. AR_N allows N detections for each image and category.
enum ap_figure {
    AP_MEAN, // over the IoU thresholds 0.50 to 0.95
    AP_50,
    AP_75,
    AP_SMALL,
    AP_MEDIUM,
    AP_LARGE,
    AR_1,
    AR_10,
    AR_100,
    AR_SMALL,
    AR_MEDIUM,
    AR_LARGE,
    AP_FIGURE_COUNT,
};

// Start with `struct ap_scorer scorer = {.set = &set};`.
struct ap_scorer {
    const struct coco_set *set; // borrowed
    bool whole_crowds;          // a crowd has an IoU like any object, as in YouTube-VIS
    struct buffer verdicts;     // private
};

// Judges detections, in any order, but all those of one image in one call. Of equal scores the
// earlier wins. Categories that the set lacks are left out.
bool ap_add(struct ap_scorer *scorer, const struct coco_detection *detections, size_t count,
            struct status *status);

// Figures from 0 to 1 over the whole set; NaN where it has no object to find.
bool ap_summarize(struct ap_scorer *scorer, double figures[AP_FIGURE_COUNT], struct status *status);

const char *ap_figure_name(enum ap_figure figure);
// Appends a line with the figure's name and its value in percent, or "-".
void ap_write_figure(const double figures[AP_FIGURE_COUNT], enum ap_figure figure,
                     struct buffer *text);
void ap_fini(struct ap_scorer *scorer);
