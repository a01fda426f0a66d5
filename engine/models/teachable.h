// The part of an adapter that teaching needs: the whitening that makes looks, exemplars of the
// classes that it knows, and the classes that `visd train` has added to it.
#pragma once

#include "engine/models/layers.h"
#include "engine/taught.h"

// A linear layer for each level, named by its number.
#define LOOKS_PREFIX "looks."
#define LOOKS_EXEMPLARS_TENSOR LOOKS_PREFIX "exemplars" // [count, LOOK_SIZE]
// A struct taught_class for each added class, and their exemplars. The note is a JSON list of their
// labels.
#define ADDED_PREFIX "classes."
#define ADDED_CLASSES_TENSOR ADDED_PREFIX "weights"
#define ADDED_EXEMPLARS_TENSOR ADDED_PREFIX "exemplars"
#define ADDED_LABELS_NOTE "classes"

enum { TEACHABLE_MAX_ADDED = 256, TEACHABLE_FIRST_ADDED_ID = 500 };

// Zeroed, it cannot be taught. It borrows from the adapter.
struct teachable {
    bool has_looks;
    struct look *exemplars;
    int exemplar_count;
    json_t *labels;
    struct sought added[TEACHABLE_MAX_ADDED];
    int added_count;
    struct engine_class *classes; // the base's, and then the added ones
};

bool teachable_init(struct teachable *teachable, const struct tensors *adapter,
                    const struct engine_class *base, int base_count, struct status *status);
void teachable_fini(struct teachable *teachable);

// What the whitening reads of a stage of the base.
struct node *teachable_input(struct graph *graph, struct node *stage);
// From that stage to a level's map, in fp32. Each of its cells has a length of sqrt(channels).
struct node *teachable_map(const struct scope *adapter, enum look_level level, struct node *stage);
