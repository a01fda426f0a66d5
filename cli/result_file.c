// The formats that go line by line are flushed after every frame, so another program can follow
// them, and a failure to write shows at once.
#include "cli/result_file.h"

#include <inttypes.h>
#include <libavformat/avformat.h>
#include <string.h>

#include "base/file.h"

bool result_format_guess(const char *path, enum result_format *format, struct status *status) {
    if (av_match_ext(path, "txt"))
        return FAIL(status, STATUS_INVALID, "--out %s could be mots or mot: choose with --format",
                    path);
    if (av_match_ext(path, "mp4,m4v,mov,mkv,webm,avi,ts"))
        return FAIL(status, STATUS_INVALID,
                    "--out %s is named like a video: for one, use --overlay", path);
    *format = av_match_ext(path, "json")      ? RESULT_FORMAT_YTVIS
              : av_match_ext(path, "mots")    ? RESULT_FORMAT_MOTS
              : av_match_ext(path, "mot,csv") ? RESULT_FORMAT_MOT
                                              : RESULT_FORMAT_JSONL;
    return true;
}

void result_file_fini(struct result_file *file) {
    if (file->stream && file->path)
        fclose(file->stream);
    file->stream = NULL;
    ytvis_fini(&file->ytvis);
}

// Is 0 for a class that MOTS lacks. Its readers refuse a file with any other number.
static int mots_class(const char *label) {
    if (strcasecmp(label, "car") == 0)
        return 1;
    return strcasecmp(label, "person") == 0 || strcasecmp(label, "pedestrian") == 0 ? 2 : 0;
}

static bool write_mots(struct result_file *file, const struct result *result,
                       struct status *status) {
    struct buffer lines = {0};
    for (int i = 0; i < result->instance_count; i++) {
        const struct result_instance *instance = &result->instances[i];
        int class_id = mots_class(instance->label);
        if (class_id == 0) {
            file->left_out++;
            continue;
        }
        buffer_printf(&lines, "%" PRId64 " %" PRId64 " %d %d %d ",
                      result->frame + file->first_frame, instance->track_id, class_id,
                      result->height, result->width);
        rle_to_string(&instance->mask, &lines);
        buffer_append(&lines, "\n", 1);
    }
    bool ok = !lines.failed || FAIL_MEMORY(status);
    if (ok && lines.size > 0)
        fwrite(lines.data, 1, lines.size, file->stream);
    buffer_fini(&lines);
    return ok;
}

// MOTChallenge counts pixels from 1. The last three fields are a position in the world.
static void write_mot(struct result_file *file, const struct result *result) {
    for (int i = 0; i < result->instance_count; i++) {
        const struct result_instance *instance = &result->instances[i];
        const int *box = instance->box;
        fprintf(file->stream, "%" PRId64 ",%" PRId64 ",%d,%d,%d,%d,%.4f,-1,-1,-1\n",
                result->frame + file->first_frame, instance->track_id, box[0] + 1, box[1] + 1,
                box[2], box[3], instance->score);
    }
}

static bool flush(struct result_file *file, struct status *status) {
    return (fflush(file->stream) == 0 && !ferror(file->stream)) ||
           FAIL_FILE(status, file->path ? file->path : "standard output");
}

bool result_file_add(struct result_file *file, const struct result *result,
                     const struct buffer *json, struct status *status) {
    if (!file->stream)
        file->stream = file->path ? fopen(file->path, "we") : stdout;
    if (!file->stream)
        return FAIL_FILE(status, file->path);

    switch (file->format) {
    case RESULT_FORMAT_YTVIS:
        return ytvis_add(&file->ytvis, result, status);
    case RESULT_FORMAT_MOTS:
        return write_mots(file, result, status) && flush(file, status);
    case RESULT_FORMAT_MOT:
        write_mot(file, result);
        return flush(file, status);
    default:
        fwrite(json->data, 1, json->size, file->stream);
        fputc('\n', file->stream);
        return flush(file, status);
    }
}

bool result_file_finish(struct result_file *file, struct status *status) {
    if (!file->stream)
        return true;
    if (file->format == RESULT_FORMAT_YTVIS &&
        !ytvis_write(&file->ytvis, file->video_id, file->stream, status))
        return false;
    if (!flush(file, status))
        return false;
    FILE *stream = file->stream;
    file->stream = NULL;
    return !file->path || fclose(stream) == 0 || FAIL_FILE(status, file->path);
}
