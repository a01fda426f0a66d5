// Short labelled clips to learn tracking from: nearby frames of a labelled video, or a still that a
// simulated camera moves over, with objects pasted on it that part, cross and hide each other. A
// clip depends only on its seed. Safe on any thread.
#pragma once

#include "train/course.h"

enum { CLIP_FRAMES = 4, CLIP_MAX_OBJECTS = 48 };

// What one frame shows of one object.
struct clip_mark {
    bool seen;      // enough of it to be found
    struct box box; // in fractions of the frame
    struct rle mask;
};

struct clip {
    int object_count;
    const char *labels[CLIP_MAX_OBJECTS]; // the set's; NULL where it has no classes
    struct clip_frame {
        struct image image;
        struct clip_mark marks[CLIP_MAX_OBJECTS]; // by object
    } frames[CLIP_FRAMES];
};

// Fails if there is nothing to make clips from.
bool clips_check(const struct classroom *classroom, struct status *status);

// `clip` is zeroed, and needs clip_fini even after a failure.
bool clip_make(struct clip *clip, const struct classroom *classroom, uint64_t seed,
               struct status *status);
// The same for the first `frame_count` frames of one still, under a slow camera and with nothing
// pasted. The labels point into the set's categories.
bool clip_film(struct clip *clip, const struct classroom *classroom, const struct coco_image *image,
               int frame_count, bool upside_down, uint64_t seed, struct status *status);
void clip_fini(struct clip *clip);
