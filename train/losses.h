// Each loss returns its value and writes its gradient, both already multiplied by `weight`.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/box.h"

// Cross-entropy of one logit against a target from 0 to 1.
float loss_cross_entropy(float logit, float target, float weight, float *gradient);

// Focal loss (Lin et al., 2017), with an exponent of 2: cross-entropy that spares easy cases.
float loss_focal(float logit, bool target, float weight, float *gradient);

// Mean cross-entropy, which sharpens edges, plus dice, which values a thin object like a fat one.
float loss_mask(const float *logits, const float *targets, int count, float weight,
                float *gradient);

// Softmax cross-entropy of `count` logits, of which the one at `right` should win.
float loss_choice(const float *logits, int count, int right, float weight, float *gradient);

// DETR's: five times the L1 distance, plus twice one less the generalised IoU. The prediction is
// its centre's x and y, its width and its height.
float loss_box(const float predicted[4], struct box target, float gradient[4]);

// One sighting of an object.
struct sighting {
    const float *embedding; // of any length
    float *gradient;
    const void *object, *view; // only compared
    float weight;
};

enum { LOSS_MAX_SIGHTINGS = 512 };

// Each sighting must pick its object's sightings in other views from among all other objects', by
// the cosine of their embeddings. One with no such twin serves only as a wrong answer.
float loss_contrast(const struct sighting *sightings, int count, int size);
