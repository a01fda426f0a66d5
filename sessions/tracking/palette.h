// An object's mean colour in each of a few bands from its top to its bottom. The embedding has
// learnt to ignore much of colour, so this tells apart the objects that it confuses, and it means
// the same under any model. Safe on any thread.
#pragma once

#include "engine/mask.h"
#include "proto/image.h"

enum { PALETTE_BANDS = 4 };

// A zeroed struct knows no colour.
struct palette {
    struct palette_band {
        float weight; // from 0, if the mask has nothing there, to 1
        float rgb[3]; // the square roots of the levels, from 0 to 1
    } bands[PALETTE_BANDS];
};

void palette_init(struct palette *palette, const struct mask *mask, const struct image *image);

// Whether its numbers are in range, give or take rounding.
bool palette_is_sound(const struct palette *palette);

// From 1 for the same colours to 0 for quite others; `fallback` if they have no band in common.
float palette_likeness(const struct palette *a, const struct palette *b, float fallback);

// Replaces this share of `palette` with `seen`.
void palette_blend(struct palette *palette, const struct palette *seen, float share);
