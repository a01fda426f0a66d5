// A bottleneck ResNet under torchvision's and timm's names. Its depths and widths are those of the
// tensors.
#pragma once

#include "engine/models/layers.h"

enum { RESNET_STAGES = 4 };

// Gives those names to the tensors under `prefix` that have transformers' own. False when out of
// memory.
bool resnet_rename(struct tensors *tensors, const char *prefix);

// The first convolution and the pool, on `bands` bands of rows in turn. The result is the same for
// any number, and the largest value on the way is that much smaller.
struct node *resnet_stem(const struct scope *scope, struct node *pixels, int bands);

// From normalised pixels to the maps of strides 4, 8, 16 and 32.
void resnet_build(const struct scope *scope, struct node *pixels,
                  struct node *stages[RESNET_STAGES]);
