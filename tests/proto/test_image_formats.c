// The variants of JPEG, PNG and WebP.
#include <criterion/criterion.h>
#include <libavutil/intreadwrite.h>
#include <string.h>
#include <webp/mux_types.h>

#include "base/macros.h"
#include "tests/support/pictures.h"

TestSuite(image_formats, .timeout = 60);

static const struct picture_jpeg_options JPEG_VARIANTS[] = {
    {.colours = PICTURE_YCBCR},
    {.colours = PICTURE_RGB},
    {.colours = PICTURE_CMYK},
    {.colours = PICTURE_YCCK},
    {.luma_across = 1, .luma_down = 1},
    {.luma_across = 4, .luma_down = 1},
    {.progressive = true},
    {.progressive = true, .colours = PICTURE_CMYK},
    {.arithmetic = true},
    {.restart_rows = 1},
};

// Every cut that loses pixels must be refused; `spare` bytes at the end hold none.
static void expect_cuts_refused(struct buffer file, size_t spare) {
    for (size_t size = PICTURE_WEBP_HEAD_BYTES; size < file.size - spare; size++)
        picture_expect_refusal(file.data, size, STATUS_INVALID);
    buffer_fini(&file);
}

Test(image_formats, jpeg_variants_give_one_picture) {
    struct image image = picture_gradient(101, 43);
    for (size_t i = 0; i < COUNT_OF(JPEG_VARIANTS); i++)
        picture_expect(picture_to_jpeg(&image, JPEG_VARIANTS[i]), &image, 6);

    for (int i = 0; i < image.width * image.height * 3; i += 3)
        image.pixels[i] = image.pixels[i + 2] = image.pixels[i + 1];
    picture_expect(picture_to_jpeg(&image, (struct picture_jpeg_options){.colours = PICTURE_GREY}),
                   &image, 2);
    image_fini(&image);
}

Test(image_formats, a_file_cut_anywhere_is_refused) {
    struct image image = picture_gradient(20, 20);
    for (size_t i = 0; i < COUNT_OF(JPEG_VARIANTS); i++)
        expect_cuts_refused(picture_to_jpeg(&image, JPEG_VARIANTS[i]), 3);
    expect_cuts_refused(picture_to_png(&image), PICTURE_PNG_TAIL_BYTES);
    expect_cuts_refused(picture_to_webp(&image), 1);
    expect_cuts_refused(picture_encode_webp(image.pixels, 20, 20, 3, true), 1);
    image_fini(&image);
}

static struct buffer text(const char *string) {
    struct buffer buffer = {0};
    buffer_printf(&buffer, "%s", string);
    return buffer;
}

Test(image_formats, a_jpeg_with_harmless_faults_gives_the_same_picture) {
    struct image image = picture_gradient(50, 30);
    struct image clean = picture_decode(picture_to_jpeg(&image, JPEG_VARIANTS[0]));
    struct buffer file = picture_to_jpeg(&image, JPEG_VARIANTS[0]);
    picture_splice(&file, 2, text("stray"));
    picture_splice(&file, file.size - 2, text("stray"));
    buffer_printf(&file, "trailing");
    picture_expect(file, &clean, 0);

    file = picture_to_jpeg(&image, JPEG_VARIANTS[0]);
    file.size -= 2; // the end marker
    picture_expect(file, &clean, 0);
    image_fini(&image);
    image_fini(&clean);
}

Test(image_formats, a_jpeg_that_is_ended_early_deep_or_endless_is_refused) {
    struct image image = picture_noise(50, 30, 1);
    struct buffer file = picture_to_jpeg(&image, JPEG_VARIANTS[0]);
    picture_splice(&file, file.size / 2, text("\xff\xd9"));
    picture_expect_refusal(file.data, file.size, STATUS_INVALID);
    ((uint8_t *)memmem(file.data, file.size, "\xff\xc0", 2))[4] = 12; // bits a sample
    picture_expect_refusal(file.data, file.size, STATUS_UNSUPPORTED);
    buffer_fini(&file);

    file = picture_to_jpeg(&image, (struct picture_jpeg_options){.a_scan_per_coefficient = true});
    picture_expect_refusal(file.data, file.size, STATUS_TOO_LARGE);
    buffer_fini(&file);
    image_fini(&image);
}

Test(image_formats, a_deep_or_interlaced_png_gives_the_original) {
    enum { WIDTH = 19, HEIGHT = 11 };
    struct image image = picture_noise(WIDTH, HEIGHT, 1);
    uint16_t deep[WIDTH * HEIGHT * 3];
    for (size_t i = 0; i < COUNT_OF(deep); i++)
        deep[i] = (uint16_t)(image.pixels[i] * 257);
    for (uint8_t interlace = 0; interlace < 2; interlace++) {
        struct spng_ihdr header = {WIDTH, HEIGHT, 8, SPNG_COLOR_TYPE_TRUECOLOR,
                                   .interlace_method = interlace};
        picture_expect(picture_encode_png(header, image.pixels, COUNT_OF(deep), NULL, NULL), &image,
                       0);
        header.bit_depth = 16;
        picture_expect(picture_encode_png(header, deep, sizeof deep, NULL, NULL), &image, 0);
    }
    image_fini(&image);
}

// Opaque, a fifth opaque, and clear; and how they look over white.
static const uint8_t RGBA[] = {10, 20, 30, 255, 0, 105, 255, 51, 40, 50, 60, 0};
static const struct image OVER_WHITE = {3, 1,
                                        (uint8_t[]){10, 20, 30, 204, 225, 255, 255, 255, 255}};

