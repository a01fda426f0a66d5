// The overlay's labels, and the colours that they share with its masks.
#pragma once

#include "proto/overlay.h"

// `color` is 0xRRGGBB, and `alpha` is 0 .. 255.
static inline void overlay_blend(uint8_t pixel[static 3], uint32_t color, unsigned alpha) {
    for (int c = 0; c < 3; c++) {
        unsigned ink = (color >> (16 - 8 * c)) & 0xff;
        pixel[c] = (uint8_t)((pixel[c] * (255 - alpha) + ink * alpha + 127) / 255);
    }
}

// As 0xRRGGBB. All are light enough to carry dark text.
uint32_t overlay_color(int64_t track_id);

bool overlay_draw_labels(struct image *image, const struct overlay_object *objects, int count,
                         struct status *status);
