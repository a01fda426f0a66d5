#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/bitmaps.h"

TestSuite(rle, .timeout = 60);

static void expect_runs(const struct rle *rle, const uint32_t *runs, size_t count) {
    cr_assert_eq(rle->count, count);
    cr_assert_eq(memcmp(rle->runs, runs, count * sizeof *runs), 0);
}

static void expect_same(struct rle *made, const struct rle *expected) {
    expect_runs(made, expected->runs, expected->count);
    rle_fini(made);
}

Test(rle, strings_are_those_of_cocos_encoder) {
    static const struct {
        int height, width;
        const char *text;
        size_t count;
        uint32_t runs[9];
    } vectors[] = {
        {2, 3, "6", 1, {6}},
        {2, 3, "06", 2, {0, 6}},
        {2, 3, "0110000", 7, {0, 1, 1, 1, 1, 1, 1}},
        {3, 5, "519", 3, {5, 1, 9}},
        {50, 1, "\\16", 2, {44, 6}},
        {5, 4, "041O1O1O1", 9, {0, 4, 1, 3, 2, 2, 3, 1, 4}},
    };
    for (size_t i = 0; i < COUNT_OF(vectors); i++) {
        struct rle rle;
        struct status status;
        struct buffer text = {0};
        cr_assert(rle_from_string(&rle, vectors[i].width, vectors[i].height, vectors[i].text,
                                  strlen(vectors[i].text), &status));
        expect_runs(&rle, vectors[i].runs, vectors[i].count);
        rle_to_string(&rle, &text);
        cr_assert_str_eq((char *)text.data, vectors[i].text);
        buffer_fini(&text);
        rle_fini(&rle);
    }
}