static struct buffer png_row(uint8_t depth, uint8_t colour_type, const void *samples, size_t size,
                             struct spng_plte *palette, struct spng_trns *transparency) {
    struct spng_ihdr header = {
        .width = 3, .height = 1, .bit_depth = depth, .color_type = colour_type};
    return picture_encode_png(header, samples, size, palette, transparency);
}

static void expect_greys(struct buffer file, uint8_t a, uint8_t b, uint8_t c) {
    picture_expect(file, &(struct image){3, 1, (uint8_t[]){a, a, a, b, b, b, c, c, c}}, 0);
}

Test(image_formats, grey_and_palette_pngs_become_rgb_over_white) {
    const uint8_t grey = SPNG_COLOR_TYPE_GRAYSCALE;
    expect_greys(png_row(1, grey, "\xa0", 1, NULL, NULL), 255, 0, 255);
    expect_greys(png_row(2, grey, "\x6c", 1, NULL, NULL), 85, 170, 255);
    expect_greys(png_row(4, grey, "\x12\xf0", 2, NULL, NULL), 17, 34, 255);
    expect_greys(png_row(8, grey, "\x01\x02\x03", 3, NULL, NULL), 1, 2, 3);
    expect_greys(png_row(16, grey, (uint16_t[]){0x01ff, 0x8000, 0xffff}, 6, NULL, NULL), 1, 128,
                 255);
    expect_greys(png_row(8, grey, "\x01\x02\x03", 3, NULL, &(struct spng_trns){.gray = 2}), 1, 255,
                 3);
    expect_greys(png_row(8, SPNG_COLOR_TYPE_GRAYSCALE_ALPHA, (uint8_t[]){10, 255, 0, 51, 40, 0}, 6,
                         NULL, NULL),
                 10, 204, 255);
    picture_expect(png_row(8, SPNG_COLOR_TYPE_TRUECOLOR_ALPHA, RGBA, sizeof RGBA, NULL, NULL),
                   &OVER_WHITE, 0);

    struct spng_plte palette = {3, {{10, 20, 30, 0}, {0, 105, 255, 0}, {40, 50, 60, 0}}};
    struct spng_trns alphas = {.n_type3_entries = 3, .type3_alpha = {255, 51, 0}};
    picture_expect(png_row(2, SPNG_COLOR_TYPE_INDEXED, "\x18", 1, &palette, &alphas), &OVER_WHITE,
                   0);
    picture_expect(png_row(2, SPNG_COLOR_TYPE_INDEXED, "\x18", 1, &palette, NULL),
                   &(struct image){3, 1, (uint8_t[]){10, 20, 30, 0, 105, 255, 40, 50, 60}}, 0);
}

Test(image_formats, damage_to_a_png_matters_only_in_its_pixels) {
    struct image image = picture_noise(9, 9, 1);
    struct buffer file = picture_to_png(&image);
    for (int i = 0; i < 2000; i++)
        picture_splice(&file, PICTURE_PNG_HEAD_BYTES,
                       picture_png_chunk(i % 2 ? "iCCP" : "zTXt", "a\0\0b", 4));
    picture_expect(file, &image, 0);

    file = picture_to_png(&image);
    file.data[file.size / 2] ^= 1;
    picture_expect_refusal(file.data, file.size, STATUS_INVALID);
    buffer_fini(&file);
    image_fini(&image);
}

Test(image_formats, webp_stills_are_read) {
    struct image image = picture_gradient(101, 43);
    picture_expect(picture_to_webp(&image), &image, 0);
    picture_expect(picture_encode_webp(image.pixels, image.width, image.height, 3, true), &image,
                   6);
    picture_expect(picture_encode_webp(RGBA, 3, 1, 4, false), &OVER_WHITE, 0);
    image_fini(&image);
}

// Frees `image`. The corner's coordinates are even.
static void append_frame(struct buffer *animation, struct image image, int x, int y) {
    uint8_t fields[16] = {0};
    AV_WL24(fields, x / 2);
    AV_WL24(fields + 3, y / 2);
    AV_WL24(fields + 6, image.width - 1);
    AV_WL24(fields + 9, image.height - 1);
    struct buffer still = picture_to_webp(&image), frame = {0};
    buffer_append(&frame, fields, sizeof fields);
    buffer_append(&frame, still.data + PICTURE_WEBP_HEAD_BYTES,
                  still.size - PICTURE_WEBP_HEAD_BYTES);
    picture_append_webp_chunk(animation, "ANMF", frame.data, frame.size);
    buffer_fini(&still);
    buffer_fini(&frame);
    image_fini(&image);
}

Test(image_formats, a_webp_animation_gives_its_first_frame_on_its_canvas) {
    struct buffer file = picture_start_webp(7, 5, ANIMATION_FLAG);
    picture_append_webp_chunk(&file, "ANIM", (uint8_t[6]){0}, 6);
    append_frame(&file, picture_blank(3, 3), 4, 2);
    append_frame(&file, picture_noise(7, 5, 1), 0, 0);
    picture_expect_refusal(file.data, file.size / 2, STATUS_INVALID);

    struct image expected = picture_blank(7, 5);
    for (ptrdiff_t i = 0; i < 7 * 5; i++)
        memset(expected.pixels + i * 3, i % 7 >= 4 && i / 7 >= 2 ? 0 : 255, 3);
    picture_expect(file, &expected, 0);
    image_fini(&expected);
}
