#include "tests/support/pictures.h"

#include <criterion/criterion.h>
#include <libavutil/crc.h>
#include <libavutil/intreadwrite.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <webp/encode.h>

#include <jpeglib.h>

#include "base/macros.h"
#include "base/random.h"

static size_t sample_count(const struct image *image) {
    return image_as_source(image).size;
}

struct image picture_blank(int width, int height) {
    struct image image;
    struct status status;
    cr_assert(image_init(&image, width, height, &status));
    memset(image.pixels, 0, sample_count(&image));
    return image;
}

struct image picture_gradient(int width, int height) {
    struct image image = picture_blank(width, height);
    uint8_t *pixel = image.pixels;
    for (int y = 0; y < height; y++) {
        for (int x = 0; x < width; x++, pixel += 3) {
            pixel[0] = (uint8_t)(30 + 200 * x / width);
            pixel[1] = (uint8_t)(60 + 120 * y / height);
            pixel[2] = 90;
        }
    }
    return image;
}

struct image picture_noise(int width, int height, uint64_t seed) {
    struct image image = picture_blank(width, height);
    struct random random = {seed};
    for (size_t i = 0, count = sample_count(&image); i < count; i++)
        image.pixels[i] = (uint8_t)random_next(&random);
    return image;
}

int picture_difference(const struct image *a, const struct image *b) {
    cr_assert(a->width == b->width && a->height == b->height, "%dx%d is not %dx%d", a->width,
              a->height, b->width, b->height);
    int largest = 0;
    for (size_t i = 0, count = sample_count(a); i < count; i++)
        largest = MAX(largest, abs(a->pixels[i] - b->pixels[i]));
    return largest;
}

struct image picture_decode(struct buffer file) {
    struct image image;
    struct status status;
    cr_assert(image_decode(file.data, file.size, 1 << 26, &image, &status), "%s", status.detail);
    buffer_fini(&file);
    return image;
}

void picture_expect(struct buffer file, const struct image *expected, int tolerance) {
    struct image image = picture_decode(file);
    int difference = picture_difference(&image, expected);
    cr_expect_leq(difference, tolerance, "samples differ by %d", difference);
    image_fini(&image);
}

void picture_expect_refusal(const uint8_t *bytes, size_t size, enum status_code code) {
    struct image image;
    struct status status;
    cr_assert_not(image_decode(bytes, size, 1 << 26, &image, &status), "%zu bytes pass", size);
    cr_assert_eq(status.code, code, "%zu bytes: %s", size, status.detail);
    cr_assert_null(image.pixels);
}

// Copies what a library allocated, and frees it.
static struct buffer adopt(void *bytes, size_t size, void (*release)(void *)) {
    struct buffer file = {0};
    buffer_append(&file, bytes, size);
    release(bytes);
    cr_assert_gt(file.size, 0);
    return file;
}

// Inverted inks, with as much black as the colour allows.
static void to_inks(const uint8_t *rgb, uint8_t *inks) {
    inks[3] = MAX(MAX(rgb[0], rgb[1]), MAX(rgb[2], 1));
    for (int channel = 0; channel < 3; channel++)
        inks[channel] = (uint8_t)((rgb[channel] * 255 + inks[3] / 2) / inks[3]);
}

static void write_jpeg_rows(struct jpeg_compress_struct *jpeg, const struct image *image) {
    int channels = jpeg->input_components;
    JSAMPARRAY row =
        jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, jpeg->image_width * 4, 1);
    const uint8_t *pixel = image->pixels;
    for (int y = 0; y < image->height; y++) {
        for (ptrdiff_t x = 0; x < image->width; x++, pixel += 3) {
            if (channels == 4)
                to_inks(pixel, row[0] + x * 4);
            else
                memcpy(row[0] + x * channels, pixel + (channels == 1), (size_t)channels);
        }
        jpeg_write_scanlines(jpeg, row, 1);
    }
}

