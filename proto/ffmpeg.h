// What the video reader and writer share of FFmpeg: its log, its errors and its names for files.
#pragma once

#include <libavformat/avformat.h>

#include "base/status.h"

// Sends FFmpeg's warnings and errors to the debug log. Safe on any thread, any number of times.
void ffmpeg_route_log(void);

// From now on, sets `*complained` whenever this demuxer logs an error. Several demuxers have no
// other way to say that a file ends too soon.
void ffmpeg_watch_demuxer(AVFormatContext *demuxer, bool *complained);

// The URL of a local file, whatever its name looks like. Free it with av_free.
char *ffmpeg_file_url(const char *path);

// Is true if `result`, from an FFmpeg call about the file at `path`, is not an error.
bool ffmpeg_check(int result, const char *path, struct status *status);