Test(rle, bad_strings_are_refused_with_the_cause) {
    static const char *const cases[][2] = {
        {"", "only 0 of"},
        {"5", "only 5 of"},
        {"7", "more than"},
        {"61", "more than"},
        {"1O", "negative"},
        {"111M", "negative"},
        {"1 5", "at offset 1"},
        {"1p", "at offset 1"},
        {"1\xff", "at offset 1"},
        {"1P", "at offset 2"},
        {"PPPPPPPPPPPPPP0", "at offset 7"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct rle rle;
        struct status status;
        cr_assert_not(rle_from_string(&rle, 3, 2, cases[i][0], strlen(cases[i][0]), &status));
        cr_assert_eq(status.code, STATUS_INVALID);
        cr_assert(strstr(status.detail, cases[i][1]), "%s: %s", cases[i][0], status.detail);
        cr_assert_null(rle.runs);
    }
}

Test(rle, foreign_runs_lose_their_zeros_and_are_checked) {
    struct rle rle;
    struct status status;
    cr_assert(rle_from_runs(&rle, 5, 2, (uint32_t[]){1, 0, 1, 3, 0, 2, 3, 0}, 8, &status));
    expect_runs(&rle, (uint32_t[]){2, 5, 3}, 3);
    rle_fini(&rle);
    cr_assert_not(rle_from_runs(&rle, 5, 2, (uint32_t[]){11, UINT32_MAX}, 2, &status));
    cr_assert_not(rle_from_runs(&rle, 5, 2, (uint32_t[]){4, 5}, 2, &status));
    cr_assert_not(rle_init(&rle, 0, 5, &status));
    cr_assert_not(rle_init(&rle, 65536, 65536, &status));
}

static void expect_string_round_trip(const struct rle *rle) {
    struct buffer text = {0};
    struct rle read;
    struct status status;
    rle_to_string(rle, &text);
    cr_assert(
        rle_from_string(&read, rle->width, rle->height, (char *)text.data, text.size, &status));
    expect_same(&read, rle);
    buffer_fini(&text);
}

Test(rle, the_largest_frame_does_not_overflow) {
    const uint32_t total = 65535U * 65535U;
    struct rle rle;
    struct status status;
    cr_assert(rle_from_runs(&rle, 65535, 65535, (uint32_t[]){1, total - 4, 2, 1}, 4, &status));
    expect_string_round_trip(&rle);
    cr_assert_eq(rle_area(&rle), total - 3);
    cr_assert_eq(rle_overlap(&rle, &rle), total - 3);
    cr_assert_eq(rle_box(&rle).right, 65535);
    rle_fini(&rle);
}

static void expect_measures(const struct rle *rle, const struct bitmap *bitmap) {
    int area = 0, left = bitmap->width, top = bitmap->height, right = 0, bottom = 0;
    for (int x = 0; x < bitmap->width; x++) {
        for (int y = 0; y < bitmap->height; y++) {
            if (!bitmap->columns[x * bitmap->height + y])
                continue;
            area++;
            left = MIN(left, x), right = MAX(right, x + 1);
            top = MIN(top, y), bottom = MAX(bottom, y + 1);
        }
    }
    struct box box = rle_box(rle);
    cr_assert_eq(rle_area(rle), area);
    cr_assert(box.left == (area ? left : 0) && box.top == (area ? top : 0) && box.right == right &&
              box.bottom == bottom);
}

static void expect_pixels(const struct rle *rle, const struct bitmap *bitmap) {
    uint8_t written[sizeof bitmap->columns] = {0}, walked[sizeof bitmap->columns] = {0};
    rle_to_columns(rle, written);
    for (struct rle_strip strip = {0}; rle_next_strip(rle, &strip);)
        for (int y = strip.top; y < MIN(strip.bottom, rle->height); y++)
            walked[strip.x * rle->height + y]++;
    cr_assert_eq(memcmp(written, bitmap->columns, sizeof written), 0);
    cr_assert_eq(memcmp(walked, bitmap->columns, sizeof walked), 0);
    size_t empty_runs = 0;
    for (size_t i = 1; i < rle->count; i++)
        empty_runs += rle->runs[i] == 0;
    cr_assert_eq(empty_runs, 0);
}

Test(rle, random_masks_agree_with_their_pixels) {
    for (uint64_t seed = 0; seed < 500; seed++) {
        struct random random = {seed};
        int width = 1 + random_below(&random, BITMAP_MAX_SIDE);
        int height = 1 + random_below(&random, BITMAP_MAX_SIDE);
        struct bitmap first, second;
        bitmap_randomize(&first, width, height, &random);
        bitmap_randomize(&second, width, height, &random);
        struct rle a = bitmap_to_rle(&first), b = bitmap_to_rle(&second), made;
        struct status status;
        expect_pixels(&a, &first);
        expect_measures(&a, &first);
        expect_string_round_trip(&a);
        cr_assert(rle_copy(&made, &a, &status));
        expect_same(&made, &a);

        int shared = 0;
        struct bitmap rest = first;
        for (int i = 0; i < width * height; i++) {
            shared += first.columns[i] & second.columns[i];
            rest.columns[i] &= !second.columns[i];
            first.columns[i] |= second.columns[i];
        }
        cr_assert_eq(rle_overlap(&a, &b), shared, "seed %lu", seed);
        cr_assert(rle_subtract(&made, &a, &b, &status));
        expect_pixels(&made, &rest);
        rle_fini(&made);
        cr_assert(rle_union(&made, &a, &b, &status));
        expect_pixels(&made, &first);
        rle_fini(&made);
        rle_fini(&a);
        rle_fini(&b);
    }
}

Test(rle, shrinking_takes_the_pixel_under_each_centre) {
    struct random random = {11};
    for (int round = 0; round < 500; round++) {
        struct bitmap large, small;
        bitmap_randomize(&large, 1 + round % BITMAP_MAX_SIDE, 1 + round * 7 % BITMAP_MAX_SIDE,
                         &random);
        small.width = 1 + round / 3 % large.width;
        small.height = 1 + round / 5 % large.height;
        for (int x = 0; x < small.width; x++) {
            int column = (2 * x + 1) * large.width / (2 * small.width) * large.height;
            for (int y = 0; y < small.height; y++)
                small.columns[x * small.height + y] =
                    large.columns[column + (2 * y + 1) * large.height / (2 * small.height)];
        }
        struct rle original = bitmap_to_rle(&large), expected = bitmap_to_rle(&small), made;
        struct status status;
        cr_assert(rle_shrink(&made, &original, small.width, small.height, &status));
        expect_same(&made, &expected);
        rle_fini(&original);
        rle_fini(&expected);
    }
}
