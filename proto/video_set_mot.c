// MOTChallenge: a folder for each video, with seqinfo.ini, gt/gt.txt and numbered images. Results
// are <video>.txt. A line is one object in one frame, and frames count from 1:
//
//     MOT    frame,id,x,y,width,height,counts[,class,visibility]
//     MOTS   frame id class height width run-lengths
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "proto/image.h"
#include "proto/video_layout.h"

enum { MAX_TEXT_BYTES = 1 << 30, MAX_FIELDS = 10, CLASS_FIELD = 7, MOTS_NUMBERS = 5 };

static const char blanks[] = " \t\r", separators[] = " \t\r,";

struct reader {
    struct labelled_video *video;
    struct tracing *tracing;
    int line;
};

// Reads a text file, and gives its start after any byte-order mark. Lines end in \n or \r\n.
static char *read_text(const char *path, struct buffer *file, struct status *status) {
    if (!file_read(path, MAX_TEXT_BYTES, file, status))
        return NULL;
    char *text = (char *)file->data;
    for (char *end = strchr(text, '\r'); end; end = strchr(end + 1, '\r'))
        if (end[1] != '\n')
            *end = '\n';
    if (strlen(text) == file->size)
        return text + file_mark_length(text);
    FAIL(status, STATUS_INVALID, "%s is not text in UTF-8", path);
    return NULL;
}

