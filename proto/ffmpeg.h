// What the video reader and writer share of FFmpeg: its log, its errors, its names for files, and
// what its releases do differently.
#pragma once

#include <libavformat/avformat.h>

#include "base/status.h"

// Sends FFmpeg's warnings and errors to the debug log. Safe on any thread, any number of times.
void ffmpeg_route_log(void);

// Notices the faults that demuxers pass over, or only log.
struct ffmpeg_watch {
    bool complained;   // it logged an error, as several do for a file that ends too soon
    bool part_missing; // it could not open a file that a playlist names
    int (*open)(AVFormatContext *, AVIOContext **, const char *, int, AVDictionary **); // private
};

// Call it before the demuxer is opened. `watch` must outlive it.
void ffmpeg_watch_demuxer(AVFormatContext *demuxer, struct ffmpeg_watch *watch);

// An open file as all that a demuxer may read.
struct ffmpeg_seal {
    int file;
    AVIOContext *reader; // private
};

// Call it before the demuxer is opened, with no URL. Whatever the file names, nothing else is
// opened. Call ffmpeg_seal_fini after the demuxer is closed; it accepts a zeroed struct.
bool ffmpeg_seal_demuxer(AVFormatContext *demuxer, struct ffmpeg_seal *seal, int file);
void ffmpeg_seal_fini(struct ffmpeg_seal *seal);

// The URL of a local file, whatever its name looks like. Free it with av_free.
char *ffmpeg_file_url(const char *path);

void ffmpeg_report(int error, const char *path, struct status *status);

// Is true if `result`, from an FFmpeg call about the file at `path`, is not an error.
static inline bool ffmpeg_check(int result, const char *path, struct status *status) {
    if (result < 0)
        ffmpeg_report(result, path, status);
    return result >= 0;
}

// ---- What FFmpeg 6.1 renamed ----

bool ffmpeg_is_key_frame(const AVFrame *frame);
bool ffmpeg_is_interlaced(const AVFrame *frame);
// In ticks of its stream; 0 if it is not known.
int64_t ffmpeg_duration_of(const AVFrame *frame);
// The nine numbers that say how to turn a stream's pictures, or NULL.
const void *ffmpeg_display_matrix(const AVStream *stream);
