// FFmpeg has one log for the whole process. Users get our own sentence about a failure, so its
// lines are for debugging only.
#include "proto/ffmpeg.h"

#include <libavutil/avstring.h>
#include <pthread.h>
#include <string.h>

#include "base/log.h"

// `source` is NULL or one of FFmpeg's structs, all of which start with their class.
static void on_log(void *source, int level, const char *format, va_list arguments) {
    if (level > AV_LOG_WARNING)
        return;
    if (level <= AV_LOG_ERROR && source && *(const AVClass **)source == avformat_get_class()) {
        struct ffmpeg_watch *watch = ((AVFormatContext *)source)->opaque;
        if (watch)
            watch->complained = true;
    }
    char line[512];
    vsnprintf(line, sizeof line, format, arguments);
    log_debug("ffmpeg: %.*s", (int)strcspn(line, "\n"), line);
}

static void set_log_callback(void) {
    av_log_set_level(AV_LOG_WARNING);
    av_log_set_callback(on_log);
}

void ffmpeg_route_log(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_log_callback);
}

static int open_part(AVFormatContext *demuxer, AVIOContext **part, const char *url, int flags,
                     AVDictionary **options) {
    struct ffmpeg_watch *watch = demuxer->opaque;
    int result = watch->open(demuxer, part, url, flags, options);
    if (result < 0)
        watch->part_missing = true;
    return result;
}

void ffmpeg_watch_demuxer(AVFormatContext *demuxer, struct ffmpeg_watch *watch) {
    *watch = (struct ffmpeg_watch){.open = demuxer->io_open};
    demuxer->opaque = watch;
    demuxer->io_open = open_part;
}

char *ffmpeg_file_url(const char *path) {
    return av_asprintf("file:%s", path);
}

void ffmpeg_report(int error, const char *path, struct status *status) {
    if (error == AVERROR(ENOMEM))
        FAIL_MEMORY(status);
    else
        status_set(status, error == AVERROR(ENOENT) ? STATUS_NOT_FOUND : STATUS_IO, "%s: %s", path,
                   av_err2str(error));
}
