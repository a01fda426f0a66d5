// Video files, read and written by FFmpeg. A reader or a writer belongs to one thread at a time.
// Every failure names the file.
#pragma once

#include <stdatomic.h>

#include "proto/image.h"

enum { VIDEO_FALLBACK_FPS = 25 }; // where nothing gives a rate

struct video_frame {
    struct image image;
    double time_ms;      // since the first frame; always rises
    double duration_ms;  // as the file states it, so the next frame may come sooner or later
    double pixel_aspect; // a pixel's width over its height, when shown
};

struct video_limits {
    int threads;
    int64_t max_pixels; // of one frame
};

struct video_reader;

// Opens a local file, and never the network. `path` is borrowed.
struct video_reader *video_reader_create(const char *path, struct video_limits limits,
                                         struct status *status);
// Reads a stranger's file, from its position, and opens nothing that it names: a playlist is not a
// video. `file` is borrowed, and so is `name`, which stands for it in failures.
struct video_reader *video_reader_create_sealed(int file, const char *name,
                                                struct video_limits limits, struct status *status);
void video_reader_destroy(struct video_reader *reader);

// About how many frames there are; 0 if the file does not say.
int64_t video_reader_estimate_frames(const struct video_reader *reader);

// Gives the next frame, whose image the caller frees. After the last one it is false, with
// STATUS_OK if the file was whole. A damaged file gives every frame that can be read, then fails.
bool video_reader_next(struct video_reader *reader, struct video_frame *frame,
                       struct status *status);

// The same without the conversion to RGB: `frame` has no image, and `picture` is for
// video_converter_run.
struct AVFrame;
bool video_reader_decode(struct video_reader *reader, struct video_frame *frame,
                         struct AVFrame *picture, struct status *status);

// A stream on the network. The pointers are borrowed.
struct video_remote {
    const char *url;              // one that url_parse accepts
    double timeout_ms;            // for connecting, and for each piece of video
    const atomic_bool *cancelled; // another thread may set it to end a wait
};

// Follows no redirect and no playlist. Its failures do not name the URL.
struct video_reader *video_reader_connect(struct video_remote remote, struct video_limits limits,
                                          struct status *status);

// Whether it is a file of known length. The end of any other stream is a failure.
bool video_reader_is_recording(const struct video_reader *reader);

struct video_writer;

// Prepares to write H.264 in the container that the extension of `path` names. The file is left
// alone until the first frame. `path` is borrowed.
struct video_writer *video_writer_create(const char *path, int threads, struct status *status);
void video_writer_destroy(struct video_writer *writer);

// The first frame sets the video's size, rounded up to even sides. Frames of other sizes are
// scaled to fit, on black.
bool video_writer_add(struct video_writer *writer, const struct video_frame *frame,
                      struct status *status);

// Completes the file, which until then may not play.
bool video_writer_finish(struct video_writer *writer, struct status *status);
