// What the queries for unknown objects learn from, and are then tested on.
//
// Labels exist only for known things, so two kinds of stranger are made of them. Every fifth
// category is hidden: its objects count as unlabelled, until the score is fitted on them. And half
// of the scenes are strange: upside down and in the wrong colours, so the base recognises little.
#pragma once

#include "train/clips.h"

struct scenes {
    const struct classroom *classroom;
    float *weights; // by category: how much an object counts; less if common, and 0 if hidden
    int *lessons, lesson_count; // indexes of images, shuffled
    int *tests, test_count;     // of those that hold a hidden object, and are never trained on
};

// `scenes` needs scenes_fini even after a failure.
bool scenes_init(struct scenes *scenes, const struct classroom *classroom, struct status *status);
void scenes_fini(struct scenes *scenes);

// Scene `number` of an image, as clip_film makes it. Safe on any thread.
bool scenes_make(const struct scenes *scenes, int image, int64_t number, int frame_count,
                 bool always_strange, struct clip *clip, struct status *status);

// The weight of one of a scene's objects.
float scenes_weight(const struct scenes *scenes, const struct clip *clip, int object);
