// swscale writes whole vectors past the end of a row, so it converts into a padded frame. The copy
// from there into the packed image also turns the picture upright.
#include "proto/video_picture.h"

#include <libswscale/swscale.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "proto/ffmpeg.h"
#include "proto/video_tone.h"

void video_converter_fini(struct video_converter *converter) {
    sws_freeContext(converter->scaler);
    free(converter->tone_map);
    av_frame_free(&converter->rgb);
    *converter = (struct video_converter){0};
}

// A file that names no colour matrix gets the one that players assume for its size.
static int colorspace_of(const AVFrame *frame) {
    if (frame->colorspace != AVCOL_SPC_UNSPECIFIED)
        return frame->colorspace;
    return MAX(frame->width, frame->height) >= 1280 ? AVCOL_SPC_BT709 : AVCOL_SPC_BT470BG;
}

static struct picture_kind kind_of(const AVFrame *frame) {
    return (struct picture_kind){.width = frame->width,
                                 .height = frame->height,
                                 .format = frame->format,
                                 .colorspace = colorspace_of(frame),
                                 .range = frame->color_range,
                                 .transfer = frame->color_trc};
}

static void set_colors(struct SwsContext *scaler, struct picture_kind kind) {
    int *from, *to, from_full, to_full, brightness, contrast, saturation;
    sws_getColorspaceDetails(scaler, &from, &from_full, &to, &to_full, &brightness, &contrast,
                             &saturation);
    // With no range stated, swscale's choice for the pixel format stands.
    if (kind.range != AVCOL_RANGE_UNSPECIFIED)
        from_full = kind.range == AVCOL_RANGE_JPEG;
    sws_setColorspaceDetails(scaler, sws_getCoefficients(kind.colorspace), from_full, to, to_full,
                             brightness, contrast, saturation);
}

static bool prepare(struct video_converter *converter, struct picture_kind kind,
                    struct status *status) {
    video_converter_fini(converter);
    bool is_hlg = kind.transfer == AVCOL_TRC_ARIB_STD_B67;
    bool is_hdr = is_hlg || kind.transfer == AVCOL_TRC_SMPTE2084;
    AVFrame *rgb = converter->rgb = av_frame_alloc();
    converter->tone_map = is_hdr ? malloc(sizeof *converter->tone_map) : NULL;
    if (!rgb || (is_hdr && !converter->tone_map))
        return FAIL_MEMORY(status);
    if (is_hdr)
        tone_map_init(converter->tone_map, is_hlg);
    rgb->format = is_hdr ? AV_PIX_FMT_RGB48 : AV_PIX_FMT_RGB24;
    rgb->width = kind.width;
    rgb->height = kind.height;
    if (av_frame_get_buffer(rgb, 64) < 0)
        return FAIL_MEMORY(status);

    // The fast routines go by pairs of pixels, and can leave out an odd last column.
    int flags = SWS_BILINEAR | (kind.width % 2 ? SWS_ACCURATE_RND : 0);
    converter->scaler = sws_getContext(kind.width, kind.height, kind.format, rgb->width,
                                       rgb->height, rgb->format, flags, NULL, NULL, NULL);
    if (!converter->scaler)
        return FAIL(status, STATUS_UNSUPPORTED, "its pixel format cannot be converted to RGB");
    set_colors(converter->scaler, kind);
    converter->kind = kind;
    return true;
}

// The odd rows show another moment than the even ones, which combs whatever moves. Each is held
// between its neighbours. That changes little in a still picture, or one that is only marked so.
static void deinterlace(AVFrame *frame, int plane, ptrdiff_t row_bytes, int height) {
    ptrdiff_t stride = frame->linesize[plane];
    for (ptrdiff_t y = 1; y < height; y += 2) {
        uint8_t *row = frame->data[plane] + y * stride;
        const uint8_t *above = row - stride, *below = y + 1 < height ? row + stride : above;
#pragma omp simd
        for (ptrdiff_t i = 0; i < row_bytes; i++) {
            uint8_t low = MIN(above[i], below[i]), high = MAX(above[i], below[i]);
            row[i] = CLAMP(row[i], low, high);
        }
    }
}

