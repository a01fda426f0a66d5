// A line "WIDTH HEIGHT", and then COCO's "segmentation" as JSON, or else a compressed string. A
// mask must survive every form that it can be written in.
#include <stdlib.h>
#include <string.h>

#include "proto/coco_mask.h"
#include "proto/outline.h"
#include "proto/polygon.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_SIDE = 1 << 16, MAX_DRAWN_PIXELS = 1024, MAX_TRACED_RUNS = 2000 };

static void require_same(const struct rle *mask, struct rle *other) {
    REQUIRE(mask->count == other->count);
    REQUIRE(memcmp(mask->runs, other->runs, mask->count * sizeof *mask->runs) == 0);
    rle_fini(other);
}

static void check_string(const struct rle *mask) {
    struct buffer text = {0};
    struct rle read;
    struct status status;
    rle_to_string(mask, &text);
    REQUIRE(
        rle_from_string(&read, mask->width, mask->height, (char *)text.data, text.size, &status));
    require_same(mask, &read);
    buffer_fini(&text);
}

// Against a stripe through the middle.
static void check_algebra(const struct rle *mask) {
    uint32_t third = (uint32_t)mask->width * (uint32_t)mask->height / 3;
    struct rle stripe, rest, either;
    struct status status;
    REQUIRE(rle_init(&stripe, mask->width, mask->height, &status) &&
            rle_add_span(&stripe, third, 2 * third, &status) &&
            rle_subtract(&rest, mask, &stripe, &status) &&
            rle_union(&either, mask, &stripe, &status));
    REQUIRE(rle_area(&rest) == rle_area(mask) - rle_overlap(mask, &stripe));
    REQUIRE(rle_area(&either) == rle_area(&rest) + third);
    rle_fini(&stripe);
    rle_fini(&rest);
    rle_fini(&either);
}

// Flips each pixel whose centre lies below the edge.
static void flip_below(uint8_t *columns, int height, struct outline_point a,
                       struct outline_point b) {
    for (int x = (int)MIN(a.x, b.x); x + 0.5 < MAX(a.x, b.x); x++) {
        double crossing = a.y + (x + 0.5 - a.x) * (b.y - a.y) / (b.x - a.x);
        for (int y = 0; y < height; y++)
            columns[x * height + y] ^= y + 0.5 > crossing;
    }
}

static void check_outline(const struct rle *mask) {
    struct outline outline;
    struct status status;
    struct rle drawn;
    uint8_t columns[MAX_DRAWN_PIXELS] = {0};
    bool is_small = (int64_t)mask->width * mask->height <= MAX_DRAWN_PIXELS;
    REQUIRE(outline_trace(&outline, mask, &status));
    for (size_t i = 0; i < outline.polygon_count; i++) {
        struct outline_polygon polygon = outline.polygons[i];
        REQUIRE(polygon.point_count >= 3);
        for (size_t k = 0; is_small && k < polygon.point_count; k++)
            flip_below(columns, mask->height, polygon.points[k],
                       polygon.points[(k + 1) % polygon.point_count]);
    }
    outline_fini(&outline);
    if (is_small) {
        REQUIRE(rle_from_columns(&drawn, mask->width, mask->height, columns, &status));
        require_same(mask, &drawn);
    }
}

static void check(const struct rle *mask) {
    uint64_t pixels = 0;
    for (size_t i = 0; i < mask->count; i++) {
        REQUIRE(i == 0 || mask->runs[i] > 0);
        pixels += mask->runs[i];
    }
    REQUIRE(pixels == (uint64_t)mask->width * (uint64_t)mask->height);
    check_string(mask);
    check_algebra(mask);
    if (mask->count + (size_t)mask->width > MAX_TRACED_RUNS)
        return;
    check_outline(mask);
    struct rle half;
    struct status status;
    REQUIRE(rle_shrink(&half, mask, (mask->width + 1) / 2, (mask->height + 1) / 2, &status));
    REQUIRE(rle_area(&half) <= rle_area(mask));
    REQUIRE(box_area(rle_box(mask)) * 1.001 >= (double)rle_area(mask));
    rle_fini(&half);
}

FUZZ_TARGET(rle) {
    struct fuzz_input input = {data, size};
    char *sides = fuzz_text(fuzz_take(&input, "\n")), *rest;
    int width = (int)(strtol(sides, &rest, 10) % MAX_SIDE);
    int height = (int)(strtol(rest, NULL, 10) % MAX_SIDE);
    free(sides);

    const char *text = (const char *)input.data;
    json_t *segmentation = json_loadb(text, input.size, 0, NULL);
    struct rle mask;
    struct status status;
    bool ok = segmentation ? coco_mask_read(&mask, width, height, segmentation, &status)
                           : rle_from_string(&mask, width, height, text, input.size, &status);
    if (fuzz_verdict(ok, &status))
        check(&mask);
    rle_fini(&mask);
    json_decref(segmentation);
    return ok;
}
