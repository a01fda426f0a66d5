// What the heads learn from: augmented views of labelled images, as the frozen base sees them.
//
// Views come in pairs of one image, so that the embedding has two looks at each object. Pair n
// depends only on the seed and on n, so a resumed run sees what an unbroken one would.
#pragma once

#include "engine/models/detr_family.h"
#include "train/course.h"

// One query of a view, and the object that it is nearest to.
struct example {
    int query;
    struct box box;                            // in fractions of the view
    const struct coco_annotation *truth;       // NULL if it is near none
    float truth_area;                          // what the view shows of it, as a share of the view
    enum { FIT_POOR, FIT_GOOD, FIT_BEST } fit; // each object has at most one best query
};

struct view {
    const struct coco_image *image;
    struct box window; // in the image's pixels
    bool mirrored;
    void *ports[PORT_COUNT]; // the base's outputs
    struct example *examples;
    int example_count;
    struct workspace memory;
};

struct views;

struct views *views_create(struct classroom *classroom, struct status *status);
void views_destroy(struct views *views);

// The graph whose outputs fill a view's ports.
const struct graph *views_graph(const struct views *views);

// Overwrites two views, which are zeroed or were made before. For each of OpenMP's threads.
bool views_make_pair(const struct views *views, int64_t number, struct view pair[2],
                     struct status *status);
void view_fini(struct view *view);

// Most of an image, a little stretched, in whole pixels.
struct box view_choose_window(int image_width, int image_height, struct random *random);

// Moves each edge by about `share` of the box's side.
struct box view_jitter(struct box box, float share, struct random *random);

// The share of each of the mask's cells, over `window` of the view, that `truth` covers.
bool view_draw_truth(const struct view *view, const struct rle *truth, struct box window,
                     float cells[HEADS_MASK_CELLS], struct status *status);

// Reads a labelled image, which must have the size that its labels state.
bool labelled_image_load(const struct coco_image *labels, struct image *image,
                         struct status *status);
