// MOTChallenge: a folder for each video, with seqinfo.ini, gt/gt.txt and numbered images. Results
// are <video>.txt. A line is one object in one frame, and frames count from 1:
//
//     MOT    frame,id,x,y,width,height,counts[,class,visibility]
//     MOTS   frame id class height width run-lengths
//
// A spreadsheet parts the fields with commas, tabs or semicolons, and writes decimal commas with
// the last. So whatever follows a line's first field is taken as that line's separator.
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "proto/image.h"
#include "proto/video_layout.h"

enum { MAX_TEXT_BYTES = 1 << 30 };
enum { BOX_FIELDS = 6, CLASS_FIELD = 7, MAX_FIELDS = 10, MOTS_FIELDS = 6 };

static const char padding[] = " \t\"";

struct reader {
    struct labelled_video *video;
    struct tracing *tracing;
    int line;
};

struct row {
    char *fields[MAX_FIELDS];
    int count; // up to the last field that is not empty
};

static char *trim(char *text) {
    text += strspn(text, padding);
    for (char *end = text + strlen(text); end > text && strchr(padding, end[-1]);)
        *--end = '\0';
    return text;
}

static const char *separators_of(const char *line) {
    line += strspn(line, " \t#");
    line += strcspn(line, ",; \t");
    line += strspn(line, " ");
    return *line == ',' ? "," : *line == ';' ? ";" : *line == '\t' ? "\t" : " \t";
}

// An empty field is kept, since skipping it would shift those that follow.
static struct row split_row(char *line) {
    struct row row = {0};
    const char *separators = separators_of(line);
    for (char *c = line; *separators == ';' && (c = strchr(c, ','));)
        *c = '.';
    for (int i = 0; line && i < MAX_FIELDS; i++) {
        char *field = line + strspn(line, *separators == '\t' ? " " : " \t");
        line = *field == '"' ? strchrnul(field + 1, '"') : field;
        strsep(&line, separators);
        row.fields[i] = trim(field);
        row.count = row.fields[i][0] ? i + 1 : row.count;
    }
    return row;
}

static bool read_number(const char *text, double *number) {
    char *end = NULL;
    *number = strtod(text, &end);
    return end != text && !*end && fabs(*number) < 1e15;
}

// Reads the first `count` fields. `form` tells the user what they are.
static bool read_numbers(const struct row *row, int count, const char *form, double *numbers,
                         struct status *status) {
    for (int i = 0; i < count; i++)
        if (i >= row->count || !read_number(row->fields[i], &numbers[i]))
            return FAIL(status, STATUS_INVALID, "a line must be %s, but field %d is \"%.32s\"",
                        form, i + 1, i < row->count ? row->fields[i] : "");
    return true;
}

// Only titles that promise the usual order will do: x2,y2 for the size would be misread.
static bool is_header(const struct row *row) {
    static const char *const titles[BOX_FIELDS] = {
        "*frame*",           "*id*", "?(b*[_ ])@(x|left)", "?(b*[_ ])@(y|top)", "?(b*[_ ])w?(idth)",
        "?(b*[_ ])h?(eight)"};
    bool matches = row->count >= BOX_FIELDS;
    for (int i = 0; matches && i < BOX_FIELDS; i++)
        matches = fnmatch(titles[i], row->fields[i], FNM_EXTMATCH | FNM_CASEFOLD) == 0;
    return matches;
}

static bool begin_mark(const struct reader *reader, const double *numbers, int class_id,
                       struct mark *mark, struct status *status) {
    double frame = numbers[0], id = numbers[1];
    if (frame != floor(frame) || frame < 1 || frame > reader->video->frame_count)
        return FAIL(status, STATUS_INVALID, "the frame must be from 1 to %d, not %g",
                    reader->video->frame_count, frame);
    if (id != floor(id) || id < 0)
        return FAIL(status, STATUS_INVALID, "the id must be a whole number from 0, not %g", id);
    mark->frame = (int)frame - 1;
    mark->line = reader->line;
    mark->track = tracing_track(reader->tracing, (int64_t)id, class_id, status);
    return mark->track >= 0;
}

// MOT16 and later label other things than pedestrians too. Finding a rider (2), a still person
// (7), a look-alike (8) or a reflection (12) is excused, and in MOT20 also a pram or the like (6).
static enum mark_role role_of(const struct reader *reader, const double *numbers, int count) {
    bool has_class = count > CLASS_FIELD && count < MAX_FIELDS; // MOT15 has a place there
    double class = has_class && numbers[CLASS_FIELD] > 0 ? numbers[CLASS_FIELD] : 1;
    if (class == 2 || class == 7 || class == 8 || class == 12 ||
        (class == 6 && strncmp(reader->video->name, "MOT20", strlen("MOT20")) == 0))
        return MARK_DISTRACTOR;
    return class == 1 && (count < 7 || trunc(numbers[6]) != 0) ? MARK_OBJECT : MARK_SKIPPED;
}

