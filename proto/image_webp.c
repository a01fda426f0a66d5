// WebP, by libwebp: lossy or lossless, a still or the first frame of an animation.
#include <libavutil/intreadwrite.h>
#include <stdlib.h>
#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "base/macros.h"
#include "proto/image_codec.h"

// A chunk is its type, its length and its data, padded to an even size.
enum { FILE_HEAD_BYTES = 12, CHUNK_HEAD_BYTES = 8 };

// Lossless pictures and alpha planes are decoded whole, and transparent pixels once more as RGBA.
enum { WORK_BYTES_PER_PIXEL = 9 };

static bool check(VP8StatusCode code, struct status *status) {
    if (code == VP8_STATUS_OUT_OF_MEMORY)
        return FAIL_MEMORY(status);
    return code == VP8_STATUS_OK ||
           FAIL(status, STATUS_INVALID, "the WebP file cannot be read: it is damaged or cut short");
}

// libwebp's demuxer would allocate for every chunk and frame, which is too slow for a probe.
static int find_orientation(const struct image_source *file) {
    for (size_t offset = FILE_HEAD_BYTES; offset + CHUNK_HEAD_BYTES <= file->size;) {
        const uint8_t *chunk = file->bytes + offset;
        size_t size = AV_RL32(chunk + 4);
        offset += CHUNK_HEAD_BYTES;
        if (memcmp(chunk, "EXIF", 4) == 0)
            return image_read_orientation(file->bytes + offset, MIN(size, file->size - offset));
        offset += ROUND_UP(size, 2);
    }
    return 0;
}

static bool probe(const struct image_source *source, struct image_header *header,
                  struct status *status) {
    WebPBitstreamFeatures features;
    if (!check(WebPGetFeatures(source->bytes, source->size, &features), status))
        return false;
    *header = (struct image_header){features.width, features.height, find_orientation(source),
                                    (size_t)features.width * (size_t)features.height *
                                        WORK_BYTES_PER_PIXEL};
    return true;
}

// Decodes a frame onto the part of `image` whose corner is (x, y).
static VP8StatusCode draw_frame(WebPData frame, int x, int y, struct image *image) {
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return VP8_STATUS_INVALID_PARAM;
    VP8StatusCode code = WebPGetFeatures(frame.bytes, frame.size, &config.input);
    if (code != VP8_STATUS_OK)
        return code;
    int width = config.input.width, height = config.input.height;
    if (width > image->width - x || height > image->height - y)
        return VP8_STATUS_BITSTREAM_ERROR;

    uint8_t *corner = image_row(image, y) + (size_t)x * 3;
    size_t stride = image_row_bytes(image);
    WebPRGBABuffer *output = &config.output.u.RGBA;
    if (!config.input.has_alpha) {
        config.output.colorspace = MODE_RGB;
        config.output.is_external_memory = 1;
        *output = (WebPRGBABuffer){corner, (int)stride,
                                   (size_t)(image_row(image, image->height) - corner)};
        return WebPDecode(frame.bytes, frame.size, &config);
    }
    config.output.colorspace = MODE_RGBA;
    code = WebPDecode(frame.bytes, frame.size, &config);
    for (size_t row = 0; code == VP8_STATUS_OK && row < (size_t)height; row++)
        image_flatten(output->rgba + row * (size_t)output->stride, (size_t)width,
                      corner + row * stride);
    WebPFreeDecBuffer(&config.output);
    return code;
}

// The first frame need not fill the canvas, which is transparent around it.
static VP8StatusCode draw_first_frame(WebPData animation, struct image *image) {
    WebPDemuxer *demuxer = WebPDemux(&animation);
    WebPIterator frame;
    VP8StatusCode code = VP8_STATUS_BITSTREAM_ERROR;
    if (demuxer && WebPDemuxGetFrame(demuxer, 1, &frame)) {
        memset(image->pixels, 255, image_row_bytes(image) * (size_t)image->height);
        code = draw_frame(frame.fragment, frame.x_offset, frame.y_offset, image);
        WebPDemuxReleaseIterator(&frame);
    }
    WebPDemuxDelete(demuxer);
    return code;
}

static bool decode(const struct image_source *source, int shrink, struct image *image,
                   struct status *status) {
    (void)shrink;
    WebPData file = {source->bytes, source->size};
    WebPBitstreamFeatures features;
    return check(WebPGetFeatures(file.bytes, file.size, &features), status) &&
           check(features.has_animation ? draw_first_frame(file, image)
                                        : draw_frame(file, 0, 0, image),
                 status);
}

const struct image_codec image_codec_webp = {"webp", 1, probe, decode};