// In 4:2:0 a row of colour spreads over two of the picture, and then no longer looks like a comb.
static bool deinterlace_colour(AVFrame *frame, struct status *status) {
    if (frame->format != AV_PIX_FMT_YUV420P && frame->format != AV_PIX_FMT_YUVJ420P)
        return true;
    if (av_frame_make_writable(frame) < 0)
        return FAIL_MEMORY(status);
    for (int plane = 1; plane <= 2; plane++)
        deinterlace(frame, plane, (frame->width + 1) / 2, (frame->height + 1) / 2);
    return true;
}

// Leaves 8-bit rows in converter->rgb.
static bool convert(struct video_converter *converter, AVFrame *frame, struct status *status) {
    struct picture_kind kind = kind_of(frame);
    if (memcmp(&kind, &converter->kind, sizeof kind) != 0 && !prepare(converter, kind, status))
        return false;
    if (ffmpeg_is_interlaced(frame) && !deinterlace_colour(frame, status))
        return false;
    AVFrame *rgb = converter->rgb;
    if (sws_scale(converter->scaler, (const uint8_t *const *)frame->data, frame->linesize, 0,
                  frame->height, rgb->data, rgb->linesize) < 0)
        return FAIL(status, STATUS_INVALID, "a frame cannot be converted to RGB");
    for (ptrdiff_t y = 0; converter->tone_map && y < rgb->height; y++)
        tone_map_row(converter->tone_map, rgb->data[0] + y * rgb->linesize[0], rgb->width);
    if (ffmpeg_is_interlaced(frame))
        deinterlace(rgb, 0, (ptrdiff_t)rgb->width * 3, rgb->height);
    return true;
}

static const int32_t *matrix_of(const AVFrame *frame) {
    const AVFrameSideData *data = av_frame_get_side_data(frame, AV_FRAME_DATA_DISPLAYMATRIX);
    return data ? (const int32_t *)data->data : NULL;
}

bool video_frame_is_transposed(const AVFrame *frame) {
    const int32_t *matrix = matrix_of(frame);
    return matrix && llabs(matrix[1]) > llabs(matrix[0]);
}

// A display matrix m sends the stored pixel (x, y) to (m[0] x + m[3] y, m[1] x + m[4] y).
static void copy_upright(const AVFrame *rgb, const AVFrame *frame, struct image *image) {
    const int32_t *matrix = matrix_of(frame);
    bool transposed = video_frame_is_transposed(frame);
    ptrdiff_t across = transposed ? rgb->linesize[0] : 3, down = transposed ? 3 : rgb->linesize[0];
    const uint8_t *corner = rgb->data[0];
    if (matrix && matrix[transposed ? 3 : 0] < 0) {
        corner += (image->width - 1) * across;
        across = -across;
    }
    if (matrix && matrix[transposed ? 1 : 4] < 0) {
        corner += (image->height - 1) * down;
        down = -down;
    }

    size_t row_bytes = (size_t)image->width * 3;
    for (int y = 0; y < image->height; y++) {
        uint8_t *row = image->pixels + y * row_bytes;
        if (across == 3)
            memcpy(row, corner + y * down, row_bytes);
        else
            for (ptrdiff_t x = 0; x < image->width; x++)
                memcpy(row + x * 3, corner + y * down + x * across, 3);
    }
}

bool video_converter_run(struct video_converter *converter, AVFrame *frame, struct image *image,
                         struct status *status) {
    if (!convert(converter, frame, status))
        return false;
    const AVFrame *rgb = converter->rgb;
    bool transposed = video_frame_is_transposed(frame);
    if (!image_init(image, transposed ? rgb->height : rgb->width,
                    transposed ? rgb->width : rgb->height, status))
        return false;
    copy_upright(rgb, frame, image);
    return true;
}