static bool read_box_row(const struct reader *reader, const struct row *row,
                         struct status *status) {
    double numbers[MAX_FIELDS];
    int count = MAX(row->count, BOX_FIELDS);
    if (!read_numbers(row, count, "numbers (frame,id,x,y,width,height,...)", numbers, status))
        return false;
    if (numbers[4] < 0 || numbers[5] < 0)
        return FAIL(status, STATUS_INVALID, "a box's width and height cannot be negative");
    // Pixels count from 1.
    struct mark mark = {
        .x = numbers[2] - 1, .y = numbers[3] - 1, .width = numbers[4], .height = numbers[5]};
    if (reader->tracing == &reader->video->truth)
        mark.role = role_of(reader, numbers, count);
    return begin_mark(reader, numbers, VIDEO_CLASS_PERSON, &mark, status) &&
           tracing_add(reader->tracing, mark, status);
}

static bool read_mask_row(const struct reader *reader, const struct row *row,
                          struct status *status) {
    static const char form[] = "\"frame id class height width mask\"";
    const struct labelled_video *video = reader->video;
    double numbers[MOTS_FIELDS - 1];
    if (row->count != MOTS_FIELDS)
        return FAIL(status, STATUS_INVALID, "a line must be %s, since the labels are MOTS", form);
    if (!read_numbers(row, MOTS_FIELDS - 1, form, numbers, status))
        return false;
    const char *counts = row->fields[MOTS_FIELDS - 1];
    double class = numbers[2];
    if (class != VIDEO_CLASS_CAR && class != VIDEO_CLASS_PERSON && class != VIDEO_CLASS_IGNORE)
        return FAIL(status, STATUS_INVALID, "the class must be 1, 2 or 10, not %g", class);
    if (numbers[3] != video->height || numbers[4] != video->width)
        return FAIL(status, STATUS_INVALID, "the height and width must be the video's, %d %d",
                    video->height, video->width);
    struct mark mark = {.role = class == VIDEO_CLASS_IGNORE ? MARK_REGION : MARK_OBJECT};
    return begin_mark(reader, numbers, (int)class, &mark, status) &&
           rle_from_string(&mark.mask, video->width, video->height, counts, strlen(counts),
                           status) &&
           tracing_add(reader->tracing, mark, status);
}

static bool check_ids(struct tracing *tracing, const char *path, struct status *status) {
    tracing_sort(tracing);
    for (int i = 1; i < tracing->mark_count; i++) {
        const struct mark *mark = &tracing->marks[i], *before = mark - 1;
        if (mark->frame == before->frame && mark->track == before->track &&
            mark->role != MARK_REGION)
            return FAIL(status, STATUS_INVALID, "%s:%d: line %d has the same frame and id", path,
                        mark->line, before->line);
    }
    return true;
}

// The first label to be read settles the set's kind: that of MOTS ends in a mask.
static bool read_row(const struct reader *reader, const struct row *row, enum video_set_kind *kind,
                     struct status *status) {
    double last;
    if (*kind == VIDEO_SET_NONE)
        *kind = row->count == MOTS_FIELDS && !read_number(row->fields[MOTS_FIELDS - 1], &last)
                    ? VIDEO_SET_MOTS
                    : VIDEO_SET_MOT;
    return (*kind == VIDEO_SET_MOT ? read_box_row : read_mask_row)(reader, row, status);
}

static bool load_lines(struct reader reader, enum video_set_kind *kind, const char *path,
                       struct status *status) {
    struct buffer file = {0};
    char *text = file_read_text(path, MAX_TEXT_BYTES, &file, status), *line;
    bool ok = text != NULL;
    for (reader.line = 1; ok && (line = text_next_line(&text)); reader.line++) {
        struct row row = split_row(line);
        ok = row.count == 0 || (reader.tracing->mark_count == 0 && is_header(&row)) ||
             read_row(&reader, &row, kind, status) || FAIL_AT(status, "%s:%d", path, reader.line);
    }
    buffer_fini(&file);
    return ok && check_ids(reader.tracing, path, status);
}

// ---- seqinfo.ini ----

struct sequence {
    const char *rate, *length, *width, *height, *images, *extension;
};

