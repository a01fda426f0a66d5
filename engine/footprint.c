#include "engine/footprint.h"

// Along one axis: the mask's cell under a point of a grid from `low` to `high`, or -1.
static int cell_of(int point, float low, float high, float mask_low, float mask_high, int cells) {
    float place = low + ((float)point + 0.5f) / FOOTPRINT_SIDE * (high - low);
    if (!(place >= mask_low && place < mask_high))
        return -1;
    return MIN((int)((place - mask_low) / (mask_high - mask_low) * (float)cells), cells - 1);
}

// Those of a footprint's points that `mask` covers.
static struct footprint covered_by(const struct footprint *points, const struct mask *mask) {
    struct footprint covered = {.mask = points->mask, .window = points->window};
    struct box grid = points->window, window = mask->window;
    int cells[FOOTPRINT_SIDE];
    unsigned columns = 0;
    for (int x = 0; x < FOOTPRINT_SIDE; x++) {
        cells[x] = cell_of(x, grid.left, grid.right, window.left, window.right, mask->width);
        columns |= (unsigned)(cells[x] >= 0) << x;
    }
    for (int y = 0; y < FOOTPRINT_SIDE; y++) {
        int row = cell_of(y, grid.top, grid.bottom, window.top, window.bottom, mask->height);
        for (unsigned left = row < 0 ? 0 : points->rows[y] & columns; left; left &= left - 1) {
            int x = __builtin_ctz(left);
            bool inside = mask->logits[row * mask->width + cells[x]] > 0;
            covered.rows[y] |= (uint16_t)(inside << x);
            covered.count += inside;
        }
    }
    return covered;
}

void footprint_init(struct footprint *footprint, const struct mask *mask) {
    struct footprint grid = {.mask = mask,
                             .window = box_intersect(mask->window, (struct box){0, 0, 1, 1})};
    for (int y = 0; y < FOOTPRINT_SIDE; y++)
        grid.rows[y] = UINT16_MAX;
    *footprint = covered_by(&grid, mask);
}

float footprint_area(const struct footprint *footprint) {
    return box_area(footprint->window) * (float)footprint->count /
           (FOOTPRINT_SIDE * FOOTPRINT_SIDE);
}

// On the grid of the smaller window, which is the finer.
float footprint_iou(const struct footprint *a, const struct footprint *b) {
    if (box_area(box_intersect(a->window, b->window)) == 0)
        return 0;
    const struct footprint *fine = box_area(a->window) <= box_area(b->window) ? a : b;
    const struct footprint *coarse = fine == a ? b : a;
    struct footprint shared = covered_by(fine, coarse->mask);
    float area = MIN(footprint_area(&shared), footprint_area(coarse));
    return area > 0 ? area / (footprint_area(a) + footprint_area(b) - area) : 0;
}

bool footprint_lies_on(const struct footprint *part, const struct footprint *whole, float share) {
    // The windows alone rule out nearly every pair.
    float most = box_area(box_intersect(part->window, whole->window));
    if (part->count == 0 || most <= share * footprint_area(part))
        return false;
    int spare = (int)((1 - share) * (float)part->count); // points that may lie outside
    return part->count - covered_by(part, whole->mask).count <= spare;
}

float footprint_share_on(const struct footprint *footprint, const struct mask *masks, int count) {
    struct footprint rest = *footprint;
    for (int i = 0; i < count; i++) {
        struct footprint covered = covered_by(&rest, &masks[i]);
        for (int y = 0; y < FOOTPRINT_SIDE; y++)
            rest.rows[y] ^= covered.rows[y];
        rest.count -= covered.count;
    }
    return (float)(footprint->count - rest.count) / (float)MAX(footprint->count, 1);
}
