// A model is a frozen base, read from a checkpoint as published, and an adapter that holds what
// visd has trained. This file loads both, and has the base's family build a frame's graphs.
#pragma once

#include <limits.h>

#include "engine/models/family.h"
#include "engine/models/int8.h"
#include "engine/models/teachable.h"

struct model {
    const struct family *family;
    void *own; // the family's
    struct {
        int width;   // of a query
        int queries; // the static ones
        int labels;  // not counting "no object", which comes last
    } config;
    bool has_track_queries;
    const float *unknown_query; // `describe` gets it with an unknown object; NULL if it finds none
    struct teachable teachable; // zeroed unless an engine runs the model

    json_t *json;                 // config.json, which the labels point into
    struct engine_class *classes; // by rising id
    int class_count;

    struct tensors base, adapter;
    char base_file[PATH_MAX], adapter_file[PATH_MAX];
    char base_hash[TENSORS_HASH_SIZE];

    enum type type;             // of values that are not rounded to 8 bits
    bool int8;                  // whether the others are
    struct int8_probes *probes; // while the ranges of those are being measured, else NULL
};

// Loads the base into a zeroed model. The adapter is left empty.
bool model_load_base(struct model *model, const char *folder, struct status *status);
// Loads an adapter that was trained on this base; with a NULL path, the one built in, if the
// family needs one.
bool model_load_adapter(struct model *model, const char *path, struct status *status);
// Writes the adapter, marked with its format's version and its base.
bool model_save_adapter(struct model *model, const char *path, struct status *status);
// Whether the file can be read, and is an adapter of any version for any base.
bool model_file_is_adapter(const char *path);
void model_fini(struct model *model);

// Sets how the graphs of a loaded base compute on this CPU.
bool model_set_precision(struct model *model, enum precision precision, struct status *status);
const char *model_precision_name(const struct model *model);

// Fills in the likeliest class from a row of PORT_CLASSES, and returns the probability of none.
float model_classify(const struct model *model, const float *logits, struct detection *detection);

static inline bool model_is_teachable(const struct model *model) {
    return model->teachable.has_looks && model->unknown_query;
}

// Each graph is NULL when out of memory, and may have failed. family.h lists their ports.

// For training, it stops before the first weight that is trained.
struct graph *model_encode_graph(struct model *model, int width, int height, bool for_training);
// The same for a frame whose unknown objects are wanted, and perhaps its looks too.
struct graph *model_encode_unknown_graph(struct model *model, int width, int height, bool looks);
// With room for `slots` track queries.
struct graph *model_decode_graph(struct model *model, const struct graph *encode, int slots);
// Only for a family that has one. With `random`, it creates the weights that the adapter lacks.
struct graph *model_follow_graph(struct model *model, const struct graph *encode,
                                 const struct graph *decode, int slots, struct random *random);
// For `count` chosen queries. With `random`, the graph is the one to train: it follows an encoder
// made for training, and creates the weights that the adapter lacks.
struct graph *model_describe_graph(struct model *model, const struct graph *encode, int count,
                                   struct random *random);

struct node *model_image_input(struct graph *graph, int width, int height);

// Where a family's layers find their weights.
struct scope model_base_scope(struct model *model, struct graph *graph);
struct scope model_adapter_scope(struct model *model, struct graph *graph, struct random *random);
