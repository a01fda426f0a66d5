// What all formats share: limits, orientation, damage, raw pixels and resizing.
#include <criterion/criterion.h>
#include <libavutil/intreadwrite.h>
#include <stdlib.h>
#include <string.h>
#include <webp/mux_types.h>

#include "base/macros.h"
#include "base/random.h"
#include "tests/support/pictures.h"

TestSuite(image, .timeout = 60);

enum format { JPEG, PNG, WEBP, FORMAT_COUNT };
enum { EXIF_PREFIX_BYTES = 6 };

static struct image_source file_source(struct buffer file) {
    return (struct image_source){.bytes = file.data, .size = file.size};
}

static struct image load(struct image_source source, int width, int height) {
    struct image image = picture_blank(width, height);
    struct status status;
    cr_assert(image_load(&source, &image, &status), "%s", status.detail);
    return image;
}

// Frees both pictures.
static void expect_alike(struct image a, struct image b, int tolerance) {
    int difference = picture_difference(&a, &b);
    cr_expect_leq(difference, tolerance, "%dx%d: samples differ by %d", a.width, a.height,
                  difference);
    image_fini(&a);
    image_fini(&b);
}

static struct buffer make_exif(int orientation, bool big_endian) {
    uint8_t big[32] = "Exif\0\0MM\0*\0\0\0\x08"
                      "\0\x01"
                      "\x01\x12\0\x03\0\0\0\x01";
    uint8_t little[32] = "Exif\0\0II*\0\x08\0\0\0"
                         "\x01\0"
                         "\x12\x01\x03\0\x01\0\0\0";
    big[25] = little[24] = (uint8_t)orientation;
    struct buffer exif = {0};
    buffer_append(&exif, big_endian ? big : little, sizeof big);
    return exif;
}

// Frees `exif`. In PNG and WebP it follows the pixels.
static struct buffer encode(const struct image *image, enum format format, struct buffer exif) {
    struct buffer file;
    if (format == JPEG) {
        file = picture_to_jpeg(image, (struct picture_jpeg_options){.exif = exif});
    } else if (format == PNG) {
        file = picture_to_png(image);
        picture_splice(&file, file.size - PICTURE_PNG_TAIL_BYTES,
                       picture_png_chunk("eXIf", exif.data + EXIF_PREFIX_BYTES,
                                         exif.size - EXIF_PREFIX_BYTES));
    } else {
        struct buffer still = picture_to_webp(image);
        file = picture_start_webp(image->width, image->height, EXIF_FLAG);
        buffer_append(&file, still.data + PICTURE_WEBP_HEAD_BYTES,
                      still.size - PICTURE_WEBP_HEAD_BYTES);
        picture_append_webp_chunk(&file, "EXIF", exif.data, exif.size);
        buffer_fini(&still);
    }
    buffer_fini(&exif);
    return file;
}

// EXIF names the sides of the upright picture on which the first row and the first column lie.
static struct image turn_upright(const struct image *stored, int orientation) {
    static const char *const sides[] = {"", "TL", "TR", "BR", "BL", "LT", "RT", "RB", "LB"};
    char first_row = sides[orientation][0], first_column = sides[orientation][1];
    bool sideways = first_row == 'L' || first_row == 'R';
    struct image upright = sideways ? picture_blank(stored->height, stored->width)
                                    : picture_blank(stored->width, stored->height);
    for (int i = 0; i < stored->width * stored->height; i++) {
        int row = i / stored->width, column = i % stored->width;
        row = strchr("TL", first_row) ? row : stored->height - 1 - row;
        column = strchr("TL", first_column) ? column : stored->width - 1 - column;
        ptrdiff_t place = sideways ? column * upright.width + row : row * upright.width + column;
        memcpy(upright.pixels + place * 3, stored->pixels + (ptrdiff_t)i * 3, 3);
    }
    return upright;
}

