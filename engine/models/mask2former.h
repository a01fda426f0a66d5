// Mask2Former (Cheng et al., 2022), as transformers' Mask2FormerForUniversalSegmentation saves it,
// and ROVIS's track queries on it.
#pragma once

#include "engine/models/swin.h"

enum {
    MASK2FORMER_LEVELS = 3, // of strides 32, 16 and 8
    MASK2FORMER_STRIDE = 4, // of the masks
};

struct mask2former_config {
    bool has_resnet;      // or else Swin
    bool projects_levels; // to a query's width
    struct swin_config swin;
    int feature_width, mask_width, width; // of the pixel decoder, of its result, and of a query
    int queries, labels, heads;
    struct {
        int layers, feed_forward;
    } encoder, decoder;
};

// What the pixel decoder leaves for the queries.
struct mask2former_memory {
    struct node *keys[MASK2FORMER_LEVELS], *values[MASK2FORMER_LEVELS];
    struct node *mask_features;
    struct node *shrunk[MASK2FORMER_LEVELS]; // the same at each level's size
};

// The queries between two layers of the decoder: the static ones, and then the tracks'.
struct mask2former_queries {
    struct node *values, *positions;
    struct node *blanks; // a bias of their attention to one another, or NULL
};

// Reads config.json's object, but for the labels.
bool mask2former_config_parse(struct mask2former_config *config, json_t *json,
                              struct status *status);
// Gives a checkpoint's tensors the names that the functions below look for.
bool mask2former_rename(const struct mask2former_config *config, struct tensors *tensors,
                        const char *file, struct status *status);

// From RGB bytes to the maps of strides 4, 8, 16 and 32.
void mask2former_backbone(const struct scope *base, const struct mask2former_config *config,
                          struct node *image, struct node *stages[SWIN_STAGES]);
struct mask2former_memory mask2former_encode(const struct scope *base,
                                             const struct mask2former_config *config,
                                             struct node *const stages[SWIN_STAGES]);

// Whether the functions below read a tensor. They are what training changes.
bool mask2former_is_decoders(const char *name);

// `tracks` is NULL or [1, 1, slots, width]. With it comes `blanks`, which is [1, 1, 1, all rows].
struct mask2former_queries mask2former_begin(const struct scope *base,
                                             const struct mask2former_config *config,
                                             struct node *tracks, struct node *blanks);
// Takes the queries through one layer.
void mask2former_refine(const struct scope *base, const struct mask2former_config *config,
                        const struct mask2former_memory *memory, int layer,
                        struct mask2former_queries *queries);

// The heads read the queries' values through one norm. A mask's logits are the products of its
// embedding with the mask features.
struct node *mask2former_norm(const struct scope *base, struct node *values);
struct node *mask2former_classes(const struct scope *base, const struct mask2former_config *config,
                                 struct node *normed);
struct node *mask2former_mask_embeddings(const struct scope *base,
                                         const struct mask2former_config *config,
                                         struct node *normed);
