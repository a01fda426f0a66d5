#include <criterion/criterion.h>
#include <string.h>

#include "base/random.h"
#include "proto/overlay_label.h"

TestSuite(overlay, .timeout = 60);

static struct rle rectangle(const struct image *image, int left, int top, int right, int bottom) {
    struct status status;
    struct rle mask;
    cr_assert(rle_init(&mask, image->width, image->height, &status));
    for (int x = left; x < right; x++)
        cr_assert(
            rle_add_span(&mask, x * image->height + top, x * image->height + bottom, &status));
    return mask;
}

static struct image black_image(int width, int height) {
    struct status status;
    struct image image;
    cr_assert(image_init(&image, width, height, &status));
    memset(image.pixels, 0, (size_t)width * height * 3);
    return image;
}

static uint32_t color_at(const struct image *image, int x, int y) {
    const uint8_t *pixel = image->pixels + ((size_t)y * image->width + x) * 3;
    return (uint32_t)(pixel[0] << 16 | pixel[1] << 8 | pixel[2]);
}

static int count_color(const struct image *image, struct box area, uint32_t color) {
    int count = 0;
    for (int y = (int)area.top; y < (int)area.bottom; y++)
        for (int x = (int)area.left; x < (int)area.right; x++)
            count += color_at(image, x, y) == color;
    return count;
}

Test(overlay, a_mask_gets_a_tint_an_outline_and_a_label_and_the_rest_is_untouched) {
    struct status status;
    struct image image = black_image(1280, 720);
    struct rle mask = rectangle(&image, 400, 300, 600, 500);
    cr_assert(overlay_draw(&image, &(struct overlay_object){3, "person", 0.9f, &mask}, 1, &status));

    uint32_t color = overlay_color(3), tint = color_at(&image, 500, 400);
    cr_expect(tint >> 16 > (color >> 16) / 4 && tint >> 16 < (color >> 16) / 2);
    cr_expect_eq(count_color(&image, (struct box){405, 305, 595, 495}, tint), 190 * 190);
    cr_expect_eq(color_at(&image, 400, 400), color);
    cr_expect_eq(color_at(&image, 599, 400), color);
    cr_expect_eq(color_at(&image, 500, 300), color);
    cr_expect_eq(color_at(&image, 500, 499), color);

    struct box label = {400, 260, 600, 298}, drawn = {396, 260, 604, 504};
    cr_expect_gt(count_color(&image, label, color), 1000, "the chip");
    cr_expect_gt(count_color(&image, label, 0xffffff), 20, "the score's digits");
    cr_expect_eq(count_color(&image, (struct box){0, 0, 1280, 720}, 0) -
                     count_color(&image, drawn, 0),
                 1280 * 720 - (int)box_area(drawn));
    rle_fini(&mask);
    image_fini(&image);
}

Test(overlay, labels_stay_in_the_frame_and_apart) {
    struct status status;
    struct image image = black_image(640, 480);
    struct rle masks[] = {rectangle(&image, 630, 0, 631, 1), rectangle(&image, 639, 0, 640, 1)};
    struct overlay_object objects[] = {{1, "car", 1, &masks[0]}, {2, "car", 1, &masks[1]}};
    struct box corner = {540, 0, 640, 60};
    cr_assert(overlay_draw(&image, objects, 1, &status));
    int alone = count_color(&image, corner, overlay_color(1));
    cr_expect_gt(alone, 300);

    cr_assert(overlay_draw(&image, objects, 2, &status));
    cr_expect_geq(count_color(&image, corner, overlay_color(1)), alone);
    cr_expect_gt(count_color(&image, corner, overlay_color(2)), 100);
    rle_fini(&masks[0]);
    rle_fini(&masks[1]);
    image_fini(&image);
}

Test(overlay, any_mask_shows_on_a_frame_of_any_size) {
    static const char *const labels[] = {"", "dog", "x☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃☃"};
    struct random random = {11};
    for (int round = 0; round < 200; round++) {
        int width = 1 + random_below(&random, 1 << round % 11);
        int height = 1 + random_below(&random, 1 << round % 9);
        int left = random_below(&random, width), top = random_below(&random, height);
        int right = left + 1 + random_below(&random, width - left);
        int bottom = top + 1 + random_below(&random, height - top);
        struct image image = black_image(width, height);
        struct rle mask = rectangle(&image, left, top, right, bottom);
        struct overlay_object object = {INT64_MAX - round, labels[round % 3], 0.5f, &mask};
        struct status status;
        cr_assert(overlay_draw(&image, &object, 1, &status), "round %d: %s", round, status.detail);
        cr_expect_neq(color_at(&image, (left + right) / 2, (top + bottom) / 2), 0, "round %d",
                      round);
        rle_fini(&mask);
        image_fini(&image);
    }
}