Test(image, every_orientation_comes_out_upright) {
    static const char *const names[] = {"jpeg", "png", "webp"};
    struct image stored = picture_gradient(100, 40);
    for (int orientation = 1; orientation <= 8; orientation++) {
        struct image upright = turn_upright(&stored, orientation);
        for (int variant = 0; variant < 2 * FORMAT_COUNT; variant++) {
            enum format format = (enum format)(variant / 2);
            struct buffer file = encode(&stored, format, make_exif(orientation, variant % 2));
            struct image_source source = file_source(file);
            struct image_info info;
            struct status status;
            cr_assert(image_probe(&source, 4000, &info, &status));
            cr_expect_str_eq(info.format, names[format]);
            cr_expect(info.width == upright.width && info.height == upright.height);
            cr_expect_geq(info.memory_bytes, 100 * 40 * 3);
            expect_alike(load(source, 19, 13), load(image_as_source(&upright), 19, 13),
                         format == JPEG ? 6 : 1);
            picture_expect(file, &upright, format == JPEG ? 6 : 0);
        }
        image_fini(&upright);
    }
    image_fini(&stored);
}

Test(image, damaged_exif_is_ignored) {
    // The byte order, the directory's offset, the tag, its type, its count and its value.
    static const size_t places[] = {6, 10, 16, 19, 20, 24, 25};
    struct image stored = picture_gradient(100, 40);
    for (enum format format = JPEG; format < FORMAT_COUNT; format++) {
        for (size_t i = 0; i <= COUNT_OF(places); i++) {
            struct buffer exif = make_exif(6, true);
            if (i < COUNT_OF(places))
                exif.data[places[i]] = 0xff;
            else
                exif.size = 20;
            picture_expect(encode(&stored, format, exif), &stored, 6);
        }
    }
    image_fini(&stored);
}

