// One class of one video, boiled down to the overlaps between labelled objects and found tracks,
// which is all that most scores need. For the files behind train/video_scores.h.
#pragma once

#include "train/video_scores.h"

// A possible pair of a one-to-one choice.
struct pair {
    int row, column;
    double gain;
    bool chosen;
};

// Marks the pairs whose gains add up to the most. `pairs` are the first members of `count` structs
// of `stride` bytes.
bool pairs_choose(struct pair *pairs, int count, size_t stride, struct status *status);

// An object and a track that meet in some frame: the pair's row and column index their tracings.
struct link {
    struct pair pair;
    double sum; // for a score's own use
};

// An object and a track in one frame, with an IoU above 0.
struct overlap {
    struct pair pair; // their places among the frame's marks
    int object, track, link;
    double iou;
};

// A frame in which something is both labelled and found.
struct round {
    struct overlap *overlaps;
    int count;
};

struct contest {
    int object_count, track_count;
    int *object_frames, *track_frames; // in how many each one counts; 0 for other classes
    struct overlap *overlaps;          // by frame
    struct round *rounds;
    struct link *links;
    int overlap_count, round_count, link_count;
};

// Leaves out the found marks that a distractor or an unlabelled region excuses.
bool contest_init(struct contest *contest, const struct labelled_video *video, int class_id,
                  bool by_boxes, struct status *status);
void contest_fini(struct contest *contest);

// Adds DAVIS's J and F, which need the masks themselves.
bool contour_score(struct labelled_video *video, struct video_sums *sums, struct status *status);

// Erases the labels' void pixels from the found masks.
bool contour_erase_void(struct labelled_video *video, struct status *status);

double mark_iou(const struct mark *a, const struct mark *b, bool by_boxes);
