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

// `matrix` is a display matrix, or NULL. It counts as the nearest quarter turn or mirror image.
bool video_converter_run(struct video_converter *converter, const AVFrame *frame,
                         const int32_t *matrix, struct image *image, struct status *status);

// Whether a display matrix, which may be NULL, swaps width and height.
bool video_matrix_transposes(const int32_t *matrix);
