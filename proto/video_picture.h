// From a frame as a decoder gives it to an upright RGB image.
#pragma once

#include <libavutil/frame.h>

#include "proto/image.h"

// All that a conversion depends on.
struct picture_kind {
    int width, height, format, colorspace, range, transfer;
};

// Keeps the conversion's tables from frame to frame. A zeroed one is ready.
struct video_converter {
    struct picture_kind kind; // what the rest was made for
    struct SwsContext *scaler;
    struct tone_map *tone_map; // NULL unless it is HDR
    AVFrame *rgb;
};

void video_converter_fini(struct video_converter *converter);

// HDR is tone-mapped, and an interlaced frame is mended, partly in place. The frame's display
// matrix, if it has one, counts as the nearest quarter turn or mirror image.
bool video_converter_run(struct video_converter *converter, AVFrame *frame, struct image *image,
                         struct status *status);

// Whether its display matrix swaps width and height.
bool video_frame_is_transposed(const AVFrame *frame);
