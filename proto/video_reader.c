// Reads on past damage, as a player does, and reports it at the end: an hour of footage with one
// bad packet still gives an hour of frames, and nobody mistakes a part for the whole.
#include "proto/video.h"

#include <libavcodec/avcodec.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "proto/video_link.h"
#include "proto/video_picture.h"

enum { MAX_DECODER_THREADS = 8, SPARE_PIXELS = 1 << 24, MATRIX_BYTES = 9 * sizeof(int32_t) };

struct video_reader {
    const char *path;
    struct video_limits limits;
    struct ffmpeg_seal seal;
    AVFormatContext *demuxer;
    AVStream *stream;
    AVCodecContext *decoder;
    AVPacket *packet;
    AVFrame *decoded;
    struct video_converter converter;

    int64_t packet_count, frame_count;
    double time_ms, duration_ms;  // of the last frame
    double origin_ms;             // the file's clock at our time 0
    uint8_t matrix[MATRIX_BYTES]; // the display matrix in force, if `has_matrix`
    bool has_matrix;

    bool starts_mid_stream;  // its first packet is no key frame, as in a recorded broadcast
    bool damaged, cut_short; // what will be reported at the end
    struct ffmpeg_watch watch;
    int read_error;
    struct video_link link; // zeroed for a file
};

// FFmpeg also counts an album's cover as video, and a text file, which it draws as a terminal.
static bool is_footage(const AVStream *stream) {
    enum AVCodecID codec = stream->codecpar->codec_id;
    return stream->codecpar->codec_type == AVMEDIA_TYPE_VIDEO &&
           !(stream->disposition & AV_DISPOSITION_ATTACHED_PIC) && codec != AV_CODEC_ID_ANSI &&
           codec != AV_CODEC_ID_BINTEXT;
}

static int64_t pixels_of(const AVStream *stream) {
    return (int64_t)stream->codecpar->width * stream->codecpar->height;
}

static bool check_size(const struct video_reader *reader, int width, int height,
                       struct status *status) {
    return (int64_t)width * height <= reader->limits.max_pixels ||
           FAIL(status, STATUS_TOO_LARGE,
                "%s: its frames are %dx%d, and the limit is %" PRId64 " pixels", reader->path,
                width, height, reader->limits.max_pixels);
}

static bool check_streams(const struct video_reader *reader, struct status *status) {
    for (unsigned i = 0; i < reader->demuxer->nb_streams; i++) {
        const AVStream *stream = reader->demuxer->streams[i];
        if (is_footage(stream) &&
            !check_size(reader, stream->codecpar->width, stream->codecpar->height, status))
            return false;
    }
    return true;
}

// Decoders count their padding too, and some do not tell the size that they refuse. So this only
// guards memory, and check_size draws the line.
static int64_t max_padded_pixels(const struct video_reader *reader) {
    return MIN(reader->limits.max_pixels + SPARE_PIXELS, INT_MAX);
}

// FFmpeg decodes a few frames to learn about the streams, with decoders of its own.
static int probe_streams(struct video_reader *reader) {
    reader->watch.complained = false; // a flaw in a header that could be read costs no frame
    unsigned count = reader->demuxer->nb_streams;
    AVDictionary **options = calloc(count + 1, sizeof(void *));
    int result = options ? 0 : AVERROR(ENOMEM);
    for (unsigned i = 0; result >= 0 && i < count; i++)
        result = av_dict_set_int(&options[i], "max_pixels", max_padded_pixels(reader), 0);
    if (result >= 0)
        result = avformat_find_stream_info(reader->demuxer, options);
    for (unsigned i = 0; options && i < count; i++)
        av_dict_free(&options[i]);
    free(options);
    return result;
}

static int open_path(struct video_reader *reader) {
    char *url = ffmpeg_file_url(reader->path);
    AVDictionary *options = NULL;
    // The whitelist also binds the files that a playlist names. No pattern: %d is just a name.
    int result = url ? av_dict_parse_string(&options, "protocol_whitelist=file,pattern_type=none",
                                            "=", ",", 0)
                     : AVERROR(ENOMEM);
    if (result >= 0)
        result = avformat_open_input(&reader->demuxer, url, NULL, &options);
    av_dict_free(&options);
    av_free(url);
    return result;
}

static bool connect_demuxer(struct video_reader *reader, struct status *status) {
    if (!video_link_open(&reader->link, &reader->demuxer, status) || !check_streams(reader, status))
        return false;
    int result = probe_streams(reader);
    return (result >= 0 && !reader->link.timed_out) ||
           video_link_fail(&reader->link, result, status);
}

