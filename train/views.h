// What the heads learn from: augmented views of labelled images, as the frozen base sees them.
//
// Views come in pairs of one image, so that the embedding has two looks at each object. Pair n
// depends only on the seed and on n, so a resumed run sees what an unbroken one would. The base
// costs three times what the heads do, so the latest pairs are kept and each is used several times.
#pragma once

#include "engine/cpu/program.h"
#include "engine/models/model.h"
#include "proto/coco.h"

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

struct views_config {
    struct cpu *cpu;
    struct model *model;
    const struct coco_set *set;
    const bool *held_back; // by image; these are never shown
    uint64_t seed;
    int side;       // of a view, in pixels
    int pair_count; // how many are kept
    int threads;
};

struct views;

struct views *views_create(const struct views_config *config, struct status *status);
void views_destroy(struct views *views);

// The graph whose outputs fill a view's ports.
const struct graph *views_graph(const struct views *views);

// Makes the pairs from `first` to first + pair_count - 1 ready. `first` never falls.
bool views_advance(struct views *views, int64_t first, struct status *status);
// Two views.
const struct view *views_pair(const struct views *views, int64_t number);

// The share of each of the mask's cells, over `window` of the view, that `truth` covers.
bool view_draw_truth(const struct view *view, const struct rle *truth, struct box window,
                     float cells[HEADS_MASK_CELLS], struct status *status);

// Reads a labelled image, which must have the size that its labels state.
bool labelled_image_load(const struct coco_image *labels, struct image *image,
                         struct status *status);
