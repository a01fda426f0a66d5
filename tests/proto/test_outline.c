#include <criterion/criterion.h>
#include <string.h>

#include "proto/outline.h"
#include "tests/support/bitmaps.h"

TestSuite(outline, .timeout = 60);

// Traces a mask and frees it.
static struct outline trace(struct rle rle) {
    struct outline outline;
    struct status status;
    cr_assert(outline_trace(&outline, &rle, &status));
    rle_fini(&rle);
    return outline;
}

// `rows` is a drawing in '#' and '.'; in `expected`, each polygon is "part" or "hole" and its
// points.
static void expect_outline(int width, const char *rows, const char *expected) {
    struct bitmap bitmap = {.width = width, .height = (int)strlen(rows) / width};
    for (int i = 0; rows[i]; i++)
        bitmap.columns[i % width * bitmap.height + i / width] = rows[i] == '#';
    struct outline outline = trace(bitmap_to_rle(&bitmap));
    struct buffer text = {0};
    buffer_append(&text, "", 0);
    for (size_t i = 0; i < outline.polygon_count; i++) {
        const struct outline_polygon *polygon = &outline.polygons[i];
        buffer_printf(&text, "%s%s", i ? "; " : "", polygon->hole ? "hole" : "part");
        for (size_t j = 0; j < polygon->point_count; j++)
            buffer_printf(&text, " %g,%g", polygon->points[j].x, polygon->points[j].y);
    }
    cr_expect_str_eq((char *)text.data, expected);
    buffer_fini(&text);
    outline_fini(&outline);
}

Test(outline, keeps_every_part_and_marks_holes) {
    expect_outline(2, "....", "");
    expect_outline(1, "#", "part 1,0 1,1 0,1 0,0");
    expect_outline(4,
                   "#.##"
                   "#.##",
                   "part 1,0 1,2 0,2 0,0; part 4,0 4,2 2,2 2,0");
    expect_outline(3,
                   "###"
                   "#.#"
                   "###",
                   "part 3,0 3,3 0,3 0,0; hole 1,1 1,2 2,2 2,1");
    expect_outline(2, "#..#", "part 1,0 1,1 0,1 0,0; part 2,1 2,2 1,2 1,1");
    expect_outline(2, ".##.", "part 1,1 1,2 0,2 0,1; part 2,0 2,1 1,1 1,0");
}

// How many times a polygon goes clockwise around a pixel's centre, which it must not touch.
static int winding(const struct outline_polygon *polygon, int x, int y, int *touches) {
    int turns = 0;
    for (size_t i = 0; i < polygon->point_count; i++) {
        struct outline_point a = polygon->points[i];
        struct outline_point b = polygon->points[(i + 1) % polygon->point_count];
        if ((a.y > y + 0.5) == (b.y > y + 0.5))
            continue;
        double crossing = a.x + (b.x - a.x) * (y + 0.5 - a.y) / (b.y - a.y);
        *touches += fabs(crossing - (x + 0.5)) < 1e-9;
        if (crossing > x + 0.5)
            turns += b.y > a.y ? 1 : -1;
    }
    return turns;
}

// Painting parts and erasing holes in order must flip a pixel each time, and end on the mask.
static int count_faults(const struct outline *outline, const struct bitmap *bitmap) {
    int faults = 0;
    for (int pixel = 0; pixel < bitmap->width * bitmap->height; pixel++) {
        bool set = false;
        for (size_t i = 0; i < outline->polygon_count; i++) {
            const struct outline_polygon *polygon = &outline->polygons[i];
            int turns = winding(polygon, pixel / bitmap->height, pixel % bitmap->height, &faults);
            if (turns == 0)
                continue;
            faults += turns != (polygon->hole ? -1 : 1) || set != polygon->hole;
            set = !set;
        }
        faults += set != bitmap->columns[pixel];
    }
    return faults;
}

Test(outline, random_masks_lose_no_pixel) {
    for (uint64_t seed = 0; seed < 600; seed++) {
        struct random random = {seed};
        int width = 1 + random_below(&random, BITMAP_MAX_SIDE);
        struct bitmap bitmap;
        bitmap_randomize(&bitmap, width, 1 + random_below(&random, BITMAP_MAX_SIDE), &random);
        struct outline outline = trace(bitmap_to_rle(&bitmap));
        cr_assert_eq(count_faults(&outline, &bitmap), 0, "seed %lu", seed);
        outline_fini(&outline);
    }
}

Test(outline, a_disc_in_a_vast_frame_takes_few_points) {
    enum { SIDE = 60000, RADIUS = 200, CENTRE = 50000 };
    struct rle rle;
    struct status status;
    cr_assert(rle_init(&rle, SIDE, SIDE, &status));
    for (int x = -RADIUS; x <= RADIUS; x++) {
        uint32_t middle = (uint32_t)(CENTRE + x) * SIDE + CENTRE;
        uint32_t half = (uint32_t)lround(sqrt(RADIUS * RADIUS - x * x));
        cr_assert(rle_add_span(&rle, middle - half, middle + half, &status));
    }
    struct outline outline = trace(rle);
    cr_assert_eq(outline.polygon_count, 1);
    // The staircase has over 900 corners.
    cr_assert_lt(outline.polygons[0].point_count, 200, "%zu", outline.polygons[0].point_count);
    outline_fini(&outline);
}