static bool open_demuxer(struct video_reader *reader, int file, struct status *status) {
    reader->demuxer = avformat_alloc_context();
    if (!reader->demuxer ||
        (file >= 0 && !ffmpeg_seal_demuxer(reader->demuxer, &reader->seal, file)))
        return FAIL_MEMORY(status);
    ffmpeg_watch_demuxer(reader->demuxer, &reader->watch);
    if (reader->link.remote.url)
        return connect_demuxer(reader, status);

    int result =
        file >= 0 ? avformat_open_input(&reader->demuxer, NULL, NULL, NULL) : open_path(reader);
    if (result >= 0 && !check_streams(reader, status))
        return false;
    if (result >= 0)
        result = probe_streams(reader);
    if (result == AVERROR_INVALIDDATA || result == AVERROR_EOF || result == AVERROR(EINVAL))
        return FAIL(status, STATUS_INVALID, "%s: not a video, or too damaged or incomplete to open",
                    reader->path);
    return ffmpeg_check(result, reader->path, status);
}

// Takes the largest picture, since some cameras put a preview beside it.
static bool choose_stream(struct video_reader *reader, struct status *status) {
    for (unsigned i = 0; i < reader->demuxer->nb_streams; i++) {
        AVStream *stream = reader->demuxer->streams[i];
        stream->discard = AVDISCARD_ALL;
        if (is_footage(stream) &&
            (!reader->stream || pixels_of(stream) > pixels_of(reader->stream)))
            reader->stream = stream;
    }
    if (!reader->stream)
        return FAIL(status, STATUS_UNSUPPORTED, "%s: holds no video", reader->path);
    reader->stream->discard = AVDISCARD_DEFAULT;
    return check_streams(reader, status);
}

static bool open_decoder(struct video_reader *reader, struct status *status) {
    const AVCodecParameters *parameters = reader->stream->codecpar;
    const AVCodec *codec = avcodec_find_decoder(parameters->codec_id);
    if (!codec)
        return FAIL(status, STATUS_UNSUPPORTED, "%s: FFmpeg has no decoder for its codec (%s)",
                    reader->path, avcodec_get_name(parameters->codec_id));
    reader->decoder = avcodec_alloc_context3(codec);
    reader->packet = av_packet_alloc();
    reader->decoded = av_frame_alloc();
    if (!reader->decoder || !reader->packet || !reader->decoded ||
        avcodec_parameters_to_context(reader->decoder, parameters) < 0)
        return FAIL_MEMORY(status);

    reader->decoder->pkt_timebase = reader->stream->time_base;
    reader->decoder->thread_count = CLAMP(reader->limits.threads, 1, MAX_DECODER_THREADS);
    reader->decoder->max_pixels = max_padded_pixels(reader);
    return ffmpeg_check(avcodec_open2(reader->decoder, codec, NULL), reader->path, status);
}

// Reads `file` if it is one, else `remote` if it has a URL, and else the path `name`.
static struct video_reader *create(int file, struct video_remote remote, const char *name,
                                   struct video_limits limits, struct status *status) {
    ffmpeg_route_log();
    struct video_reader *reader = calloc(1, sizeof *reader);
    if (!reader) {
        FAIL_MEMORY(status);
        return NULL;
    }
    reader->path = name;
    reader->limits = limits;
    reader->link.remote = remote;
    if (open_demuxer(reader, file, status) && choose_stream(reader, status) &&
        open_decoder(reader, status))
        return reader;
    video_reader_destroy(reader);
    return NULL;
}

struct video_reader *video_reader_create(const char *path, struct video_limits limits,
                                         struct status *status) {
    return create(-1, (struct video_remote){0}, path, limits, status);
}

struct video_reader *video_reader_create_sealed(int file, const char *name,
                                                struct video_limits limits, struct status *status) {
    return create(file, (struct video_remote){0}, name, limits, status);
}

struct video_reader *video_reader_connect(struct video_remote remote, struct video_limits limits,
                                          struct status *status) {
    return create(-1, remote, "the stream", limits, status);
}

void video_reader_destroy(struct video_reader *reader) {
    if (!reader)
        return;
    video_converter_fini(&reader->converter);
    av_frame_free(&reader->decoded);
    av_packet_free(&reader->packet);
    avcodec_free_context(&reader->decoder);
    avformat_close_input(&reader->demuxer);
    ffmpeg_seal_fini(&reader->seal);
    free(reader);
}

