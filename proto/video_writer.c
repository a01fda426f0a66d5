// Writes what browsers and QuickTime play: H.264 in 8-bit 4:2:0, tagged as BT.709, with the index
// at the front. Each frame passes through `canvas`, an RGB picture of the video's own size.
#include "proto/video.h"

#include <libavcodec/avcodec.h>
#include <libavutil/opt.h>
#include <libswscale/swscale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "proto/ffmpeg.h"

enum {
    TICKS_PER_MS = 90,
    MAX_ENCODER_THREADS = 4,
    MAX_NOMINAL_FPS = 120, // or one short first frame would claim a level that players refuse
};

struct video_writer {
    const char *path;
    AVFormatContext *muxer;
    AVCodecContext *encoder;
    AVPacket *packet;
    AVFrame *canvas, *planar;
    struct SwsContext *scaler;
    int width, height; // of the first frame
    int64_t next_tick; // the earliest that the next frame can have
    int64_t duration;  // of the last frame, in ticks
    bool started;
};

// The containers that hold H.264 at a variable frame rate.
static const char *container_for(const char *path) {
    if (av_match_ext(path, "mp4,m4v"))
        return "mp4";
    if (av_match_ext(path, "mov"))
        return "mov";
    if (av_match_ext(path, "mkv"))
        return "matroska";
    return av_match_ext(path, "ts") ? "mpegts" : NULL;
}

static bool allocate(struct video_writer *writer, struct status *status) {
    const char *container = container_for(writer->path);
    if (!container)
        return FAIL(status, STATUS_INVALID,
                    "%s: a video's name must end in .mp4, .mov, .mkv or .ts", writer->path);
    const AVCodec *codec = avcodec_find_encoder_by_name("libx264");
    if (!codec)
        return FAIL(status, STATUS_UNSUPPORTED, "%s: this FFmpeg was built without libx264",
                    writer->path);

    char *url = ffmpeg_file_url(writer->path);
    if (url)
        avformat_alloc_output_context2(&writer->muxer, NULL, container, url);
    av_free(url);
    writer->encoder = avcodec_alloc_context3(codec);
    writer->packet = av_packet_alloc();
    writer->canvas = av_frame_alloc();
    writer->planar = av_frame_alloc();
    return (writer->muxer && avformat_new_stream(writer->muxer, NULL) && writer->encoder &&
            writer->packet && writer->canvas && writer->planar) ||
           FAIL_MEMORY(status);
}

struct video_writer *video_writer_create(const char *path, int threads, struct status *status) {
    ffmpeg_route_log();
    struct video_writer *writer = calloc(1, sizeof *writer);
    if (!writer) {
        FAIL_MEMORY(status);
        return NULL;
    }
    writer->path = path;
    if (!allocate(writer, status)) {
        video_writer_destroy(writer);
        return NULL;
    }
    writer->encoder->thread_count = CLAMP(threads, 1, MAX_ENCODER_THREADS);
    return writer;
}

void video_writer_destroy(struct video_writer *writer) {
    if (!writer)
        return;
    sws_freeContext(writer->scaler);
    av_frame_free(&writer->planar);
    av_frame_free(&writer->canvas);
    av_packet_free(&writer->packet);
    avcodec_free_context(&writer->encoder);
    if (writer->muxer)
        avio_closep(&writer->muxer->pb);
    avformat_free_context(writer->muxer);
    free(writer);
}

static bool open_encoder(struct video_writer *writer, const struct video_frame *first,
                         struct status *status) {
    AVCodecContext *encoder = writer->encoder;
    encoder->width = ROUND_UP(writer->width, 2);
    encoder->height = ROUND_UP(writer->height, 2);
    encoder->sample_aspect_ratio = av_d2q(first->pixel_aspect, UINT16_MAX);
    encoder->pix_fmt = AV_PIX_FMT_YUV420P;
    encoder->color_range = AVCOL_RANGE_MPEG;
    encoder->colorspace = AVCOL_SPC_BT709;
    encoder->color_primaries = AVCOL_PRI_BT709;
    encoder->color_trc = AVCOL_TRC_BT709;
    encoder->time_base = (AVRational){1, TICKS_PER_MS * 1000};
    encoder->framerate = av_d2q(fmin(1e3 / first->duration_ms, MAX_NOMINAL_FPS), UINT16_MAX);
    encoder->max_b_frames = 0; // so the last packet is the last frame, and carries its duration
    if (writer->muxer->oformat->flags & AVFMT_GLOBALHEADER)
        encoder->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
    av_opt_set(encoder->priv_data, "preset", "veryfast", 0);
    av_opt_set(encoder->priv_data, "crf", "20", 0);
    return avcodec_open2(encoder, NULL, NULL) >= 0 ||
           FAIL(status, STATUS_UNSUPPORTED, "%s: frames of %dx%d cannot be encoded as H.264",
                writer->path, writer->width, writer->height);
}

static bool allocate_picture(AVFrame *picture, const AVCodecContext *encoder, int format) {
    picture->width = encoder->width;
    picture->height = encoder->height;
    picture->format = format;
    return av_frame_get_buffer(picture, 0) >= 0;
}