static struct sequence read_sequence(char *text) {
    struct sequence sequence = {"", "", "", "", "img1", ".jpg"};
    const struct {
        const char *key;
        const char **value;
    } settings[] = {{"frameRate", &sequence.rate}, {"seqLength", &sequence.length},
                    {"imWidth", &sequence.width},  {"imHeight", &sequence.height},
                    {"imDir", &sequence.images},   {"imExt", &sequence.extension}};
    for (char *line; (line = text_next_line(&text));) {
        const char *key = trim(strsep(&line, "=:"));
        for (size_t i = 0; line && i < COUNT_OF(settings); i++)
            if (strcasecmp(key, settings[i].key) == 0)
                *settings[i].value = trim(strsep(&line, ";#"));
    }
    return sequence;
}

// In digits alone, since 1.000 and 1,000 may each be a thousand.
static bool read_count(const char *key, const char *text, int most, int *count,
                       struct status *status) {
    char *end = NULL;
    long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > most)
        return FAIL(status, STATUS_INVALID, "%s must be a whole number from 1 to %d, not \"%.32s\"",
                    key, most, text);
    *count = (int)number;
    return true;
}

static bool read_info(struct labelled_video *video, const char *folder, char *text,
                      struct status *status) {
    struct sequence sequence = read_sequence(text);
    if (!read_number(sequence.rate, &video->fps) || video->fps < 0.01 || video->fps > 1000)
        return FAIL(status, STATUS_INVALID,
                    "frameRate must be a number from 0.01 to 1000, not \"%.32s\"", sequence.rate);
    int length = 0;
    bool ok = read_count("seqLength", sequence.length, TRACING_MAX_FRAMES, &length, status) &&
              read_count("imWidth", sequence.width, IMAGE_MAX_SIDE, &video->width, status) &&
              read_count("imHeight", sequence.height, IMAGE_MAX_SIDE, &video->height, status) &&
              video_set_frames(video, length, status);
    // DanceTrack has eight digits.
    char first[NAME_MAX];
    snprintf(first, sizeof first, "00000001%s", sequence.extension);
    struct path images = path_join(folder, sequence.images);
    int digits = access(path_join(images.text, first).text, F_OK) == 0 ? 8 : 6;
    for (int i = 0; ok && i < video->frame_count; i++)
        ok = video_set_path(video, i, status, "%s/%0*d%s", images.text, digits, i + 1,
                            sequence.extension);
    return ok;
}

// ---- A set ----

// Does nothing if the folder has no seqinfo.ini.
static bool load_video(struct video_set *set, const char *folder, const char *name,
                       struct status *status) {
    struct path info = path_join(folder, "seqinfo.ini");
    if (access(info.text, F_OK) != 0)
        return true;
    struct buffer file = {0};
    char *text = file_read_text(info.text, MAX_TEXT_BYTES, &file, status);
    struct labelled_video *video = text ? video_set_add(set, name, status) : NULL;
    bool ok = video && (read_info(video, folder, text, status) || FAIL_AT(status, "%s", info.text));
    buffer_fini(&file);
    return ok && load_lines((struct reader){video, &video->truth, 0}, &set->kind,
                            path_join(folder, "gt/gt.txt").text, status);
}

bool mot_load(struct video_set *set, const char *folder, struct status *status) {
    char whole[PATH_MAX];
    struct folder names = {0};
    bool ok = (realpath(folder, whole) || FAIL_FILE(status, folder)) &&
              load_video(set, folder, strrchr(whole, '/') + 1, status) &&
              (set->video_count > 0 || folder_init(&names, folder, NULL, status));
    for (int i = 0; ok && i < names.count; i++) {
        const char *name = names.entries[i]->d_name;
        ok = load_video(set, path_join(folder, name).text, name, status);
    }
    folder_fini(&names);
    return ok && (set->video_count == 0 || set->kind != VIDEO_SET_NONE ||
                  FAIL(status, STATUS_INVALID, "%s: every gt/gt.txt is empty", folder));
}

bool mot_load_results(const struct video_set *set, struct labelled_video *video, const char *path,
                      struct status *status) {
    struct buffer file = {0};
    if (folder_exists(path))
        buffer_printf(&file, "%s/%s.txt", path, video->name);
    else if (set->video_count == 1)
        buffer_printf(&file, "%s", path);
    else
        return FAIL(status, STATUS_INVALID,
                    "%s: the set has %d videos, so name a folder that holds %s.txt and the others",
                    path, set->video_count, video->name);
    enum video_set_kind kind = set->kind;
    bool ok = file.failed ? FAIL_MEMORY(status)
                          : load_lines((struct reader){video, &video->found, 0}, &kind,
                                       (const char *)file.data, status);
    buffer_fini(&file);
    return ok;
}
