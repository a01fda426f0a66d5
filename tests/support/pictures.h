// Pictures for tests, and the files that hold them. Callers free what they get.
#pragma once

#include <spng.h>

#include "base/buffer.h"
#include "proto/image.h"

struct image picture_blank(int width, int height);

// Smooth, and unlike itself under every turn and flip.
struct image picture_gradient(int width, int height);

struct image picture_noise(int width, int height, uint64_t seed);

// The largest difference between two pictures' samples.
int picture_difference(const struct image *a, const struct image *b);

// Decodes a file, which must succeed, and frees it.
struct image picture_decode(struct buffer file);

// Checks that a file holds `expected`, give or take `tolerance`, and frees it.
void picture_expect(struct buffer file, const struct image *expected, int tolerance);

void picture_expect_refusal(const uint8_t *bytes, size_t size, enum status_code code);

enum picture_colours { PICTURE_YCBCR, PICTURE_GREY, PICTURE_RGB, PICTURE_CMYK, PICTURE_YCCK };

struct picture_jpeg_options {
    enum picture_colours colours; // grey keeps the green channel
    int luma_across, luma_down;   // samples to one of chroma; 0 for the usual
    bool progressive, arithmetic, a_scan_per_coefficient;
    int restart_rows;
    struct buffer exif;
};

struct buffer picture_to_jpeg(const struct image *image, struct picture_jpeg_options options);
struct buffer picture_to_png(const struct image *image);
struct buffer picture_to_webp(const struct image *image); // lossless

struct buffer picture_encode_png(struct spng_ihdr header, const void *samples, size_t size,
                                 struct spng_plte *palette, struct spng_trns *transparency);
struct buffer picture_png_chunk(const char *type, const void *data, size_t size);

struct buffer picture_encode_webp(const uint8_t *samples, int width, int height, int channels,
                                  bool lossy);
// Starts a file in the extended format, to which chunks are appended.
struct buffer picture_start_webp(int width, int height, uint8_t flags);
void picture_append_webp_chunk(struct buffer *file, const char *type, const void *data,
                               size_t size);

// Puts `insert` in a file, and frees `insert`.
void picture_splice(struct buffer *file, size_t offset, struct buffer insert);

enum { PICTURE_PNG_HEAD_BYTES = 33, PICTURE_PNG_TAIL_BYTES = 12, PICTURE_WEBP_HEAD_BYTES = 12 };