Test(image, other_formats_and_no_bytes_are_refused) {
    static const char *const others[] = {"GIF89a\x01\x01", "RIFF....WAVEfmt ", "RIFF", "{}",
                                         "\xff"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        picture_expect_refusal((const uint8_t *)others[i], strlen(others[i]), STATUS_UNSUPPORTED);
    picture_expect_refusal(NULL, 0, STATUS_INVALID);
}

static void expect_probe_refusal(struct image_source source, int64_t max_pixels,
                                 enum status_code code, const char *cause) {
    struct image_info info;
    struct status status;
    cr_assert_not(image_probe(&source, max_pixels, &info, &status));
    cr_expect_eq(status.code, code, "%s", status.detail);
    cr_expect(strstr(status.detail, cause), "%s", status.detail);
}

Test(image, a_header_alone_shows_that_a_picture_is_too_large) {
    struct image image = picture_gradient(100, 40);
    struct buffer files[FORMAT_COUNT];
    for (enum format format = JPEG; format < FORMAT_COUNT; format++) {
        files[format] = encode(&image, format, make_exif(1, true));
        expect_probe_refusal(file_source(files[format]), 3999, STATUS_TOO_LARGE, "100x40");
    }
    uint8_t *frame = memmem(files[JPEG].data, files[JPEG].size, "\xff\xc0", 2);
    AV_WB32(frame + 5, 60000U << 16 | 60000);
    AV_WB32(files[PNG].data + 16, 60000);
    AV_WB32(files[PNG].data + 20, 60000);
    files[PNG].size = PICTURE_PNG_HEAD_BYTES;
    buffer_fini(&files[WEBP]);
    files[WEBP] = picture_start_webp(60000, 60000, ANIMATION_FLAG);
    for (enum format format = JPEG; format < FORMAT_COUNT; format++) {
        expect_probe_refusal(file_source(files[format]), 1 << 26, STATUS_TOO_LARGE, "60000x60000");
        buffer_fini(&files[format]);
    }
    image_fini(&image);
}

// Half of the changes fall on the headers. The copy has its exact size, for the sanitizers.
static bool survives_damage(struct buffer file, struct random *random) {
    size_t size =
        random_below(random, 4) ? file.size : 1 + (size_t)random_below(random, (int)file.size);
    uint8_t *bytes = malloc(size);
    cr_assert(bytes);
    memcpy(bytes, file.data, size);
    for (int changes = 1 + random_below(random, 3); changes > 0; changes--) {
        size_t reach = random_below(random, 2) ? MIN(size, 100) : size;
        int place = random_below(random, (int)reach);
        bytes[place] = (uint8_t)random_next(random);
    }
    struct image image;
    struct status status = {0};
    bool ok = image_decode(bytes, size, 1 << 16, &image, &status);
    cr_expect(ok ? image.pixels != NULL
                 : status.code != STATUS_OK && status.code != STATUS_NO_MEMORY && !image.pixels,
              "%s", status.detail);
    image_fini(&image);
    free(bytes);
    return ok;
}

Test(image, random_damage_gives_a_picture_or_an_error) {
    struct image image = picture_gradient(23, 17);
    for (enum format format = JPEG; format < FORMAT_COUNT; format++) {
        struct buffer file = encode(&image, format, make_exif(6, false));
        struct random random = {format};
        int survivors = 0;
        for (int i = 0; i < 1000; i++)
            survivors += survives_damage(file, &random);
        cr_expect(survivors > 0 && survivors < 1000);
        buffer_fini(&file);
    }
    image_fini(&image);
}

Test(image, raw_pixels_must_have_their_stated_size) {
    const uint8_t bytes[45] = {0};
    expect_probe_refusal((struct image_source){IMAGE_RGB24, bytes, 44, 5, 3}, 15, STATUS_INVALID,
                         "45 bytes");
    expect_probe_refusal((struct image_source){IMAGE_NV12, bytes, 45, 5, 3}, 15, STATUS_INVALID,
                         "27 bytes");
    expect_probe_refusal((struct image_source){IMAGE_BGR24, bytes, 45, -5, -3}, 15, STATUS_INVALID,
                         "-5x-3");
    expect_probe_refusal((struct image_source){IMAGE_BGR24, bytes, 45, 5, 4}, 15, STATUS_TOO_LARGE,
                         "15 pixels");
    expect_probe_refusal((struct image_source){IMAGE_RGB24, bytes, 45, 65536, 1}, 1 << 26,
                         STATUS_TOO_LARGE, "a side");

    enum image_layout layout;
    struct status status;
    cr_expect(image_layout_parse("rgb24", &layout, &status) && layout == IMAGE_RGB24);
    cr_expect(image_layout_parse("bgr24", &layout, &status) && layout == IMAGE_BGR24);
    cr_expect(image_layout_parse("nv12", &layout, &status) && layout == IMAGE_NV12);
    cr_expect_not(image_layout_parse("yuv", &layout, &status));
}

Test(image, raw_layouts_give_the_right_colours) {
    // Red and green over blue and white, in blocks of 2x2 that the odd size cuts.
    uint8_t rgb[] = {255, 0, 0,   255, 0, 0, 0,   255, 0, 255, 0,   0,   255, 0,
                     0,   0, 255, 0,   0, 0, 255, 0,   0, 255, 255, 255, 255};
    const uint8_t nv12[] = {81, 81,  145, 81, 81,  145, 41,  41, 235,
                            90, 240, 54,  34, 240, 110, 128, 128};
    uint8_t bgr[sizeof rgb];
    for (size_t i = 0; i < sizeof rgb; i++)
        bgr[i] = rgb[i / 3 * 3 + 2 - i % 3];
    const struct image expected = {3, 3, rgb};
    for (int side = 3; side < 5; side++) {
        struct image_source plain = image_as_source(&expected);
        expect_alike(load((struct image_source){IMAGE_BGR24, bgr, sizeof bgr, 3, 3}, side, side),
                     load(plain, side, side), 0);
        expect_alike(load((struct image_source){IMAGE_NV12, nv12, sizeof nv12, 3, 3}, side, side),
                     load(plain, side, side), 1);
    }
}

static double triangle(int source, int source_size, int target, int target_size) {
    double scale = (double)source_size / target_size;
    return MAX(1 - fabs(source + 0.5 - (target + 0.5) * scale) / MAX(scale, 1), 0);
}

// How far the target's sample at (x, y) is from the weighted mean that defines it.
static double resize_error(const struct image *source, const struct image *target, int x, int y,
                           int channel) {
    double sum = 0, total = 0;
    for (int row = 0; row < source->height; row++) {
        double down = triangle(row, source->height, y, target->height);
        for (int column = 0; down > 0 && column < source->width; column++) {
            double weight = down * triangle(column, source->width, x, target->width);
            sum += weight * source->pixels[(row * source->width + column) * 3 + channel];
            total += weight;
        }
    }
    return fabs(target->pixels[(y * target->width + x) * 3 + channel] - sum / total);
}

// Checks the four corners, and pixels at random.
static void expect_resize(int width, int height, int target_width, int target_height,
                          struct random *random) {
    struct image source = picture_noise(width, height, random_next(random));
    struct image target = picture_blank(target_width, target_height);
    struct status status;
    cr_assert(image_resize(&source, &target, &status));
    double worst = 0;
    for (int i = 0; i < 100; i++) {
        int x = i < 4 ? i % 2 * (target_width - 1) : random_below(random, target_width);
        int y = i < 4 ? i / 2 * (target_height - 1) : random_below(random, target_height);
        double error = resize_error(&source, &target, x, y, i % 3);
        worst = MAX(worst, error);
    }
    cr_expect_lt(worst, 0.51, "%dx%d to %dx%d is off by %g", width, height, target_width,
                 target_height, worst);
    image_fini(&source);
    image_fini(&target);
}

Test(image, resizing_is_the_rounded_triangle_filter) {
    static const int sizes[][4] = {{854, 480, 864, 480},      {1920, 1080, 864, 480},
                                   {641, 479, 640, 480},      {333, 777, 480, 960},
                                   {17, 4096, 32, 960},       {1, 1, 480, 480},
                                   {IMAGE_MAX_SIDE, 1, 1, 1}, {7, 5, 7, 5}};
    struct random random = {1};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        expect_resize(sizes[i][0], sizes[i][1], sizes[i][2], sizes[i][3], &random);
    for (int i = 0; i < 300; i++) {
        int sides[4];
        for (int j = 0; j < 4; j++)
            sides[j] = 1 + random_below(&random, 24);
        expect_resize(sides[0], sides[1], sides[2], sides[3], &random);
    }
}

// The sizes leave the last pixel of a reduced picture mostly empty, which must not stretch it.
Test(image, a_jpeg_decoded_at_a_reduced_scale_does_not_shift) {
    static const int sizes[][2] = {{65, 67}, {129, 133}, {257, 265}, {256, 256}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        int width = sizes[i][0], height = sizes[i][1];
        struct image waves = picture_blank(width, height);
        for (int j = 0; j < width * height; j++) {
            int x = j % width, y = j / width;
            waves.pixels[j * 3 + 1] =
                (uint8_t)(128 - 60 * cos(4 * M_PI * x / width) - 60 * cos(4 * M_PI * y / height));
        }
        struct buffer file =
            picture_to_jpeg(&waves, (struct picture_jpeg_options){.colours = PICTURE_RGB});
        expect_alike(load(file_source(file), 32, 32), load(image_as_source(&waves), 32, 32), 4);
        buffer_fini(&file);
        image_fini(&waves);
    }
}

Test(image, a_written_jpeg_reads_back) {
    const int sides[] = {1, 301, 1500}; // the last takes several chunks
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        struct image picture = picture_gradient(sides[i], sides[i] / 2 + 1);
        struct buffer file = {0};
        struct status status;
        cr_assert(image_encode_jpeg(&picture, 95, &file, &status), "%s", status.detail);
        picture_expect(file, &picture, 8);
        image_fini(&picture);
    }
}

Test(image, a_jpeg_has_a_largest_side) {
    struct image picture = picture_gradient(IMAGE_MAX_SIDE, 1);
    struct buffer file = {0};
    struct status status;
    cr_expect_not(image_encode_jpeg(&picture, 95, &file, &status));
    cr_expect_eq(status.code, STATUS_TOO_LARGE);
    buffer_fini(&file);
    image_fini(&picture);
}
