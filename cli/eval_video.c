// Each video goes through a session of its own, exactly as in visd track. Scores are printed only
// when every video is done, so a table is never that of a part.
#include "cli/eval_video.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/conveyor.h"
#include "cli/eval_split.h"
#include "cli/model.h"
#include "cli/settings.h"
#include "train/video_scores.h"

enum { MAX_PIXELS = 1000000000 };

struct run {
    const struct flags *flags;
    struct video_set *set;
    struct split split;
    struct engine *engine;
    json_t *options;
    struct labelled_video *video; // the one in hand
    int frames, keyframes;        // of all videos so far
};

// In YouTube-VIS a track has one class, which is its last: the vote over its whole life.
static bool add_instance(struct run *run, int frame, const struct result_instance *instance,
                         struct status *status) {
    struct tracing *found = &run->video->found;
    int class_id = video_set_class_of(run->set, instance->label);
    int first_class = run->set->kind == VIDEO_SET_YTVIS ? VIDEO_CLASS_ANY : class_id;
    struct mark mark = {.frame = frame,
                        .track = tracing_track(found, instance->track_id, first_class, status)};
    if (mark.track < 0 || !rle_copy(&mark.mask, &instance->mask, status) ||
        !tracing_add(found, mark, status))
        return false;
    struct traced_track *track = &found->tracks[mark.track];
    track->class_id = class_id;
    track->score += (instance->score - track->score) / track->mark_count;
    return true;
}

static bool add_frame(void *context, struct video_frame *frame, const struct reply *reply,
                      struct status *status) {
    (void)frame;
    struct run *run = context;
    const struct labelled_video *video = run->video;
    const struct result *result = &reply->result;
    if (result->width != video->width || result->height != video->height)
        return FAIL(status, STATUS_INVALID, "%s: it is %dx%d when upright, but labelled as %dx%d",
                    video->paths[result->frame], result->width, result->height, video->width,
                    video->height);
    run->frames++;
    run->keyframes += !result->carried;
    bool ok = true;
    for (int i = 0; ok && i < result->instance_count; i++)
        ok = add_instance(run, (int)result->frame, &result->instances[i], status);
    return ok;
}

static bool sort_marks(void *context, struct status *status) {
    (void)status;
    tracing_sort(&((struct run *)context)->video->found);
    return true;
}

static bool track_video(struct run *run, struct status *status) {
    const struct flags *flags = run->flags;
    const struct labelled_video *video = run->video;
    struct video_limits limits = {.threads = (int)flags->threads, .max_pixels = MAX_PIXELS};
    struct conveyor_config config = {
        .engine = run->engine,
        .replay = flags->replay,
        .options = run->options,
        .max_pixels = MAX_PIXELS,
        .footage = footage_create_list(video->paths, video->frame_count, limits, status),
        .sink = {add_frame, sort_marks, run},
        .show_progress = flags->log_level <= LOG_LEVEL_INFO,
    };
    if (!config.footage)
        return false;
    const json_t *fps = json_object_get(run->options, "fps");
    footage_set_fps(config.footage,
                    (fps ? json_number_value(fps) : video->fps) / (double)flags->every);
    bool ok = conveyor_run(&config, status);
    footage_destroy(config.footage);
    return ok;
}

// What the set does not label would only take pixels from what it does.
static bool choose_classes(struct run *run, struct status *status) {
    const struct engine_info *model = engine_info(run->engine);
    json_t *labels = json_array();
    bool ok = labels != NULL;
    for (int i = 0; ok && i < model->class_count; i++) {
        const char *label = model->classes[i].label;
        int class_id = video_set_class_of(run->set, label);
        if (split_hides(&run->split, run->set, class_id))
            log_warning("the model knows \"%s\", so it will not report that as unknown", label);
        else if (class_id >= 0)
            ok = json_array_append_new(labels, json_string(label)) == 0;
    }
    if (ok && split_hides_any(&run->split, run->set))
        ok = json_array_append_new(labels, json_string(OPTIONS_UNKNOWN_LABEL)) == 0;
    size_t count = json_array_size(labels);
    // The masks are read from the result itself, so the reply's JSON can do without them.
    json_t *defaults = json_pack("{so ss}", "classes", labels, "mask", "none");
    if (json_object_update_missing_new(run->options, defaults) != 0 || !ok)
        return FAIL_MEMORY(status);
    if (count > 0 && count < (size_t)run->set->catalog.category_count && !run->flags->split)
        log_warning("classes are paired by name, and the model has only %zu for the set's %d",
                    count, run->set->catalog.category_count);
    return count > 0 || FAIL(status, STATUS_INVALID, "the model has none of the set's classes");
}

static bool check_images(const struct video_set *set, struct status *status) {
    for (int i = 0; i < set->video_count; i++)
        for (int frame = 0; frame < set->videos[i].frame_count; frame++)
            if (access(set->videos[i].paths[frame], R_OK) != 0)
                return FAIL(status, STATUS_NOT_FOUND, "%s: %s%s", set->videos[i].paths[frame],
                            strerror(errno),
                            set->kind == VIDEO_SET_YTVIS ? " (--images names the folder of images)"
                                                         : "");
    return true;
}