bool video_reader_is_recording(const struct video_reader *reader) {
    return reader->link.is_recording;
}

static bool is_live(const struct video_reader *reader) {
    return reader->link.remote.url && !reader->link.is_recording;
}

static double frame_rate(const struct video_reader *reader) {
    AVRational rate = av_guess_frame_rate(reader->demuxer, reader->stream, NULL);
    return rate.num > 0 && rate.den > 0 ? av_q2d(rate) : VIDEO_FALLBACK_FPS;
}

int64_t video_reader_estimate_frames(const struct video_reader *reader) {
    if (reader->stream->nb_frames > 0)
        return reader->stream->nb_frames;
    return llround((double)MAX(reader->demuxer->duration, 0) / AV_TIME_BASE * frame_rate(reader));
}

// A file that is cut between two packets reads cleanly, but its index points past its end.
static bool index_outruns_file(const struct video_reader *reader) {
    int count = avformat_index_get_entries_count(reader->stream);
    const AVIndexEntry *last = avformat_index_get_entry(reader->stream, count - 1);
    int64_t size = avio_size(reader->demuxer->pb);
    return last && size > 0 && last->pos > size - last->size;
}

// An AVI loses its index with its end. Its demuxer then shortens the duration, which is otherwise
// the count of frames. One that was written to a pipe states a huge count.
static bool avi_is_cut(const struct video_reader *reader) {
    const AVStream *stream = reader->stream;
    return strcmp(reader->demuxer->iformat->name, "avi") == 0 && stream->nb_frames < 1 << 30 &&
           stream->duration >= 0 && stream->duration < stream->nb_frames;
}

// Packets before a recording's first key frame refer to pictures that it never held.
static void note_decoder_error(struct video_reader *reader) {
    if (!reader->starts_mid_stream || reader->frame_count > 0)
        reader->damaged = true;
}

// Gives the decoder the stream's next packet, or tells it that there are no more.
static void feed_decoder(struct video_reader *reader) {
    AVPacket *packet = reader->packet;
    int result;
    video_link_renew(&reader->link);
    do {
        av_packet_unref(packet);
        result = av_read_frame(reader->demuxer, packet);
    } while (result >= 0 && packet->stream_index != reader->stream->index);
    // Demuxers hand over the half of a frame that came before a connection broke.
    if (is_live(reader) &&
        (reader->link.timed_out || (reader->demuxer->pb && reader->demuxer->pb->error)))
        result = AVERROR_EOF;

    if (result < 0) {
        reader->cut_short = !is_live(reader) && (index_outruns_file(reader) || avi_is_cut(reader));
        reader->read_error = result == AVERROR_EOF ? 0 : result;
        packet = NULL;
    } else {
        if (reader->packet_count++ == 0)
            reader->starts_mid_stream = !(packet->flags & AV_PKT_FLAG_KEY);
        // Broadcast formats also flag the seam between joined files, so there the decoder judges.
        if (packet->flags & AV_PKT_FLAG_CORRUPT &&
            !(reader->demuxer->iformat->flags & AVFMT_TS_DISCONT))
            reader->damaged = true;
        if (packet->size == 0) // repeats a frame; a decoder would take it for the end
            return;
    }
    if (avcodec_send_packet(reader->decoder, packet) < 0)
        note_decoder_error(reader);
}

// Is false when the decoder has no more frames, or has met one that is too large.
static bool decode(struct video_reader *reader) {
    for (struct status ignored;
         check_size(reader, reader->decoder->width, reader->decoder->height, &ignored);) {
        int result = avcodec_receive_frame(reader->decoder, reader->decoded);
        if (result == AVERROR_EOF)
            return false;
        if (result == AVERROR(EAGAIN)) {
            feed_decoder(reader);
            continue;
        }
        if (result < 0 || reader->decoded->decode_error_flags)
            note_decoder_error(reader);
        if (result >= 0)
            return true;
    }
    return false;
}

