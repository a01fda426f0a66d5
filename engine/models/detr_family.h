// DETR as the engine runs it: the base gives classes and boxes, and the adapter's heads give masks.
#pragma once

#include "engine/models/heads.h"
#include "engine/models/model.h"
#include "engine/models/unknown.h"

enum {
    PORT_FEATURES = PORT_FAMILY, // one for each enum feature
    PORT_MEMORY = PORT_FEATURES + FEATURE_MEMORY,
    PORT_MAPS = PORT_FEATURES + FEATURE_COUNT, // one for each of the heads' maps
    PORT_BOXES = PORT_MAPS + HEADS_MAP_COUNT,  // see struct detr_outputs

    // The tracks' pass takes these, which detr_tracks_guide makes,
    PORT_CARRIED,
    PORT_TRACK_PLACES,
    PORT_QUERY_PLACES,
    PORT_MEMORY_BIAS,
    PORT_TOKEN_BIAS,
    PORT_PAIRS,
    PORT_SCALES,
    // and gives these beside PORT_OWN_QUERIES.
    PORT_OWN_CLASSES,
    PORT_OWN_BOXES,
    PORT_AFFINITIES, // [slots, 1, static queries, 1]; above 0 where a track may adopt that answer

    PORT_ANSWERS,        // see struct unknown_outputs
    PORT_UNKNOWN_INPUTS, // for training, one for each enum unknown_input
    PORT_UNKNOWN_END = PORT_UNKNOWN_INPUTS + UNKNOWN_INPUT_COUNT,
    PORT_LOOKS = PORT_UNKNOWN_END, // a map for each enum look_level
};

extern const struct family detr_family;

// From a square image to what the network for unknown objects reads, if it has `parts`. NULL when
// out of memory.
struct graph *detr_unknown_inputs_graph(struct model *model, int side, unsigned parts);
// Likewise to what each level's whitening reads, at PORT_LOOKS.
struct graph *detr_look_inputs_graph(struct model *model, int side);
