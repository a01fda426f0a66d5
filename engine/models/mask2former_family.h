// Mask2Former as the engine runs it. It needs no adapter; one that it is given holds a whole
// decoder, trained to take track queries.
#pragma once

#include "engine/models/mask2former.h"
#include "engine/models/model.h"

enum {
    // struct mask2former_memory
    PORT_LEVEL_KEYS = PORT_FAMILY,
    PORT_LEVEL_VALUES = PORT_LEVEL_KEYS + MASK2FORMER_LEVELS,
    PORT_SHRUNK_FEATURES = PORT_LEVEL_VALUES + MASK2FORMER_LEVELS,
    PORT_MASK_FEATURES = PORT_SHRUNK_FEATURES + MASK2FORMER_LEVELS,

    PORT_TRACKS, // [1, 1, slots, width]
    PORT_BLANKS, // [1, 1, 1, rows]: an attention bias that hides the slots not in use
};

// Its model's `own` is a struct mask2former_config.
extern const struct family mask2former_family;

// Adds the decoder to a graph, with its inputs at their ports. Returns the last layer's queries.
// `all` is NULL, or gets the first ones and then each layer's, as one sequence.
struct node *mask2former_decoder(struct model *model, struct graph *graph,
                                 const struct graph *encode, int slots, struct node **all);
// Writes the tracks' two ports into `room`, of mask2former_carried_count() floats.
void mask2former_carry(const struct model *model, const struct track_query *tracks, int count,
                       int slots, float *room, void **ports);
size_t mask2former_carried_count(const struct model *model, int slots);
// Where the decoder's weights are: in the adapter, if there is one.
struct scope mask2former_decoder_scope(struct model *model, struct graph *graph);