// Where the file's clock is missing or steps back, as it does where recordings were joined, the
// frame follows the last one at the usual distance.
static void advance_clock(struct video_reader *reader) {
    const AVFrame *decoded = reader->decoded;
    double tick_ms = av_q2d(reader->stream->time_base) * 1e3;
    double time_ms = reader->time_ms + reader->duration_ms;
    // MJPEG carries no times, and FFmpeg would make up 25 a second.
    bool by_arrival = is_live(reader) && reader->demuxer->iformat->flags & AVFMT_NOTIMESTAMPS;
    if (by_arrival || decoded->best_effort_timestamp != AV_NOPTS_VALUE) {
        double stamp_ms =
            by_arrival ? clock_steady_ms() : (double)decoded->best_effort_timestamp * tick_ms;
        if (reader->frame_count > 0 && stamp_ms - reader->origin_ms > reader->time_ms + 1e-3)
            time_ms = stamp_ms - reader->origin_ms;
        else
            reader->origin_ms = stamp_ms - time_ms;
    }
    int64_t ticks = ffmpeg_duration_of(decoded);
    reader->time_ms = time_ms;
    reader->duration_ms = ticks > 0 ? (double)ticks * tick_ms : 1e3 / frame_rate(reader);
}

// H.264 and H.265 may state a display matrix in one frame, for all up to the next key frame. That
// one otherwise takes the stream's.
static bool inherit_matrix(struct video_reader *reader, struct status *status) {
    AVFrame *frame = reader->decoded;
    AVFrameSideData *own = av_frame_get_side_data(frame, AV_FRAME_DATA_DISPLAYMATRIX);
    if (own || reader->frame_count == 0 || ffmpeg_is_key_frame(frame)) {
        const void *matrix = own ? own->data : ffmpeg_display_matrix(reader->stream);
        reader->has_matrix = matrix != NULL;
        if (matrix)
            memcpy(reader->matrix, matrix, MATRIX_BYTES);
    }
    if (own || !reader->has_matrix)
        return true;
    own = av_frame_new_side_data(frame, AV_FRAME_DATA_DISPLAYMATRIX, MATRIX_BYTES);
    if (own)
        memcpy(own->data, reader->matrix, MATRIX_BYTES);
    return own || FAIL_MEMORY(status);
}

static double pixel_aspect(const struct video_reader *reader) {
    AVRational aspect =
        av_guess_sample_aspect_ratio(reader->demuxer, reader->stream, reader->decoded);
    if (aspect.num <= 0)
        return 1;
    return av_q2d(video_frame_is_transposed(reader->decoded) ? av_inv_q(aspect) : aspect);
}

static bool report_end(const struct video_reader *reader, struct status *status) {
    status->code = STATUS_OK;
    if (is_live(reader) || reader->link.timed_out)
        return video_link_fail(&reader->link, reader->read_error ? reader->read_error : AVERROR_EOF,
                               status);
    if (reader->frame_count == 0)
        return FAIL(status, STATUS_INVALID, "%s: no frame could be read; it is damaged%s",
                    reader->path,
                    reader->decoder->width > 0 ? " or cut short"
                                               : ", cut short, or past the limit on pixels");
    if (reader->watch.part_missing)
        return FAIL(status, STATUS_INVALID,
                    "%s: a part that it names is missing or is not a local file", reader->path);
    if (reader->cut_short || reader->damaged || reader->watch.complained ||
        reader->read_error == AVERROR_INVALIDDATA)
        return FAIL(status, STATUS_INVALID, "%s: %s; %" PRId64 " frames could be read",
                    reader->path, reader->cut_short ? "cut short" : "damaged or cut short",
                    reader->frame_count);
    ffmpeg_check(reader->read_error, reader->path, status);
    return false;
}

// Leaves the picture in reader->decoded.
static bool step(struct video_reader *reader, struct video_frame *frame, struct status *status) {
    bool has_frame = decode(reader);
    if (!check_size(reader, reader->decoder->width, reader->decoder->height, status))
        return false;
    if (!has_frame)
        return report_end(reader, status);
    if (!inherit_matrix(reader, status))
        return false;
    advance_clock(reader);
    reader->frame_count++;
    *frame = (struct video_frame){.time_ms = reader->time_ms,
                                  .duration_ms = reader->duration_ms,
                                  .pixel_aspect = pixel_aspect(reader)};
    return true;
}

bool video_reader_next(struct video_reader *reader, struct video_frame *frame,
                       struct status *status) {
    return step(reader, frame, status) &&
           (video_converter_run(&reader->converter, reader->decoded, &frame->image, status) ||
            FAIL_AT(status, "%s", reader->path));
}

bool video_reader_decode(struct video_reader *reader, struct video_frame *frame, AVFrame *picture,
                         struct status *status) {
    if (!step(reader, frame, status))
        return false;
    av_frame_unref(picture);
    av_frame_move_ref(picture, reader->decoded);
    return true;
}
