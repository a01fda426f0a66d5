// A model is a frozen base, read from a checkpoint as published, and an adapter that holds the
// heads. This file loads both and joins them into the graphs of a frame's three steps.
#pragma once

#include <limits.h>

#include "engine/engine.h"
#include "engine/models/heads.h"
#include "engine/models/int8.h"

// The buffers that pass between the graphs and the host.
enum port {
    PORT_IMAGE,

    PORT_FEATURES, // one for each enum feature
    PORT_MEMORY = PORT_FEATURES + FEATURE_MEMORY,
    PORT_MAPS = PORT_FEATURES + FEATURE_COUNT, // one for each of the heads' maps

    PORT_QUERIES = PORT_MAPS + HEADS_MAP_COUNT, // struct detr_outputs
    PORT_CLASSES,
    PORT_BOXES,

    PORT_WINDOWS, // of the chosen queries
    PORT_CHOSEN,  // their rows of PORT_QUERIES

    PORT_LOGITS, // struct heads_outputs
    PORT_QUALITY,
    PORT_EMBEDDING,
    PORT_COUNT,
};

struct model {
    struct detr_config config;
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
// Loads an adapter that was trained on this base; with a NULL path, the one built in.
bool model_load_adapter(struct model *model, const char *path, struct status *status);
// Writes the adapter, marked with its format's version and its base.
bool model_save_adapter(struct model *model, const char *path, struct status *status);
void model_fini(struct model *model);

// Sets how the graphs compute on this CPU.
bool model_set_precision(struct model *model, enum precision precision, struct status *status);
const char *model_precision_name(const struct model *model);

// Each graph is NULL when out of memory, and may have failed.

// From the image to the memory and the heads' maps, or else, for training, to all the features.
struct graph *model_encode_graph(struct model *model, int width, int height, bool for_training);
// From the memory to every query's class and box.
struct graph *model_decode_graph(struct model *model, const struct graph *encode);
// From the maps and `count` chosen queries to their masks. With `random`, the graph is the one to
// train: it starts from the features, and creates the weights that the adapter lacks.
struct graph *model_describe_graph(struct model *model, const struct graph *encode, int count,
                                   struct random *random);
