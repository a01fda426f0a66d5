// The tracks of one video, as a person labelled them or as a tracker found them. Plain data: safe
// on any thread.
#pragma once

#include "proto/rle.h"

enum { TRACING_MAX_TRACKS = 20000, TRACING_MAX_FRAMES = 1000000 };

struct traced_track {
    int64_t id;
    int class_id;
    double score;
    bool crowd;
    int mark_count;
    bool thinned; // it had marks before tracing_thin
};

// What a labelled mark means for a found one that lies on it.
enum mark_role {
    MARK_OBJECT,
    MARK_SKIPPED,    // it need not be found, and finding it is wrong
    MARK_DISTRACTOR, // it need not be found, and finding it costs nothing
    MARK_REGION,     // nothing here is labelled
};

// One track in one frame.
struct mark {
    int frame; // from 0
    int track; // an index into the tracks
    enum mark_role role;
    int line;                   // of a text file, for messages
    double x, y, width, height; // in pixels
    struct rle mask;            // zeroed if there is only a box
};

// A zeroed struct is empty and ready.
struct tracing {
    struct traced_track *tracks;
    struct mark *marks; // after tracing_sort: by frame, then by track
    int track_count, mark_count;
    void *index; // a tree of <search.h>, for tracing_track
};

void tracing_fini(struct tracing *tracing);

// The index of the track that was added with this id and class, which is done now if there is
// none; -1 on failure.
int tracing_track(struct tracing *tracing, int64_t id, int class_id, struct status *status);

// Takes over the mark's mask, even on failure. A mark with a mask gets the mask's box.
bool tracing_add(struct tracing *tracing, struct mark mark, struct status *status);

void tracing_sort(struct tracing *tracing);

// Keeps frames 0, `every`, 2 x `every` and so on, and numbers them 0, 1, 2.
void tracing_thin(struct tracing *tracing, int every);

// The marks of one frame.
struct marks {
    struct mark *items;
    int count;
};

struct marks tracing_frame(const struct tracing *tracing, int frame);
