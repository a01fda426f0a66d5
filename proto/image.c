// A picture is decoded at the smallest scale that loses nothing, stretched as it is stored, and
// turned upright last, when it is small.
#include "proto/image.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "proto/image_codec.h"

static const struct image_codec *const raw_codecs[] = {
    [IMAGE_RGB24] = &image_codec_rgb24,
    [IMAGE_BGR24] = &image_codec_bgr24,
    [IMAGE_NV12] = &image_codec_nv12,
};

static bool check_size(int width, int height, int64_t max_pixels, struct status *status) {
    if (width < 1 || height < 1)
        return FAIL(status, STATUS_INVALID, "an image cannot be %dx%d pixels", width, height);
    if ((int64_t)width * height > max_pixels)
        return FAIL(status, STATUS_TOO_LARGE, "the image is %dx%d, over the limit of %lld pixels",
                    width, height, (long long)max_pixels);
    if (MAX(width, height) > IMAGE_MAX_SIDE)
        return FAIL(status, STATUS_TOO_LARGE,
                    "the image is %dx%d, over the limit of %d pixels a side", width, height,
                    IMAGE_MAX_SIDE);
    return true;
}

bool image_init(struct image *image, int width, int height, struct status *status) {
    *image = (struct image){0};
    if (!check_size(width, height, INT64_MAX, status))
        return false;
    uint8_t *pixels = malloc((size_t)width * (size_t)height * 3);
    if (!pixels)
        return FAIL_MEMORY(status);
    *image = (struct image){width, height, pixels};
    return true;
}

void image_fini(struct image *image) {
    free(image->pixels);
    *image = (struct image){0};
}

bool image_layout_parse(const char *name, enum image_layout *layout, struct status *status) {
    for (size_t i = IMAGE_RGB24; i < COUNT_OF(raw_codecs); i++) {
        if (strcmp(name, raw_codecs[i]->name) == 0) {
            *layout = (enum image_layout)i;
            return true;
        }
    }
    return FAIL(status, STATUS_INVALID, "pixels must be rgb24, bgr24 or nv12, not \"%s\"", name);
}

struct image_source image_as_source(const struct image *image) {
    return (struct image_source){IMAGE_RGB24, image->pixels,
                                 image_row_bytes(image) * (size_t)image->height, image->width,
                                 image->height};
}

static bool has_magic(const struct image_source *source, size_t offset, const char *magic) {
    return source->size >= offset + strlen(magic) &&
           memcmp(source->bytes + offset, magic, strlen(magic)) == 0;
}

static const struct image_codec *find_codec(const struct image_source *source) {
    if (source->layout != IMAGE_ENCODED)
        return raw_codecs[source->layout];
    if (has_magic(source, 0, "\xff\xd8"))
        return &image_codec_jpeg;
    if (has_magic(source, 0, "\x89PNG"))
        return &image_codec_png;
    if (has_magic(source, 0, "RIFF") && has_magic(source, 8, "WEBP"))
        return &image_codec_webp;
    return NULL;
}

static bool read_header(const struct image_source *source, int64_t max_pixels,
                        const struct image_codec **codec, struct image_header *header,
                        struct status *status) {
    *header = (struct image_header){0};
    if (source->size == 0)
        return FAIL(status, STATUS_INVALID, "the image is empty");
    *codec = find_codec(source);
    if (!*codec)
        return FAIL(status, STATUS_UNSUPPORTED, "the image is not a JPEG, PNG or WebP file");
    // Raw pixels past the limit are refused as such, whatever their length.
    if (source->layout != IMAGE_ENCODED)
        return check_size(source->width, source->height, max_pixels, status) &&
               (*codec)->probe(source, header, status);
    return (*codec)->probe(source, header, status) &&
           check_size(header->width, header->height, max_pixels, status);
}

static bool is_packed(const struct image_source *source) {
    return source->layout == IMAGE_RGB24 || source->layout == IMAGE_BGR24;
}

bool image_probe(const struct image_source *source, int64_t max_pixels, struct image_info *info,
                 struct status *status) {
    const struct image_codec *codec;
    struct image_header header;
    if (!read_header(source, max_pixels, &codec, &header, status))
        return false;
    bool transposed = image_orientation_transposes(header.orientation);
    size_t decoded_bytes = is_packed(source) ? 0 : (size_t)header.width * (size_t)header.height * 3;
    *info = (struct image_info){.format = codec->name,
                                .width = transposed ? header.height : header.width,
                                .height = transposed ? header.width : header.height,
                                .memory_bytes = decoded_bytes + header.work_bytes};
    return true;
}

// Decodes into `target`, of any size, without turning the picture.
static bool load_as_stored(const struct image_source *source, const struct image_codec *codec,
                           const struct image_header *header, struct image *target,
                           struct status *status) {
    int shrink = codec->max_shrink;
    while (shrink > 1 &&
           (header->width / shrink < target->width || header->height / shrink < target->height))
        shrink /= 2;
    if (header->width == target->width * shrink && header->height == target->height * shrink)
        return codec->decode(source, shrink, target, status);

    struct image decoded;
    bool ok = image_init(&decoded, (header->width + shrink - 1) / shrink,
                         (header->height + shrink - 1) / shrink, status) &&
              codec->decode(source, shrink, &decoded, status) &&
              image_resize_part(&decoded, (double)header->width / shrink,
                                (double)header->height / shrink, target, status);
    image_fini(&decoded);
    return ok;
}

static bool load_packed(const struct image_source *source, struct image *target,
                        struct status *status) {
    const struct image borrowed = {source->width, source->height, (uint8_t *)source->bytes};
    if (!image_resize(&borrowed, target, status))
        return false;
    if (source->layout == IMAGE_BGR24)
        image_swap_channels(target);
    return true;
}

bool image_load(const struct image_source *source, struct image *target, struct status *status) {
    const struct image_codec *codec;
    struct image_header header;
    if (!read_header(source, INT64_MAX, &codec, &header, status))
        return false;
    if (is_packed(source))
        return load_packed(source, target, status);
    if (header.orientation <= 1)
        return load_as_stored(source, codec, &header, target, status);

    bool transposed = image_orientation_transposes(header.orientation);
    struct image stored;
    bool ok = image_init(&stored, transposed ? target->height : target->width,
                         transposed ? target->width : target->height, status) &&
              load_as_stored(source, codec, &header, &stored, status);
    if (ok)
        image_orient(&stored, header.orientation, target);
    image_fini(&stored);
    return ok;
}

bool image_decode(const uint8_t *bytes, size_t size, int64_t max_pixels, struct image *image,
                  struct status *status) {
    *image = (struct image){0};
    const struct image_source source = {.bytes = bytes, .size = size};
    struct image_info info;
    bool ok = image_probe(&source, max_pixels, &info, status) &&
              image_init(image, info.width, info.height, status) &&
              image_load(&source, image, status);
    if (!ok)
        image_fini(image);
    return ok;
}
