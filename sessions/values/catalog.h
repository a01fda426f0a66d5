// The model as one owner sees it: its own classes, and then every class that the owner has taught.
// A forgotten class keeps its place, so an index means the same in each later catalog.
//
// A catalog never changes, and any thread may read it. Holding it is for the loop's thread.
#pragma once

#include "engine/taught.h"
#include "sessions/values/specimen.h"

enum { CATALOG_FIRST_ID = 1000 };

struct catalog {
    struct engine_info model;
    struct sought *sought; // the classes that have studied examples
    int sought_count;
    uint64_t serial; // differs from that of the owner's last one

    int holders;
    struct engine_class *classes;
    bool *forgotten;
    struct taught_class *fitted;
};

// `labels` are those of the ids from CATALOG_FIRST_ID on, and their texts must outlive every
// result. It has one holder.
struct catalog *catalog_create(const struct engine_info *model, const char *const *labels,
                               int label_count, struct specimen *const *specimens,
                               int specimen_count, struct status *status);

// Both accept NULL.
struct catalog *catalog_hold(struct catalog *catalog);
void catalog_let_go(struct catalog *catalog);

// The index of a class among the model's, or ENGINE_UNKNOWN.
int class_find(const struct engine_info *model, int class_id);
// The same by label, in any case. A taught class goes before one of the model's own.
int class_find_label(const struct engine_info *model, const char *label);
// The class at an index, which may be ENGINE_UNKNOWN.
const struct engine_class *class_at(const struct engine_info *model, int class_index);

static inline bool class_is_taught(const struct engine_info *model, int class_id) {
    return model->forgotten && class_id >= CATALOG_FIRST_ID;
}

static inline bool class_is_forgotten(const struct engine_info *model, int class_index) {
    return model->forgotten && class_index != ENGINE_UNKNOWN && model->forgotten[class_index];
}

// An instance may come from an earlier catalog, whose class has since been forgotten or lost.
static inline bool class_is_gone(const struct engine_info *model, int class_index) {
    return class_index >= model->class_count || class_is_forgotten(model, class_index);
}

// Whether the model's own ids are all below those of taught classes.
static inline bool model_leaves_ids(const struct engine_info *model) {
    return model->classes[model->class_count - 1].id < CATALOG_FIRST_ID;
}
