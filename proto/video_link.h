// A demuxer's connection to a stream on the network. It reaches the URL that it is given and
// nothing else, and gives up on silence.
#pragma once

#include "proto/ffmpeg.h"
#include "proto/video.h"

struct video_link {
    struct video_remote remote;
    AVFormatContext *demuxer; // while it is being opened
    double deadline_ms;       // on the steady clock
    bool timed_out;
    bool is_recording; // the server has stated a length
};

// Opens `*demuxer`, which is allocated and has a watch, as avformat_open_input does. `link` must
// outlive it.
bool video_link_open(struct video_link *link, AVFormatContext **demuxer, struct status *status);

// Starts the wait for the next piece of video.
void video_link_renew(struct video_link *link);

// Says why a call on the demuxer failed with `error`, and is false.
bool video_link_fail(const struct video_link *link, int error, struct status *status);
