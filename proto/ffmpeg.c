// FFmpeg has one log for the whole process. Users get our own sentence about a failure, so its
// lines are for debugging only.
#include "proto/ffmpeg.h"

#include <libavcodec/version.h>
#include <libavutil/avstring.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

static int read_sealed(void *context, uint8_t *bytes, int size) {
    const struct ffmpeg_seal *seal = context;
    ssize_t count = read(seal->file, bytes, (size_t)size);
    if (count == 0)
        return AVERROR_EOF;
    return count < 0 ? AVERROR(errno) : (int)count;
}

static int64_t seek_sealed(void *context, int64_t offset, int whence) {
    const struct ffmpeg_seal *seal = context;
    struct stat file;
    if (whence == AVSEEK_SIZE)
        return fstat(seal->file, &file) == 0 ? file.st_size : AVERROR(errno);
    offset = lseek(seal->file, offset, whence);
    return offset < 0 ? AVERROR(errno) : offset;
}

// Either list would do alone: no format here names other files, and there is no protocol to open
// one with.
bool ffmpeg_seal_demuxer(AVFormatContext *demuxer, struct ffmpeg_seal *seal, int file) {
    enum { BUFFER_BYTES = 64 << 10 };
    demuxer->format_whitelist = av_strdup("mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,"
                                          "gif,apng,h264,hevc,m4v,ivf,obu,yuv4mpegpipe,mjpeg,"
                                          "jpeg_pipe,mpjpeg,dv,nut");
    demuxer->protocol_whitelist = av_strdup("none");
    uint8_t *buffer = av_malloc(BUFFER_BYTES);
    seal->file = file;
    seal->reader = demuxer->pb =
        buffer ? avio_alloc_context(buffer, BUFFER_BYTES, 0, seal, read_sealed, NULL, seek_sealed)
               : NULL;
    if (!seal->reader)
        av_free(buffer);
    return seal->reader && demuxer->format_whitelist && demuxer->protocol_whitelist;
}

void ffmpeg_seal_fini(struct ffmpeg_seal *seal) {
    if (seal->reader)
        av_free(seal->reader->buffer);
    avio_context_free(&seal->reader);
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

#if LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(60, 31, 100)

bool ffmpeg_is_key_frame(const AVFrame *frame) {
    return frame->flags & AV_FRAME_FLAG_KEY;
}

bool ffmpeg_is_interlaced(const AVFrame *frame) {
    return frame->flags & AV_FRAME_FLAG_INTERLACED;
}

int64_t ffmpeg_duration_of(const AVFrame *frame) {
    return frame->duration;
}

const void *ffmpeg_display_matrix(const AVStream *stream) {
    const AVPacketSideData *side =
        av_packet_side_data_get(stream->codecpar->coded_side_data,
                                stream->codecpar->nb_coded_side_data, AV_PKT_DATA_DISPLAYMATRIX);
    return side ? side->data : NULL;
}

#else

bool ffmpeg_is_key_frame(const AVFrame *frame) {
    return frame->key_frame;
}

bool ffmpeg_is_interlaced(const AVFrame *frame) {
    return frame->interlaced_frame;
}

int64_t ffmpeg_duration_of(const AVFrame *frame) {
    return frame->pkt_duration;
}

const void *ffmpeg_display_matrix(const AVStream *stream) {
    return av_stream_get_side_data(stream, AV_PKT_DATA_DISPLAYMATRIX, NULL);
}

#endif