struct buffer picture_to_jpeg(const struct image *image, struct picture_jpeg_options options) {
    static const struct {
        J_COLOR_SPACE given, stored;
        int channels;
    } spaces[] = {[PICTURE_YCBCR] = {JCS_RGB, JCS_YCbCr, 3},
                  [PICTURE_GREY] = {JCS_GRAYSCALE, JCS_GRAYSCALE, 1},
                  [PICTURE_RGB] = {JCS_RGB, JCS_RGB, 3},
                  [PICTURE_CMYK] = {JCS_CMYK, JCS_CMYK, 4},
                  [PICTURE_YCCK] = {JCS_CMYK, JCS_YCCK, 4}};
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    uint8_t *bytes = NULL;
    unsigned long size = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &size);
    jpeg.image_width = (unsigned)image->width;
    jpeg.image_height = (unsigned)image->height;
    jpeg.input_components = spaces[options.colours].channels;
    jpeg.in_color_space = spaces[options.colours].given;
    jpeg_set_defaults(&jpeg);
    jpeg_set_colorspace(&jpeg, spaces[options.colours].stored);
    jpeg_set_quality(&jpeg, 98, TRUE);
    jpeg.arith_code = options.arithmetic;
    jpeg.restart_in_rows = options.restart_rows;
    if (options.luma_across) {
        jpeg.comp_info[0].h_samp_factor = options.luma_across;
        jpeg.comp_info[0].v_samp_factor = options.luma_down;
    }
    if (options.progressive)
        jpeg_simple_progression(&jpeg);
    jpeg_scan_info scans[3 * DCTSIZE2];
    if (options.a_scan_per_coefficient) {
        for (int i = 0; i < 3 * DCTSIZE2; i++)
            scans[i] = (jpeg_scan_info){1, {i % 3}, .Ss = i / 3, .Se = i / 3};
        jpeg.scan_info = scans;
        jpeg.num_scans = 3 * DCTSIZE2;
    }

    jpeg_start_compress(&jpeg, TRUE);
    if (options.exif.size) {
        static const uint8_t xmp[] = "http://ns.adobe.com/xap/1.0/"; // shares EXIF's marker
        jpeg_write_marker(&jpeg, JPEG_APP0 + 1, xmp, sizeof xmp);
        jpeg_write_marker(&jpeg, JPEG_APP0 + 1, options.exif.data, (unsigned)options.exif.size);
    }
    write_jpeg_rows(&jpeg, image);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    return adopt(bytes, size, free);
}

struct buffer picture_encode_png(struct spng_ihdr header, const void *samples, size_t size,
                                 struct spng_plte *palette, struct spng_trns *transparency) {
    spng_ctx *context = spng_ctx_new(SPNG_CTX_ENCODER);
    int error = spng_set_option(context, SPNG_ENCODE_TO_BUFFER, 1) ||
                spng_set_ihdr(context, &header) || (palette && spng_set_plte(context, palette)) ||
                (transparency && spng_set_trns(context, transparency)) ||
                spng_encode_image(context, samples, size, SPNG_FMT_PNG, SPNG_ENCODE_FINALIZE);
    cr_assert_not(error);
    void *bytes = spng_get_png_buffer(context, &size, &error);
    spng_ctx_free(context);
    return adopt(bytes, size, free);
}

struct buffer picture_to_png(const struct image *image) {
    struct spng_ihdr header = {.width = (uint32_t)image->width,
                               .height = (uint32_t)image->height,
                               .bit_depth = 8,
                               .color_type = SPNG_COLOR_TYPE_TRUECOLOR};
    return picture_encode_png(header, image->pixels, sample_count(image), NULL, NULL);
}

struct buffer picture_encode_webp(const uint8_t *samples, int width, int height, int channels,
                                  bool lossy) {
    uint8_t *bytes = NULL;
    int stride = width * channels;
    size_t size = lossy ? (channels == 4 ? WebPEncodeRGBA : WebPEncodeRGB)(samples, width, height,
                                                                           stride, 100, &bytes)
                        : (channels == 4 ? WebPEncodeLosslessRGBA : WebPEncodeLosslessRGB)(
                              samples, width, height, stride, &bytes);
    return adopt(bytes, size, WebPFree);
}

struct buffer picture_to_webp(const struct image *image) {
    return picture_encode_webp(image->pixels, image->width, image->height, 3, false);
}

struct buffer picture_png_chunk(const char *type, const void *data, size_t size) {
    struct buffer chunk = {0};
    uint8_t number[4];
    AV_WB32(number, size);
    buffer_append(&chunk, number, 4);
    buffer_append(&chunk, type, 4);
    buffer_append(&chunk, data, size);
    AV_WB32(number,
            ~av_crc(av_crc_get_table(AV_CRC_32_IEEE_LE), UINT32_MAX, chunk.data + 4, size + 4));
    buffer_append(&chunk, number, 4);
    return chunk;
}

void picture_append_webp_chunk(struct buffer *file, const char *type, const void *data,
                               size_t size) {
    uint8_t length[4];
    AV_WL32(length, size);
    buffer_append(file, type, 4);
    buffer_append(file, length, 4);
    buffer_append(file, data, size);
    buffer_append(file, "", size % 2);
    AV_WL32(file->data + 4, file->size - 8);
}

struct buffer picture_start_webp(int width, int height, uint8_t flags) {
    struct buffer file = {0};
    uint8_t fields[10] = {flags};
    AV_WL24(fields + 4, width - 1);
    AV_WL24(fields + 7, height - 1);
    buffer_printf(&file, "RIFF....WEBP");
    picture_append_webp_chunk(&file, "VP8X", fields, sizeof fields);
    return file;
}

void picture_splice(struct buffer *file, size_t offset, struct buffer insert) {
    cr_assert(buffer_reserve(file, insert.size));
    memmove(file->data + offset + insert.size, file->data + offset, file->size - offset + 1);
    memcpy(file->data + offset, insert.data, insert.size);
    file->size += insert.size;
    buffer_fini(&insert);
}
