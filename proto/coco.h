// Labelled images in COCO's instance format. A loaded set is read-only, so any thread may use it.
#pragma once

#include <jansson.h>
#include <limits.h>

#include "base/buffer.h"
#include "proto/rle.h"

#define COCO_MAX_FILE_BYTES ((size_t)2 << 30)

struct coco_category {
    int id;
    char *name;
};

struct coco_annotation {
    int category_id;
    bool crowd;
    double area;     // as the file states it, or else the mask's
    struct rle mask; // polygons are filled at load, pixel for pixel as pycocotools fills them
};

struct coco_image {
    int64_t id;
    char *path;          // the folder of images joined to the file's name
    struct buffer bytes; // of that file, if the set holds them itself, in base64, as "data"
    int width, height;
    struct coco_annotation *annotations; // in the file's order
    int annotation_count;
};

struct coco_set {
    char *path;                // of the annotations file
    struct coco_image *images; // by rising id
    int image_count;
    struct coco_category *categories; // by rising id
    int category_count;
};

// `path` is an annotations file, or a folder that holds exactly one (also under annotations/).
json_t *coco_file_load(const char *path, char file[static PATH_MAX], struct status *status);
// With a NULL `image_folder` the images are looked for in the usual places beside that file.
bool coco_set_read(struct coco_set *set, const json_t *root, const char *file,
                   const char *image_folder, struct status *status);
void coco_set_fini(struct coco_set *set);

// ---- For formats that build on this one ----

// Reads the list "categories", which is not empty.
bool coco_read_categories(struct coco_set *set, const json_t *records, struct status *status);
// Reads an annotation's "category_id", which must be one of the set's, and its "iscrowd".
bool coco_read_label(const struct coco_set *set, const json_t *record, int *category_id,
                     bool *crowd, struct status *status);
// The folder near `file` that holds the image `name`, or else the file's own, as a new string.
char *coco_find_images(const char *file, const char *name);
// Where that image is, as a new string. Its name may be absolute, or have Windows' backslashes.
char *coco_image_path(const char *folder, const char *name);

// The place of a category in `set->categories`, or -1.
int coco_set_find_category(const struct coco_set *set, int64_t id);

// ---- Results ----

// One entry of a results file.
struct coco_detection {
    int image_index; // into coco_set.images
    int category_id; // need not be one of the set's
    double score;
    double area; // the mask's; or, as in pycocotools, the box's if the file's first entry has one
    struct rle mask;
};

struct coco_results {
    struct coco_detection *detections; // in the file's order
    size_t count;
};

// Reads a results file: an array of image_id, category_id, score and segmentation.
bool coco_results_load(struct coco_results *results, const struct coco_set *set, const char *path,
                       struct status *status);
void coco_results_fini(struct coco_results *results);
