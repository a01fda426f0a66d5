// Pictures in memory, and how to get them from the bytes that clients send. Safe on any thread.
//
// Every format gives the picture as a viewer shows it: EXIF orientation is applied (damaged EXIF is
// ignored), what is transparent is laid over white, 16-bit samples keep their high byte, and an
// animation gives its first frame. Colour profiles and gamma are ignored.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/status.h"

enum { IMAGE_MAX_SIDE = 65535, IMAGE_MAX_FILE_BYTES = 1 << 30 };

// Upright, 8-bit RGB, rows packed with no padding.
struct image {
    int width, height;
    uint8_t *pixels; // height x width x 3
};

// Allocates the pixels and leaves them unset.
bool image_init(struct image *image, int width, int height, struct status *status);
void image_fini(struct image *image);

// Stretches `source` over the whole of `target`, which is already allocated. The filter is a
// triangle that widens when shrinking, on pixel centres, as in Pillow's BILINEAR.
bool image_resize(const struct image *source, struct image *target, struct status *status);

// The same for a part of `source`: x, y, width and height in pixels.
bool image_cut(const struct image *source, const int part[4], struct image *target,
               struct status *status);

// Decodes a JPEG, PNG or WebP file's bytes, at full size.
bool image_decode(const uint8_t *bytes, size_t size, int64_t max_pixels, struct image *image,
                  struct status *status);

// Appends a baseline JPEG with 4:2:0 chroma, as cameras send. `quality` is 1 to 100.
bool image_encode_jpeg(const struct image *image, int quality, struct buffer *bytes,
                       struct status *status);

// A picture whose pixels are numbers, such as the ids of objects.
struct index_map {
    int width, height;
    uint8_t *indices; // height x width; the caller frees it, even on failure
};

// Reads the palette indices or the grey levels of a PNG, as they are stored.
bool image_decode_indices(const uint8_t *bytes, size_t size, struct index_map *map,
                          struct status *status);

enum image_layout {
    IMAGE_ENCODED, // a JPEG, PNG or WebP file, known by its first bytes
    IMAGE_RGB24,
    IMAGE_BGR24,
    IMAGE_NV12, // BT.601, limited range; the chroma of an odd side is rounded up
};

// Reads "rgb24", "bgr24" or "nv12".
bool image_layout_parse(const char *name, enum image_layout *layout, struct status *status);

// A frame as it arrived.
struct image_source {
    enum image_layout layout;
    const uint8_t *bytes; // borrowed
    size_t size;
    int width, height; // of raw pixels, whose rows have no padding; unused for a file
};

// A picture that is already decoded, as a source that borrows its pixels.
struct image_source image_as_source(const struct image *image);

struct image_info {
    const char *format;  // "jpeg", "png", "webp" or the layout's name; static
    int width, height;   // upright
    size_t memory_bytes; // about the most that image_load holds, beside the source and the target
};

// Reads headers only, so it is cheap enough for an event loop. It fails with STATUS_UNSUPPORTED
// for another format, STATUS_TOO_LARGE past `max_pixels` or IMAGE_MAX_SIDE, and STATUS_INVALID for
// no bytes, a damaged header or raw pixels of the wrong length. Damage further in shows only in
// image_load.
bool image_probe(const struct image_source *source, int64_t max_pixels, struct image_info *info,
                 struct status *status);

// Decodes a source that image_probe accepted and stretches it over `target`, which is already
// allocated. A JPEG much larger than the target is decoded at a reduced scale.
bool image_load(const struct image_source *source, struct image *target, struct status *status);
