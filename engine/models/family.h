// A family is an architecture: all that the engine needs to know of it, in one table. To add one,
// write its table and list it in model.c.
//
// A frame takes three graphs. `encode` holds all that needs no query, `decode` gives each query's
// class, and `describe` makes the masks of the few queries that the host has chosen.
#pragma once

#include "engine/engine.h"
#include "engine/graph/graph.h"

struct model;
struct random;

// The buffers that pass between the graphs and the host. Those that the host touches are fp32.
enum port {
    PORT_IMAGE, // RGB bytes

    // Decoding has a row for each static query, and then one for each slot of a track.
    PORT_QUERIES,     // [1, 1, rows, width]
    PORT_CLASSES,     // [1, 1, rows, labels + 1], logits
    PORT_OWN_QUERIES, // [1, 1, slots, width]: the tracks' rows, where `follow` makes them

    // Describing has an item for each query of a group.
    PORT_CHOSEN,    // their rows of PORT_QUERIES
    PORT_WINDOWS,   // their detections' windows
    PORT_LOGITS,    // [group, height, width, 1], over the window
    PORT_QUALITY,   // one value for `finish`; optional
    PORT_EMBEDDING, // ENGINE_EMBEDDING_SIZE, of any length

    PORT_FAMILY, // the first of those that a family names itself
    PORT_COUNT = PORT_FAMILY + 40,
};

// A query that may be an object.
struct detection {
    int query;   // its row, or -1 for an unknown object
    int adopter; // the track, from 1, that takes this static query's answer for its own; or 0
    int class_index;
    bool by_look; // see struct instance; its cues are then those of search.h
    bool on_top;  // of one found by its look: it lies on a much larger known object
    float probability;
    struct box box, window; // in fractions of the image; its mask will cover the window
    float cues[ENGINE_CUE_COUNT];
};

// What the host has of one frame.
struct findings {
    const struct engine_job *job;
    void **ports;
    const struct detection *detections; // what `detect` listed, once the frame is decoded
    int count;
};

struct family {
    const char *model_type; // as config.json has it
    bool needs_adapter;     // and with it comes int8, whose ranges an adapter holds
    int group;              // how many queries one run of `describe` takes
    float min_score;        // see struct engine_info

    // Reads config.json into model->config and into model->own, which is `own_bytes` of zeros.
    size_t own_bytes;
    bool (*configure)(struct model *model, struct status *status);
    // Each is optional, and is called once its file is loaded: to check it, and put it in order.
    bool (*take_base)(struct model *model, struct status *status);
    bool (*take_adapter)(struct model *model, struct status *status);

    // Each fills an empty graph. See model.h.
    void (*encode)(struct model *model, struct graph *graph, struct node *image, bool for_training);
    void (*decode)(struct model *model, struct graph *graph, const struct graph *encode, int slots);
    void (*describe)(struct model *model, struct graph *graph, const struct graph *encode,
                     int count, struct random *random);

    // NULL, or lists the static queries that may be objects, for the functions below. Returns their
    // number.
    int (*detect)(const struct model *model, const struct findings *frame,
                  struct detection *detections);

    // NULL, or an `encode` that also looks for unknown objects, and with `looks` gives those too.
    void (*encode_unknown)(struct model *model, struct graph *graph, struct node *image,
                           bool looks);
    // With that: fills in the job's study, or else lists what it finds of the sought classes.
    // Returns their number, or -1 when out of memory.
    int (*search)(const struct model *model, const struct graph *encode,
                  const struct findings *frame, const struct sought *sought, int sought_count,
                  struct detection *found);

    // NULL where `decode` takes the track queries. Else they have a fourth graph, to run after it.
    void (*follow)(struct model *model, struct graph *graph, const struct graph *encode,
                   const struct graph *decode, int slots, struct random *random);
    // Fills in the inputs by which `graph`, one of those two, takes the job's tracks. They lie in
    // one block, which the caller frees. NULL when out of memory.
    float *(*guide)(const struct model *model, const struct graph *graph,
                    const struct findings *frame);

    // Lists the queries that deserve a mask, and returns their number, or -1 when out of memory.
    // There is room for every row, and for the job's max_unknown.
    int (*choose)(const struct model *model, const struct findings *frame,
                  struct detection *chosen);
    // Scores an instance that has all else filled in. It may also narrow its box and its mask.
    void (*finish)(const struct model *model, const struct detection *detection, float quality,
                   struct instance *instance);
};
