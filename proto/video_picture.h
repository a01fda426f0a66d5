// From a frame as a decoder gives it to an upright RGB image.
#pragma once

#include <libavutil/frame.h>

#include "proto/image.h"

// Keeps the conversion's tables from frame to frame. A zeroed one is ready.
struct video_converter {
    struct SwsContext *scaler;
    AVFrame *rgb;                  // has the size that `scaler` was made for
    int format, colorspace, range; // and these are the rest of what it was made for
};

void video_converter_fini(struct video_converter *converter);

// The frame's display matrix, if it has one, counts as the nearest quarter turn or mirror image.
bool video_converter_run(struct video_converter *converter, const AVFrame *frame,
                         struct image *image, struct status *status);

// Whether its display matrix swaps width and height.
bool video_frame_is_transposed(const AVFrame *frame);
