// One video's results, in a file or on standard output. Belongs to one thread at a time.
#pragma once

#include "cli/ytvis.h"

// In the order of the choices of --format.
enum result_format {
    RESULT_FORMAT_AUTO,
    RESULT_FORMAT_JSONL,
    RESULT_FORMAT_YTVIS,
    RESULT_FORMAT_MOTS,
    RESULT_FORMAT_MOT,
};

// The format that a file's name suggests. `path` may be NULL.
bool result_format_guess(const char *path, enum result_format *format, struct status *status);

// The caller fills in the first group and zeroes the rest.
struct result_file {
    const char *path; // NULL for standard output; the file is left alone until the first frame
    enum result_format format;
    int64_t video_id;    // for ytvis
    int64_t first_frame; // what mots and mot call frame 0

    int64_t left_out; // masks of classes that the format has no number for
    FILE *stream;
    struct ytvis ytvis;
};

void result_file_fini(struct result_file *file);

// Call it for every frame, in order. `json` is the result as the service wrote it.
bool result_file_add(struct result_file *file, const struct result *result,
                     const struct buffer *json, struct status *status);

// Completes and closes the file.
bool result_file_finish(struct result_file *file, struct status *status);
