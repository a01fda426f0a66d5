// DETR (Carion et al., 2020), as transformers' DetrForObjectDetection saves it.
#pragma once

#include "engine/models/layers.h"

struct detr_config {
    int width; // of every token
    int queries;
    int labels; // not counting "no object", which comes last
    struct detr_stack {
        int layers, heads, feed_forward;
    } encoder, decoder;
};

// What the encoder leaves for the decoder and the heads.
enum feature {
    FEATURE_PIXELS,
    FEATURE_STRIDE_4,
    FEATURE_STRIDE_8,
    FEATURE_STRIDE_16,
    FEATURE_MEMORY,
    FEATURE_COUNT,
    FEATURE_STRIDE_32 = FEATURE_COUNT, // only teaching reads it
    FEATURE_ALL
};

// One row for each query, all in fp32.
struct detr_outputs {
    struct node *queries;
    struct node *classes; // logits
    struct node *boxes;   // centre x, centre y, width, height, in fractions of the image
};

struct detr_tokens {
    struct node *values, *positions;
};

// What the decoder's tokens attend to. All but the memory is optional.
struct detr_view {
    struct node *memory, *memory_bias;
    struct detr_tokens others; // seen besides the tokens themselves, and before them
    struct node *token_bias;
};

// Reads config.json's object, but for the labels.
bool detr_config_parse(struct detr_config *config, json_t *json, struct status *status);

// `image` is RGB bytes. `earlier` gets the outputs of the encoder's layers before its last, the
// latest first, as far as there is room.
void detr_encode(const struct scope *base, const struct detr_config *config, struct node *image,
                 struct node *features[FEATURE_ALL], struct node **earlier, int room);
struct detr_outputs detr_decode(const struct scope *base, const struct detr_config *config,
                                struct node *memory);
// Takes any tokens through the decoder's layers from `first_layer` on.
struct detr_outputs detr_refine(const struct scope *base, const struct detr_config *config,
                                int first_layer, struct detr_tokens tokens,
                                const struct detr_view *view);
