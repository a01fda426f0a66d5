// Labelled videos, and a tracker's results on them, in the layouts that the field's benchmarks use.
// A set is read and checked whole, and every failure names the file and the record.
#pragma once

#include "proto/coco.h"
#include "proto/tracing.h"

enum video_set_kind {
    VIDEO_SET_NONE,
    VIDEO_SET_YTVIS, // also OVIS and UVO
    VIDEO_SET_DAVIS,
    VIDEO_SET_MOTS,
    VIDEO_SET_MOT,
};

// Classes, as MOTS numbers them. MOT has only people, and DAVIS has no classes.
enum { VIDEO_CLASS_ANY = 0, VIDEO_CLASS_CAR = 1, VIDEO_CLASS_PERSON = 2, VIDEO_CLASS_IGNORE = 10 };

struct labelled_video {
    int64_t id; // in YouTube-VIS
    char *name;
    int width, height, frame_count;
    double fps;   // as the set states it, or else as is usual for its kind
    char **paths; // of each frame's image
    struct tracing truth;
    struct tracing found; // empty until results are loaded or a tracker fills it
};

struct video_set {
    enum video_set_kind kind;
    struct labelled_video *videos; // by name, or in YouTube-VIS by id
    int video_count;
    struct coco_set catalog; // only the categories, and only in YouTube-VIS
};

// Reads a folder in the layout of DAVIS, MOTS or MOT. For any other path it succeeds, and leaves
// the kind VIDEO_SET_NONE.
bool video_set_load_folder(struct video_set *set, const char *path, struct status *status);

// Reads what coco_file_load gave, if that has the list "videos"; otherwise as above.
bool video_set_read_json(struct video_set *set, const json_t *root, const char *file,
                         const char *image_folder, struct status *status);

// Reads any labelled set, into whichever of the two zeroed structs fits it.
bool video_set_or_stills_load(struct video_set *videos, struct coco_set *stills, const char *path,
                              const char *image_folder, struct status *status);

// Fills each video's `found` from results in the set's own format.
bool video_set_load_results(struct video_set *set, const char *path, struct status *status);

// Keeps only frames 0, `every`, 2 x `every` and so on, of the images, labels and results.
void video_set_thin(struct video_set *set, int every);

// The set's class for one of a model's labels, or -1 if the set does not label such objects.
int video_set_class_of(const struct video_set *set, const char *label);
// The name of a class that the set labels, or NULL if it has no classes.
const char *video_set_label_of(const struct video_set *set, int class_id);

void video_set_fini(struct video_set *set);
