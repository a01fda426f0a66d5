// What DETR and its descendants have in common, under the names that transformers gives it.
#pragma once

#include "engine/models/layers.h"

// RGB bytes, normalised as for ImageNet.
struct node *transformer_pixels(struct graph *graph, struct node *image);

// A constant that tells each position of a map where it is.
struct node *transformer_sine_positions(struct graph *graph, struct shape map);

// `x` attends by `queries`, and the result is added to it. `bias` may be NULL.
struct node *transformer_attend(const struct scope *layer, const char *name, int heads,
                                struct node *x, struct node *queries, struct node *keys,
                                struct node *values, struct node *bias);

// With its residual, and the norm that ends a layer.
struct node *transformer_feed_forward(const struct scope *layer, int hidden, struct node *x);
