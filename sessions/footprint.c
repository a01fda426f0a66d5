#include "sessions/footprint.h"

static bool is_inside(const struct mask *mask, float x, float y) {
    struct box window = mask->window;
    if (!(x >= window.left && x < window.right && y >= window.top && y < window.bottom))
        return false;
    int column = (int)((x - window.left) / (window.right - window.left) * (float)mask->width);
    int row = (int)((y - window.top) / (window.bottom - window.top) * (float)mask->height);
    return mask->logits[MIN(row, mask->height - 1) * mask->width + MIN(column, mask->width - 1)] >
           0;
}

// Whether `mask` covers a point of the grid over `window`.
static bool covers(const struct mask *mask, struct box window, int column, int row) {
    float across = ((float)column + 0.5f) / FOOTPRINT_SIDE;
    float down = ((float)row + 0.5f) / FOOTPRINT_SIDE;
    return is_inside(mask, window.left + across * (window.right - window.left),
                     window.top + down * (window.bottom - window.top));
}

void footprint_init(struct footprint *footprint, const struct mask *mask) {
    *footprint = (struct footprint){
        .mask = mask, .window = box_intersect(mask->window, (struct box){0, 0, 1, 1})};
    for (int row = 0; row < FOOTPRINT_SIDE; row++) {
        for (int column = 0; column < FOOTPRINT_SIDE; column++) {
            bool inside = covers(mask, footprint->window, column, row);
            footprint->rows[row] |= (uint16_t)(inside << column);
            footprint->count += inside;
        }
    }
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
    struct footprint shared = {.window = fine->window};
    for (int row = 0; row < FOOTPRINT_SIDE; row++)
        for (int column = 0; column < FOOTPRINT_SIDE; column++)
            if (fine->rows[row] >> column & 1)
                shared.count += covers(coarse->mask, fine->window, column, row);
    float area = MIN(footprint_area(&shared), footprint_area(coarse));
    return area > 0 ? area / (footprint_area(a) + footprint_area(b) - area) : 0;
}

bool footprint_lies_on(const struct footprint *part, const struct footprint *whole, float share) {
    // The windows alone rule out nearly every pair.
    float most = box_area(box_intersect(part->window, whole->window));
    if (part->count == 0 || most <= share * footprint_area(part))
        return false;

    int spare = (int)((1 - share) * (float)part->count); // points that may lie outside
    for (int row = 0; row < FOOTPRINT_SIDE && spare >= 0; row++)
        for (int column = 0; column < FOOTPRINT_SIDE; column++)
            if (part->rows[row] >> column & 1)
                spare -= !covers(whole->mask, part->window, column, row);
    return spare >= 0;
}
