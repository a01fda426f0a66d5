// What the course of track queries needs of a family of models: how to run it on a frame with some
// tracks, how well a query fits an object, and the losses. All else is ROVIS's, in track_course.c.
#pragma once

#include "train/clips.h"

enum { TUTOR_SLOTS = 16, NO_OBJECT = -1 };

// Something in a clip that a query may answer for.
struct quarry {
    const struct clip_mark *mark; // in this frame
    int class_id;                 // the model's, or -1 if it has none for it
};

// One query in one frame. The static ones come first, then one for each track that was offered.
struct answer {
    struct track_query carry; // what a track takes from it to the next frame
    float probability;        // of its best class
    int class_id;             // that class
    int object;               // which the course has matched it with, or NO_OBJECT
};

struct tutor_scores {
    float class_loss, shape_loss, iou_sum; // the last over the tracks whose objects were seen
    int tracks, seen, kept;                // the last are those seen that stayed on their object
};

// One clip's share of a step. One thread works at a desk at a time.
struct desk {
    void **ports; // the model's, the tutor's, and from TUTOR_BY_WEIGHTS on the adapter's gradients
    struct workspace workspace, outputs;
    void *scratch; // the tutor's; freed with the desk
    struct random random;

    const void *memo; // of the frame
    struct quarry objects[CLIP_MAX_OBJECTS];
    int object_count;
    struct track_query tracks[TUTOR_SLOTS];
    int track_count;

    struct answer *answers;
    struct tutor_scores scores;
};

enum { TUTOR_PORTS = PORT_COUNT, TUTOR_BY_WEIGHTS = TUTOR_PORTS + 64 };

struct tutor {
    const char *model_type;
    size_t state_bytes; // zeroed at first

    // Returns the program that is trained, which stays the tutor's; or NULL.
    const struct program *(*begin)(void *state, struct classroom *classroom, struct status *status);
    void (*end)(void *state);
    // Of what `study` returns. NULL where that is small beside the frame's pixels.
    size_t (*memo_bytes)(const void *state);

    // The rest run on any thread.

    // Runs what is frozen on a frame, and returns what it needs of that as one block; or NULL.
    void *(*study)(const void *state, const struct clip_frame *frame, int object_count,
                   struct workspace *workspace, struct status *status);
    // Fills in desk->answers but for their objects.
    bool (*answer)(const void *state, struct desk *desk, struct status *status);
    // How much is gained by matching a static query with an object; not above 0 to rule it out.
    float (*gain)(const void *state, struct desk *desk, int row, int object);
    // Scores the matched answers, and leaves the gradients at the ports unless it clears `learnt`.
    bool (*correct)(const void *state, struct desk *desk, bool *learnt, struct status *status);
};

extern const struct tutor detr_tutor, mask2former_tutor;
