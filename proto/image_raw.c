// Pixels with no file around them, and the conversions between layouts.
#include "base/macros.h"
#include "proto/image_codec.h"

static bool probe_length(const struct image_source *source, const char *name, size_t expected,
                         struct image_header *header, struct status *status) {
    if (source->size != expected)
        return FAIL(status, STATUS_INVALID, "%dx%d pixels of %s take %zu bytes, but there are %zu",
                    source->width, source->height, name, expected, source->size);
    header->width = source->width;
    header->height = source->height;
    return true;
}

static size_t pixel_count(const struct image_source *source) {
    return (size_t)source->width * (size_t)source->height;
}

static bool probe_packed(const struct image_source *source, struct image_header *header,
                         struct status *status) {
    return probe_length(source, "rgb24 or bgr24", pixel_count(source) * 3, header, status);
}

// NV12 is a plane of luma, and then a pair (blue, red) of chroma for every 2x2 pixels.
static size_t chroma_row_bytes(const struct image_source *source) {
    return ROUND_UP((size_t)source->width, 2);
}

static bool probe_nv12(const struct image_source *source, struct image_header *header,
                       struct status *status) {
    size_t chroma_bytes = chroma_row_bytes(source) * (((size_t)source->height + 1) / 2);
    return probe_length(source, "nv12", pixel_count(source) + chroma_bytes, header, status);
}

// BT.601 in limited range, times 65536.
enum {
    LUMA_GAIN = 76309,
    RED_FROM_RED = 104597,
    GREEN_FROM_BLUE = -25675,
    GREEN_FROM_RED = -53279,
    BLUE_FROM_BLUE = 132201,
};

static uint8_t to_sample(int scaled) {
    return (uint8_t)CLAMP(scaled >> 16, 0, 255);
}

static void convert_nv12_row(const uint8_t *luma, const uint8_t *chroma, int width, uint8_t *rgb) {
    for (int x = 0; x < width; x++, rgb += 3) {
        int grey = (luma[x] - 16) * LUMA_GAIN + (1 << 15);
        int blue = chroma[x & ~1] - 128, red = chroma[x | 1] - 128;
        rgb[0] = to_sample(grey + RED_FROM_RED * red);
        rgb[1] = to_sample(grey + GREEN_FROM_BLUE * blue + GREEN_FROM_RED * red);
        rgb[2] = to_sample(grey + BLUE_FROM_BLUE * blue);
    }
}

static bool decode_nv12(const struct image_source *source, int shrink, struct image *image,
                        struct status *status) {
    (void)shrink, (void)status;
    const uint8_t *chroma = source->bytes + pixel_count(source);
    for (int y = 0; y < image->height; y++)
        convert_nv12_row(source->bytes + (size_t)y * (size_t)image->width,
                         chroma + (size_t)(y / 2) * chroma_row_bytes(source), image->width,
                         image_row(image, y));
    return true;
}

const struct image_codec image_codec_rgb24 = {"rgb24", 1, probe_packed, NULL};
const struct image_codec image_codec_bgr24 = {"bgr24", 1, probe_packed, NULL};
const struct image_codec image_codec_nv12 = {"nv12", 1, probe_nv12, decode_nv12};

void image_swap_channels(struct image *image) {
    const uint8_t *end = image_row(image, image->height);
    for (uint8_t *pixel = image->pixels; pixel < end; pixel += 3) {
        uint8_t first = pixel[0];
        pixel[0] = pixel[2];
        pixel[2] = first;
    }
}

void image_flatten(const uint8_t *rgba, size_t count, uint8_t *rgb) {
    for (size_t i = 0; i < count; i++, rgba += 4, rgb += 3) {
        unsigned alpha = rgba[3];
        for (int channel = 0; channel < 3; channel++)
            rgb[channel] = (uint8_t)(255 - ((255U - rgba[channel]) * alpha + 127) / 255);
    }
}
