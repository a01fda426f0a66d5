// What the files behind proto/image.h share. Nothing else includes this.
#pragma once

#include "proto/image.h"

// A picture as it is stored, before it is turned upright.
struct image_header {
    int width, height;
    int orientation;   // EXIF's 1 to 8, or 0 for none
    size_t work_bytes; // about what the decoder holds beside the picture
};

// How one format is read.
struct image_codec {
    const char *name;
    int max_shrink; // it can decode at 1 / n of the size, for each power of two up to this
    bool (*probe)(const struct image_source *source, struct image_header *header,
                  struct status *status);
    // Fills `image`, which has the stored size divided by `shrink` and rounded up. NULL for packed
    // pixels, which are read where they lie.
    bool (*decode)(const struct image_source *source, int shrink, struct image *image,
                   struct status *status);
};

extern const struct image_codec image_codec_jpeg, image_codec_png, image_codec_webp;
extern const struct image_codec image_codec_rgb24, image_codec_bgr24, image_codec_nv12;

static inline size_t image_row_bytes(const struct image *image) {
    return (size_t)image->width * 3;
}

static inline uint8_t *image_row(const struct image *image, int y) {
    return image->pixels + (size_t)y * image_row_bytes(image);
}

// As image_resize, of a picture that ends within the last column and row of `source`.
bool image_resize_part(const struct image *source, double width, double height,
                       struct image *target, struct status *status);

// Lays `count` RGBA pixels over white.
void image_flatten(const uint8_t *rgba, size_t count, uint8_t *rgb);

// Swaps red and blue in place.
void image_swap_channels(struct image *image);

// The orientation in an EXIF block, with or without its "Exif" prefix; 0 if it has none.
int image_read_orientation(const uint8_t *exif, size_t size);

static inline bool image_orientation_transposes(int orientation) {
    return orientation >= 5;
}

// Turns `stored` into `upright`, which is already allocated.
void image_orient(const struct image *stored, int orientation, struct image *upright);
