// FFmpeg goes wherever a server sends it, in three ways. An HTTP redirect is stopped by an option.
// An RTSP redirect has none, and a playlist's parts are opened by its demuxer; but both consult the
// demuxer's list of protocols, which is emptied as soon as the first connection is under way.
#include "proto/video_link.h"

#include <libavutil/opt.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/version.h"

static const char *const settings[][2] = {
    {"protocol_whitelist", "tcp,tls,http,https"},
    {"format_whitelist", "rtsp,mpjpeg,mjpeg,jpeg_pipe,mpegts,flv,matroska,mov,avi,ogg,h264,hevc"},
    {"max_redirects", "0"},
    {"http_proxy", ""}, // a camera's password is not for whatever proxy the environment names
    {"tls_verify", "1"},
    {"user_agent", "visd/" VISD_VERSION},
    {"rtsp_transport", "tcp"}, // with UDP, the server chooses where packets go
    {"allowed_media_types", "video"},
    {"analyzeduration", "500000"}, // microseconds; the decoder finds out the rest
    {"fpsprobesize", "0"},
};

void video_link_renew(struct video_link *link) {
    link->deadline_ms = clock_steady_ms() + link->remote.timeout_ms;
}

// FFmpeg calls this before each read, and ten times a second while it waits. By then a connection
// has its own copy of the list.
static int should_give_up(void *context) {
    struct video_link *link = context;
    if (link->demuxer && link->demuxer->protocol_whitelist)
        link->demuxer->protocol_whitelist[0] = '\0';
    link->demuxer = NULL;
    link->timed_out |= clock_steady_ms() > link->deadline_ms;
    return link->timed_out || *link->remote.cancelled;
}

// Older releases lack the option, and would pass over it.
static bool can_refuse_redirects(void) {
    const AVClass *http = avio_protocol_get_class("http");
    return http && av_opt_find(&http, "max_redirects", NULL, 0, AV_OPT_SEARCH_FAKE_OBJ);
}

bool video_link_open(struct video_link *link, AVFormatContext **demuxer, struct status *status) {
    const char *url = link->remote.url, *authorities = getenv("SSL_CERT_FILE");
    bool is_rtsp = strncmp(url, "rtsp:", 5) == 0;
    if (!is_rtsp && !can_refuse_redirects())
        return FAIL(status, STATUS_UNSUPPORTED,
                    "this FFmpeg cannot be kept from following HTTP redirects; upgrade it");
    AVDictionary *options = NULL;
    int result = av_dict_set(&options, "ca_file", authorities, 0);
    for (size_t i = 0; i < COUNT_OF(settings) && result >= 0; i++)
        result = av_dict_set(&options, settings[i][0], settings[i][1], 0);

    link->demuxer = *demuxer;
    link->demuxer->interrupt_callback = (AVIOInterruptCB){should_give_up, link};
    video_link_renew(link);
    if (result >= 0)
        result = avformat_open_input(demuxer, url, NULL, &options);
    link->demuxer = NULL;
    av_dict_free(&options);
    if (result < 0)
        return video_link_fail(link, result, status);
    link->is_recording = !is_rtsp && avio_size((*demuxer)->pb) > 0;
    video_link_renew(link);
    return true;
}

bool video_link_fail(const struct video_link *link, int error, struct status *status) {
    if (link->timed_out)
        return FAIL(status, STATUS_UNAVAILABLE, "no video came for %g s",
                    link->remote.timeout_ms / 1e3);
    switch (error) {
    case AVERROR_EOF:
        return FAIL(status, STATUS_UNAVAILABLE, "the stream ended");
    case AVERROR_HTTP_UNAUTHORIZED:
        return FAIL(status, STATUS_FORBIDDEN,
                    "the user name or password is missing or wrong (401)");
    case AVERROR(EINVAL):
    case AVERROR_INVALIDDATA:
        return FAIL(status, STATUS_UNSUPPORTED,
                    "the answer is not a video stream; redirects and playlists are not followed");
    case AVERROR(EIO):
        return FAIL(status, STATUS_UNAVAILABLE,
                    "the connection broke, the host is unknown, its certificate is not trusted, or "
                    "it answered with a redirect, which is not followed");
    default:
        return FAIL(status, STATUS_UNAVAILABLE, "%s", av_err2str(error));
    }
}
