// COCO's rule: corners snap to a grid five times finer than the pixels, and each edge is drawn on
// that grid one step at a time along its longer axis. Where an edge steps over the middle of a
// pixel column, the column flips between outside and inside from that row down.
//
// Only those steps are computed here, so a corner far outside the frame costs nothing.
#include "proto/polygon.h"

#include <math.h>
#include <stdlib.h>

enum {
    FINE = 5,
    BEFORE_MIDDLE = FINE / 2,   // a column's middle lies between this fine step and the next
    MAX_COORDINATE = 100000000, // differences on the fine grid still fit an int
    MAX_FLIPS = 1 << 20,        // or a short list of long edges could take gigabytes
};

struct point {
    int x, y;
};

// Halves round up, and negative values toward zero, as in the reference.
static int snap(double value) {
    return (int)(value + 0.5);
}

// For an edge that is at least as wide as high: the upper end of its step from x to x + 1.
static int step_on_flat_edge(struct point left, struct point right, int x) {
    double slope = (double)(right.y - left.y) / (right.x - left.x);
    return MIN(snap(left.y + slope * (x - left.x)), snap(left.y + slope * (x + 1 - left.x)));
}

// The same for a steep edge, by bisection, since a formula would not round as the drawing does.
static int step_on_steep_edge(struct point top, struct point bottom, int x) {
    double slope = (double)(bottom.x - top.x) / (bottom.y - top.y);
    int before = 0, after = bottom.y - top.y;
    while (after - before > 1) {
        int middle = before + (after - before) / 2;
        if ((snap(top.x + slope * middle) > x) == (top.x > x))
            before = middle;
        else
            after = middle;
    }
    return top.y + before;
}

// Appends the offset of each pixel at which the edge flips a column.
static void add_flips(struct buffer *flips, int width, int height, struct point a, struct point b) {
    struct point left = a.x < b.x ? a : b, right = a.x < b.x ? b : a;
    struct point top = a.y < b.y ? a : b, bottom = a.y < b.y ? b : a;
    bool flat = right.x - left.x >= bottom.y - top.y;
    for (int column = MAX(left.x + BEFORE_MIDDLE, 0) / FINE; column < width; column++) {
        int x = column * FINE + BEFORE_MIDDLE;
        if (x >= right.x)
            break;
        int y = flat ? step_on_flat_edge(left, right, x) : step_on_steep_edge(top, bottom, x);
        int row = CLAMP((y + BEFORE_MIDDLE) / FINE, 0, height);
        uint32_t offset = (uint32_t)column * (uint32_t)height + (uint32_t)row;
        buffer_append(flips, &offset, sizeof offset);
    }
}

static struct point fine_corner(const double *corners, size_t index) {
    return (struct point){snap(FINE * corners[2 * index]), snap(FINE * corners[2 * index + 1])};
}

static int compare_offsets(const void *a, const void *b) {
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

static bool check_corners(int width, const double *corners, size_t count, struct status *status) {
    for (size_t i = 0; i < 2 * count; i++)
        if (!(fabs(corners[i]) <= MAX_COORDINATE))
            return FAIL(status, STATUS_INVALID, "the coordinate %g is out of range", corners[i]);
    double columns = 0;
    for (size_t i = 0; i < count; i++)
        columns +=
            fabs(CLAMP(corners[2 * i], 0, width) - CLAMP(corners[2 * ((i + 1) % count)], 0, width));
    return columns <= MAX_FLIPS ||
           FAIL(status, STATUS_TOO_LARGE,
                "a polygon's edges cross more than %d columns in all; give the mask as RLE",
                MAX_FLIPS);
}

bool polygon_fill(struct rle *rle, int width, int height, const double *corners, size_t count,
                  struct status *status) {
    *rle = (struct rle){0};
    if (!check_corners(width, corners, count, status))
        return false;

    struct buffer flips = {0};
    for (size_t i = 0; i < count; i++)
        add_flips(&flips, width, height, fine_corner(corners, i),
                  fine_corner(corners, (i + 1) % count));
    uint32_t *offsets = (uint32_t *)flips.data;
    size_t flip_count = flips.size / sizeof *offsets;
    if (flip_count > 0)
        qsort(offsets, flip_count, sizeof *offsets, compare_offsets);

    // A closed outline flips each column an even number of times, so the flips pair up.
    bool ok = flips.failed ? FAIL_MEMORY(status) : rle_init(rle, width, height, status);
    for (size_t i = 0; ok && i + 1 < flip_count; i += 2)
        ok = rle_add_span(rle, offsets[i], offsets[i + 1], status);
    buffer_fini(&flips);
    if (!ok)
        rle_fini(rle);
    return ok;
}