// Reads up to `most` numbers, and leaves `*text` at the field after them. An empty field stops it:
// skipping one would shift those that follow.
static int read_numbers(const char **text, double *numbers, int most) {
    int count = 0;
    for (; count < most; count++) {
        char *end = NULL;
        numbers[count] = strtod(*text, &end);
        if (end == *text || !strchr(separators, *end) || !(fabs(numbers[count]) < 1e15))
            break;
        end += strspn(end, blanks);
        *text = end + (*end == ',');
    }
    return count;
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

static bool read_box_line(const struct reader *reader, const char *line, struct status *status) {
    double numbers[MAX_FIELDS];
    int count = read_numbers(&line, numbers, MAX_FIELDS);
    if (count < 6 || (count < MAX_FIELDS && line[strspn(line, separators)]))
        return FAIL(
            status, STATUS_INVALID,
            "a line must be numbers (frame,id,x,y,width,height,...), but field %d is \"%.*s\"",
            count + 1, (int)MIN(strcspn(line, ",\r"), 32), line);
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

static bool read_mask_line(const struct reader *reader, const char *line, struct status *status) {
    const struct labelled_video *video = reader->video;
    double numbers[MOTS_NUMBERS];
    bool complete = read_numbers(&line, numbers, MOTS_NUMBERS) == MOTS_NUMBERS;
    line += strspn(line, blanks);
    size_t length = strcspn(line, separators);
    if (!complete || line[length + strspn(line + length, separators)])
        return FAIL(status, STATUS_INVALID,
                    "a line must be \"frame id class height width mask\", since labels without "
                    "commas are MOTS; boxes need commas");
    double class = numbers[2];
    if (class != VIDEO_CLASS_CAR && class != VIDEO_CLASS_PERSON && class != VIDEO_CLASS_IGNORE)
        return FAIL(status, STATUS_INVALID, "the class must be 1, 2 or 10, not %g", class);
    if (numbers[3] != video->height || numbers[4] != video->width)
        return FAIL(status, STATUS_INVALID, "the height and width must be the video's, %d %d",
                    video->height, video->width);
    struct mark mark = {.role = class == VIDEO_CLASS_IGNORE ? MARK_REGION : MARK_OBJECT};
    return begin_mark(reader, numbers, (int)class, &mark, status) &&
           rle_from_string(&mark.mask, video->width, video->height, line, length, status) &&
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

// The first labels to be read settle the set's kind: MOTS has no commas.
static bool load_lines(struct reader reader, enum video_set_kind *kind, const char *path,
                       struct status *status) {
    struct buffer file = {0};
    char *text = read_text(path, &file, status);
    bool ok = text != NULL;
    if (ok && *kind == VIDEO_SET_NONE && text[strspn(text, "\r\n")])
        *kind = strchr(text, ',') ? VIDEO_SET_MOT : VIDEO_SET_MOTS;
    for (reader.line = 1; ok && text; reader.line++) {
        const char *line = strsep(&text, "\n");
        if (line[strspn(line, separators)])
            ok = (*kind == VIDEO_SET_MOT ? read_box_line : read_mask_line)(&reader, line, status) ||
                 FAIL_AT(status, "%s:%d", path, reader.line);
    }
    buffer_fini(&file);
    return ok && check_ids(reader.tracing, path, status);
}

// The value of `key=value` in an INI file, or `usual`.
static struct place read_setting(const char *text, const char *key, const char *usual) {
    const char *value = usual;
    for (const char *line = text; *line; line += strcspn(line, "\n"), line += strspn(line, "\n")) {
        if (strncasecmp(line, key, strlen(key)) != 0)
            continue;
        const char *rest = line + strlen(key);
        rest += strspn(rest, " ");
        if (*rest == '=')
            value = rest + 1 + strspn(rest + 1, " ");
    }
    struct place setting = {0};
    memcpy(setting.text, value, MIN(strcspn(value, "\r\n"), NAME_MAX));
    return setting;
}

static bool read_amount(const char *text, const char *key, double least, double most,
                        double *amount, struct status *status) {
    struct place setting = read_setting(text, key, "");
    const char *rest = setting.text;
    return (read_numbers(&rest, amount, 1) == 1 && *amount >= least && *amount <= most) ||
           FAIL(status, STATUS_INVALID, "%s must be a number from %g to %.0f", key, least, most);
}

static bool read_info(struct labelled_video *video, const char *folder, const char *text,
                      struct status *status) {
    double length = 0, width = 0, height = 0;
    bool ok = read_amount(text, "frameRate", 0.01, 1000, &video->fps, status) &&
              read_amount(text, "seqLength", 1, TRACING_MAX_FRAMES, &length, status) &&
              read_amount(text, "imWidth", 1, IMAGE_MAX_SIDE, &width, status) &&
              read_amount(text, "imHeight", 1, IMAGE_MAX_SIDE, &height, status) &&
              video_set_frames(video, (int64_t)length, status);
    if (!ok)
        return false;
    video->width = (int)width;
    video->height = (int)height;
    struct place images = read_setting(text, "imDir", "img1");
    struct place extension = read_setting(text, "imExt", ".jpg");
    // DanceTrack has eight digits.
    struct place first = place_in(place_in(folder, images.text).text, "00000001.jpg");
    int digits = access(first.text, F_OK) == 0 ? 8 : 6;
    for (int i = 0; ok && i < video->frame_count; i++)
        ok = video_set_path(video, i, status, "%s/%s/%0*d%s", folder, images.text, digits, i + 1,
                            extension.text);
    return ok;
}

// Does nothing if the folder has no seqinfo.ini.
static bool load_video(struct video_set *set, const char *folder, const char *name,
                       struct status *status) {
    struct place info = place_in(folder, "seqinfo.ini");
    if (access(info.text, F_OK) != 0)
        return true;
    struct buffer file = {0};
    const char *text = read_text(info.text, &file, status);
    struct labelled_video *video = text ? video_set_add(set, name, status) : NULL;
    bool ok = video && (read_info(video, folder, text, status) || FAIL_AT(status, "%s", info.text));
    buffer_fini(&file);
    return ok && load_lines((struct reader){video, &video->truth, 0}, &set->kind,
                            place_in(folder, "gt/gt.txt").text, status);
}

bool mot_load(struct video_set *set, const char *folder, struct status *status) {
    char whole[PATH_MAX];
    struct listing names = {0};
    bool ok = (realpath(folder, whole) || FAIL_FILE(status, folder)) &&
              load_video(set, folder, strrchr(whole, '/') + 1, status) &&
              (set->video_count > 0 || listing_init(&names, folder, "", status));
    for (int i = 0; ok && i < names.count; i++) {
        const char *name = names.entries[i]->d_name;
        ok = load_video(set, place_in(folder, name).text, name, status);
    }
    listing_fini(&names);
    return ok && (set->video_count == 0 || set->kind != VIDEO_SET_NONE ||
                  FAIL(status, STATUS_INVALID, "%s: every gt/gt.txt is empty", folder));
}

bool mot_load_results(const struct video_set *set, struct labelled_video *video, const char *path,
                      struct status *status) {
    struct buffer file = {0};
    if (is_folder(path))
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