static bool open_scaler(struct video_writer *writer, struct status *status) {
    const AVCodecContext *encoder = writer->encoder;
    writer->scaler =
        sws_getContext(encoder->width, encoder->height, AV_PIX_FMT_RGB24, encoder->width,
                       encoder->height, encoder->pix_fmt, SWS_BILINEAR, NULL, NULL, NULL);
    if (!writer->scaler || !allocate_picture(writer->canvas, encoder, AV_PIX_FMT_RGB24) ||
        !allocate_picture(writer->planar, encoder, encoder->pix_fmt))
        return FAIL_MEMORY(status);
    const int *bt709 = sws_getCoefficients(SWS_CS_ITU709), unchanged = 1 << 16;
    sws_setColorspaceDetails(writer->scaler, bt709, true, bt709, false, 0, unchanged, unchanged);
    return true;
}

static bool open_file(struct video_writer *writer, struct status *status) {
    AVFormatContext *muxer = writer->muxer;
    AVStream *stream = muxer->streams[0];
    stream->time_base = writer->encoder->time_base;
    stream->avg_frame_rate = writer->encoder->framerate;
    stream->sample_aspect_ratio = writer->encoder->sample_aspect_ratio;
    av_opt_set(muxer->priv_data, "movflags", "faststart", 0); // only MP4 and MOV have it

    int result = avcodec_parameters_from_context(stream->codecpar, writer->encoder);
    if (result >= 0)
        result = avio_open(&muxer->pb, muxer->url, AVIO_FLAG_WRITE);
    if (result >= 0)
        result = avformat_write_header(muxer, NULL);
    return ffmpeg_check(result, writer->path, status);
}

static bool start(struct video_writer *writer, const struct video_frame *first,
                  struct status *status) {
    writer->width = first->image.width;
    writer->height = first->image.height;
    writer->started = open_encoder(writer, first, status) && open_scaler(writer, status) &&
                      open_file(writer, status);
    return writer->started;
}

// Where the canvas has a row or a column more than the first frame, the one before is repeated.
static void paste_centered(struct video_writer *writer, const struct image *image) {
    AVFrame *canvas = writer->canvas;
    size_t stride = (size_t)canvas->linesize[0], row_bytes = (size_t)image->width * 3;
    size_t left = (writer->width - image->width) / 2, top = (writer->height - image->height) / 2;
    for (size_t y = 0; y < (size_t)image->height; y++) {
        uint8_t *row = canvas->data[0] + (top + y) * stride;
        memcpy(row + left * 3, image->pixels + y * row_bytes, row_bytes);
        uint8_t *end = row + (size_t)writer->width * 3;
        if (canvas->width > writer->width)
            memcpy(end, end - 3, 3);
    }
    uint8_t *end = canvas->data[0] + writer->height * stride;
    if (canvas->height > writer->height)
        memcpy(end, end - stride, stride);
}

static bool fill_canvas(struct video_writer *writer, const struct image *image,
                        struct status *status) {
    if (image->width == writer->width && image->height == writer->height) {
        paste_centered(writer, image);
        return true;
    }
    double scale =
        fmin((double)writer->width / image->width, (double)writer->height / image->height);
    struct image fitted = {0};
    bool ok = image_init(&fitted, (int)fmax(1, round(image->width * scale)),
                         (int)fmax(1, round(image->height * scale)), status) &&
              image_resize(image, &fitted, status);
    if (ok) {
        memset(writer->canvas->data[0], 0, (size_t)writer->canvas->linesize[0] * writer->height);
        paste_centered(writer, &fitted);
    }
    image_fini(&fitted);
    return ok;
}

// A NULL `picture` draws out what the encoder still holds.
static bool encode(struct video_writer *writer, const AVFrame *picture, struct status *status) {
    AVPacket *packet = writer->packet;
    int result = avcodec_send_frame(writer->encoder, picture);
    while (result >= 0) {
        result = avcodec_receive_packet(writer->encoder, packet);
        if (result == AVERROR(EAGAIN) || result == AVERROR_EOF)
            return true;
        if (result < 0)
            break;
        packet->duration = writer->duration;
        av_packet_rescale_ts(packet, writer->encoder->time_base,
                             writer->muxer->streams[0]->time_base);
        result = av_interleaved_write_frame(writer->muxer, packet);
    }
    return ffmpeg_check(result, writer->path, status);
}

bool video_writer_add(struct video_writer *writer, const struct video_frame *frame,
                      struct status *status) {
    if ((!writer->started && !start(writer, frame, status)) ||
        !fill_canvas(writer, &frame->image, status))
        return false;
    AVFrame *canvas = writer->canvas, *planar = writer->planar;
    if (av_frame_make_writable(planar) < 0)
        return FAIL_MEMORY(status);
    sws_scale(writer->scaler, (const uint8_t *const *)canvas->data, canvas->linesize, 0,
              canvas->height, planar->data, planar->linesize);

    planar->pts = MAX(llround(frame->time_ms * TICKS_PER_MS), writer->next_tick);
    writer->next_tick = planar->pts + 1;
    writer->duration = llround(frame->duration_ms * TICKS_PER_MS);
    return encode(writer, planar, status);
}

bool video_writer_finish(struct video_writer *writer, struct status *status) {
    if (!writer->started)
        return true;
    return encode(writer, NULL, status) &&
           ffmpeg_check(av_write_trailer(writer->muxer), writer->path, status) &&
           ffmpeg_check(avio_closep(&writer->muxer->pb), writer->path, status);
}
