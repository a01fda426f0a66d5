// Colours are read at a grid of points over the mask's window. Their square roots keep dark clothes
// apart, and a difference of hue counts for more than one of brightness, which a shadow changes.
#include "sessions/tracking/palette.h"

#include <math.h>

enum { GRID_SIDE = 32 };

static const float INSIDE_LOGIT = 1; // nearer the edge, a point may show the background
static const float FULL_BAND_POINTS = 32;
static const float HUE_WEIGHT = 2;
static const float UNLIKE_DISTANCE = 0.15f;

// Which of `count` cells from 0 to 1 holds a point of the grid that reaches from `low` to `high`.
static int cell_of(int point, float low, float high, int count) {
    float place = low + ((float)point + 0.5f) / GRID_SIDE * (high - low);
    return place >= 0 && place < 1 ? MIN((int)(place * (float)count), count - 1) : -1;
}

void palette_init(struct palette *palette, const struct mask *mask, const struct image *image) {
    int cells[GRID_SIDE], columns[GRID_SIDE];
    for (int x = 0; x < GRID_SIDE; x++) {
        cells[x] = cell_of(x, 0, 1, mask->width);
        columns[x] = cell_of(x, mask->window.left, mask->window.right, image->width);
    }
    *palette = (struct palette){0};
    for (int y = 0; y < GRID_SIDE; y++) {
        struct palette_band *band = &palette->bands[y * PALETTE_BANDS / GRID_SIDE];
        const float *logits =
            mask->logits + (ptrdiff_t)cell_of(y, 0, 1, mask->height) * mask->width;
        ptrdiff_t row = cell_of(y, mask->window.top, mask->window.bottom, image->height);
        for (int x = 0; x < GRID_SIDE && row >= 0; x++) {
            if (columns[x] < 0 || !(logits[cells[x]] >= INSIDE_LOGIT))
                continue;
            const uint8_t *pixel = image->pixels + (row * image->width + columns[x]) * 3;
            band->weight++;
            for (int i = 0; i < 3; i++)
                band->rgb[i] += sqrtf(pixel[i]);
        }
    }
    for (struct palette_band *band = palette->bands; band < palette->bands + PALETTE_BANDS;
         band++) {
        for (int i = 0; i < 3; i++)
            band->rgb[i] /= MAX(band->weight, 1) * sqrtf(255);
        band->weight = MIN(band->weight / FULL_BAND_POINTS, 1);
    }
}

bool palette_is_sound(const struct palette *palette) {
    bool sound = true;
    for (const struct palette_band *band = palette->bands; band < palette->bands + PALETTE_BANDS;
         band++)
        sound &= band->weight >= 0 &&
                 band->weight + fabsf(band->rgb[0]) + fabsf(band->rgb[1]) + fabsf(band->rgb[2]) < 5;
    return sound;
}

float palette_likeness(const struct palette *a, const struct palette *b, float fallback) {
    float distance = 0, total = 0;
    for (int band = 0; band < PALETTE_BANDS; band++) {
        float weight = a->bands[band].weight * b->bands[band].weight, steps[3];
        for (int i = 0; i < 3; i++)
            steps[i] = a->bands[band].rgb[i] - b->bands[band].rgb[i];
        float brighter = (steps[0] + steps[1] + steps[2]) / 3;
        for (int i = 0; i < 3; i++)
            distance += weight * (fabsf(steps[i]) + HUE_WEIGHT * fabsf(steps[i] - brighter)) / 3;
        total += weight;
    }
    return total > 0 ? MAX(1 - distance / total / UNLIKE_DISTANCE, 0) : fallback;
}

void palette_blend(struct palette *palette, const struct palette *seen, float share) {
    for (int band = 0; band < PALETTE_BANDS; band++) {
        struct palette_band *kept = &palette->bands[band];
        float added = share * seen->bands[band].weight;
        kept->weight = (1 - share) * kept->weight + added;
        for (int i = 0; i < 3 && added > 0; i++)
            kept->rgb[i] += added / kept->weight * (seen->bands[band].rgb[i] - kept->rgb[i]);
    }
}
