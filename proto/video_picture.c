// swscale writes whole vectors past the end of a row, so it converts into a padded frame. The copy
// from there into the packed image also turns the picture upright.
#include "proto/video_picture.h"

#include <libswscale/swscale.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

void video_converter_fini(struct video_converter *converter) {
    sws_freeContext(converter->scaler);
    av_frame_free(&converter->rgb);
    *converter = (struct video_converter){0};
}

// A file that names no colour matrix gets the one that players assume for its size.
static int colorspace_of(const AVFrame *frame) {
    if (frame->colorspace != AVCOL_SPC_UNSPECIFIED)
        return frame->colorspace;
    return MAX(frame->width, frame->height) >= 1280 ? AVCOL_SPC_BT709 : AVCOL_SPC_BT470BG;
}

static bool is_prepared(const struct video_converter *converter, const AVFrame *frame) {
    return converter->scaler && converter->rgb->width == frame->width &&
           converter->rgb->height == frame->height && converter->format == frame->format &&
           converter->colorspace == colorspace_of(frame) &&
           converter->range == (int)frame->color_range;
}

static void set_colors(struct video_converter *converter) {
    int *from, *to, from_full, to_full, brightness, contrast, saturation;
    sws_getColorspaceDetails(converter->scaler, &from, &from_full, &to, &to_full, &brightness,
                             &contrast, &saturation);
    // With no range stated, swscale's choice for the pixel format stands.
    if (converter->range != AVCOL_RANGE_UNSPECIFIED)
        from_full = converter->range == AVCOL_RANGE_JPEG;
    sws_setColorspaceDetails(converter->scaler, sws_getCoefficients(converter->colorspace),
                             from_full, to, to_full, brightness, contrast, saturation);
}

static bool prepare(struct video_converter *converter, const AVFrame *frame,
                    struct status *status) {
    video_converter_fini(converter);
    AVFrame *rgb = converter->rgb = av_frame_alloc();
    if (!rgb)
        return FAIL_MEMORY(status);
    rgb->format = AV_PIX_FMT_RGB24;
    rgb->width = frame->width;
    rgb->height = frame->height;
    if (av_frame_get_buffer(rgb, 64) < 0)
        return FAIL_MEMORY(status);

    // The fast routines go by pairs of pixels, and can leave out an odd last column.
    int flags = SWS_BILINEAR | (frame->width % 2 ? SWS_ACCURATE_RND : 0);
    converter->scaler = sws_getContext(frame->width, frame->height, frame->format, rgb->width,
                                       rgb->height, rgb->format, flags, NULL, NULL, NULL);
    if (!converter->scaler)
        return FAIL(status, STATUS_UNSUPPORTED, "its pixel format cannot be converted to RGB");
    converter->format = frame->format;
    converter->colorspace = colorspace_of(frame);
    converter->range = frame->color_range;
    set_colors(converter);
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

bool video_converter_run(struct video_converter *converter, const AVFrame *frame,
                         struct image *image, struct status *status) {
    if (!is_prepared(converter, frame) && !prepare(converter, frame, status))
        return false;
    AVFrame *rgb = converter->rgb;
    if (sws_scale(converter->scaler, (const uint8_t *const *)frame->data, frame->linesize, 0,
                  frame->height, rgb->data, rgb->linesize) < 0)
        return FAIL(status, STATUS_INVALID, "a frame cannot be converted to RGB");

    bool transposed = video_frame_is_transposed(frame);
    if (!image_init(image, transposed ? rgb->height : rgb->width,
                    transposed ? rgb->width : rgb->height, status))
        return false;
    copy_upright(rgb, frame, image);
    return true;
}
