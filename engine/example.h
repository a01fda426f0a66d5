// An example of a class is a small picture of an object and its surroundings. The engine studies it
// in a few views, since the base's features change with an object's size. Safe on any thread.
#pragma once

#include "engine/engine.h"
#include "engine/looks.h"

enum {
    EXAMPLE_MAX_SIDE = 384, // of its picture
    EXAMPLE_LEAST_BOX = 4,  // pixels of that picture, each way
    EXAMPLE_VIEWS = 3,
    EXAMPLE_VIEW_SIDE = 320,
};

// Cuts an example out of a frame of `width` x `height`, of which `image` is a copy at any size.
// `box` is in fractions: of the frame, and afterwards of `picture`.
bool example_cut(const struct image *image, int width, int height, struct box *box,
                 struct image *picture, struct status *status);

// An example on its way through the engine. It must stay in its place. Zeroed, it holds nothing.
struct example_views {
    struct image images[EXAMPLE_VIEWS];
    struct sitting sittings[EXAMPLE_VIEWS];
    struct engine_job jobs[EXAMPLE_VIEWS];
};

// Readies the jobs, which fill in `studies` when they are run.
bool example_views_init(struct example_views *views, const struct image *picture, struct box box,
                        const struct engine_info *model, struct study studies[EXAMPLE_VIEWS],
                        struct status *status);
// Whether all the jobs succeeded.
bool example_views_check(const struct example_views *views, struct status *status);
void example_views_fini(struct example_views *views);
