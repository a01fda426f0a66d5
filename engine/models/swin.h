// Swin (Liu et al., 2021), as transformers' SwinBackbone saves it.
#pragma once

#include "engine/models/layers.h"

enum { SWIN_STAGES = 4 };

struct swin_config {
    int width; // of the first stage; each doubles it
    int window;
    double expansion; // of the feed-forward layers
    int depths[SWIN_STAGES], heads[SWIN_STAGES];
};

bool swin_config_parse(struct swin_config *config, json_t *json, struct status *status);

// Gives the tensors under `prefix` the names in the published files, where they have those that
// transformers 5 uses. False when out of memory.
bool swin_rename(struct tensors *tensors, const char *prefix);

// From normalised pixels to the maps of strides 4, 8, 16 and 32.
void swin_build(const struct scope *scope, const struct swin_config *config, struct node *pixels,
                struct node *stages[SWIN_STAGES]);