static enum exit_status track_videos(struct run *run, struct status *status) {
    run->options = settings_parse(run->flags, status);
    if (!run->options)
        return EXIT_WRONG_CALL;
    if (!check_images(run->set, status) || !(run->engine = model_load(run->flags, status)) ||
        !choose_classes(run, status))
        return EXIT_FAILED;
    struct options options;
    if (!settings_check_session(run->options, engine_info(run->engine), &options, status))
        return EXIT_WRONG_CALL;
    for (int i = 0; i < run->set->video_count; i++) {
        run->video = &run->set->videos[i];
        if (!track_video(run, status))
            return EXIT_FAILED;
    }
    if (options.keyframes == KEYFRAMES_AUTO)
        log_info("%d of %d frames were key frames", run->keyframes, run->frames);
    return EXIT_DONE;
}

// DAVIS labels only some objects, so a score that counts the others as wrong means nothing there.
static bool is_shown(enum video_set_kind kind, enum video_figure figure) {
    return kind == VIDEO_SET_DAVIS ? figure >= VIDEO_SWITCHES : figure <= VIDEO_TRACK_IOU;
}

// NULL `sums` makes the heading.
static void write_row(struct buffer *table, const struct video_set *set, size_t width,
                      const char *name, const struct video_sums *sums) {
    buffer_printf(table, "%-*s", (int)width, name);
    for (enum video_figure figure = VIDEO_HOTA; figure < VIDEO_FIGURE_COUNT; figure++) {
        if (!is_shown(set->kind, figure))
            continue;
        if (!sums)
            buffer_printf(table, " %9s", video_figure_name(figure));
        else if (figure == VIDEO_SWITCHES)
            buffer_printf(table, " %9.0f", video_figure(sums, figure));
        else
            buffer_printf(table, " %9.2f", 100 * video_figure(sums, figure));
    }
    buffer_printf(table, "\n");
}

static bool write_ap(struct buffer *table, const struct video_set *set, struct status *status) {
    static const enum ap_figure shown[] = {AP_MEAN, AP_50, AP_75, AR_1, AR_10, AR_100};
    double figures[AP_FIGURE_COUNT];
    if (!video_ap(set, figures, status))
        return false;
    buffer_printf(table, "\n");
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        ap_write_figure(figures, shown[i], table);
    return true;
}

static bool write_scores(const struct flags *flags, struct video_set *set, struct buffer *table,
                         struct status *status) {
    struct video_sums total = {0};
    bool ok = true;
    size_t width = strlen("video");
    for (int i = 0; i < set->video_count; i++)
        width = MAX(width, strlen(set->videos[i].name));
    write_row(table, set, width, "video", NULL);
    for (int i = 0; ok && i < set->video_count; i++) {
        struct video_sums sums = {0};
        ok = video_score(set, &set->videos[i], flags->boxes, &sums, status) ||
             FAIL_AT(status, "video %s", set->videos[i].name);
        write_row(table, set, width, set->videos[i].name, &sums);
        video_sums_add(&total, &sums);
    }
    write_row(table, set, width, "all", &total);
    return ok && (set->kind != VIDEO_SET_YTVIS || write_ap(table, set, status));
}

static bool print_scores(struct run *run, struct status *status) {
    struct buffer table = {0};
    bool ok = (run->flags->split ? split_write_scores(&run->split, run->set, &table, status)
                                 : write_scores(run->flags, run->set, &table, status)) &&
              (!table.failed || FAIL_MEMORY(status));
    if (ok)
        fputs((const char *)table.data, stdout);
    buffer_fini(&table);
    return ok;
}

enum exit_status eval_videos(const struct flags *flags, struct video_set *set,
                             struct status *status) {
    if (flags->out || (flags->images && set->kind != VIDEO_SET_YTVIS)) {
        FAIL(status, STATUS_INVALID,
             flags->out ? "--out is for sets of images; visd track writes a video's results"
                        : "--images is for sets in JSON; this one has its images in place");
        return EXIT_WRONG_CALL;
    }
    if (flags->task > 1 && !flags->split) {
        FAIL(status, STATUS_INVALID, "--task needs --split");
        return EXIT_WRONG_CALL;
    }
    if (flags->results && !video_set_load_results(set, flags->results, status))
        return EXIT_FAILED;
    video_set_thin(set, (int)flags->every);

    struct run run = {.flags = flags, .set = set};
    enum exit_status outcome = EXIT_FAILED;
    if (!flags->split || split_load(&run.split, set, flags->split, (int)flags->task, status))
        outcome = flags->results ? EXIT_DONE : track_videos(&run, status);
    engine_destroy(run.engine);
    json_decref(run.options);
    if (outcome == EXIT_DONE && !print_scores(&run, status))
        outcome = EXIT_FAILED;
    split_fini(&run.split);
    return outcome;
}
