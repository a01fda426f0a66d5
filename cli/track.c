// visd track: a video in, results and an overlay out. What can be checked without the model is
// checked first, and no output is touched until the first frame has a result.
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/command.h"
#include "cli/conveyor.h"
#include "cli/model.h"
#include "cli/result_file.h"
#include "cli/settings.h"
#include "proto/url.h"

struct job {
    const struct flags *flags;
    json_t *options;
    struct camera *camera; // NULL unless the input is a URL
    struct footage *footage;
    struct engine *engine;
    struct result_file results;
    struct video_writer *overlay; // NULL if none was asked for
    int64_t frame_count, track_count;
};

static bool read_call(struct job *job, struct status *status) {
    const struct flags *flags = job->flags;
    job->results = (struct result_file){
        .path = flags->out && strcmp(flags->out, "-") != 0 ? flags->out : NULL,
        .format = (enum result_format)flags->format,
        .video_id = flags->video_id,
        .first_frame = flags->first_frame,
    };
    if (job->results.format == RESULT_FORMAT_AUTO &&
        !result_format_guess(job->results.path, &job->results.format, status))
        return false;
    job->options = settings_parse(flags, status);
    if (!job->options)
        return false;
    if (flags->overlay)
        job->overlay = video_writer_create(flags->overlay, (int)flags->threads, status);
    return job->overlay || !flags->overlay;
}

// Where an output will be: the file if it exists, and otherwise a name in a folder.
struct place {
    struct stat node;
    const char *name; // empty if `node` is the file
};

static bool find_place(const char *path, struct place *place, struct status *status) {
    place->name = "";
    if (stat(path, &place->node) == 0) {
        if (S_ISDIR(place->node.st_mode))
            return FAIL(status, STATUS_INVALID, "%s is a folder; name a file to write", path);
        return access(path, W_OK) == 0 || FAIL_FILE(status, path);
    }
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    const char *folder = dirname(copy), *slash = strrchr(path, '/');
    place->name = slash ? slash + 1 : path;
    return (errno == ENOENT && stat(folder, &place->node) == 0 && access(folder, W_OK) == 0) ||
           FAIL_FILE(status, path);
}

static bool is_same_place(const struct place *a, const struct place *b) {
    return a->node.st_dev == b->node.st_dev && a->node.st_ino == b->node.st_ino &&
           strcmp(a->name, b->name) == 0;
}

// A NULL `path` is standard output.
static bool check_output(const struct job *job, const char *path, struct place *place,
                         struct status *status) {
    *place = (struct place){.name = ""};
    if (!path && fstat(STDOUT_FILENO, &place->node) != 0)
        return FAIL_FILE(status, "standard output");
    if (path && !find_place(path, place, status))
        return false;
    return !footage_reads(job->footage, &place->node) ||
           FAIL(status, STATUS_INVALID, "%s is the input; write to another file",
                path ? path : "standard output");
}

static bool check_outputs(const struct job *job, struct status *status) {
    const char *overlay_path = job->flags->overlay;
    struct place results, overlay;
    if (!check_output(job, job->results.path, &results, status))
        return false;
    if (!overlay_path)
        return true;
    return check_output(job, overlay_path, &overlay, status) &&
           (!is_same_place(&results, &overlay) ||
            FAIL(status, STATUS_INVALID, "%s cannot hold both the results and the overlay",
                 overlay_path));
}

// The camera does the dropping, so the session answers every frame that it gets.
static bool pace_camera(struct job *job, struct status *status) {
    const struct engine_info *model = engine_info(job->engine);
    struct options options;
    options_init(&options, model);
    if (!options_apply(&options, job->options, OPTIONS_SESSION, model, status))
        return false;
    bool waits = options.mode == MODE_ORDERED && json_object_get(job->options, "mode");
    camera_set_pace(job->camera, (struct camera_pace){options.max_fps, waits});
    json_object_del(job->options, "mode");
    json_object_del(job->options, "max_fps");
    return true;
}

static bool check_options(struct job *job, struct status *status) {
    struct options options;
    if (job->camera && !pace_camera(job, status))
        return false;
    if (!settings_check_session(job->options, engine_info(job->engine), &options, status))
        return false;
    footage_set_fps(job->footage, options.fps);
    return true;
}

static bool add_frame(void *context, struct video_frame *frame, const struct reply *reply,
                      struct status *status) {
    struct job *job = context;
    if (job->overlay && !(result_draw(&reply->result, &frame->image, status) &&
                          video_writer_add(job->overlay, frame, status)))
        return false;
    if (!result_file_add(&job->results, &reply->result, &reply->json, status))
        return false;
    job->frame_count++;
    job->track_count += reply->result.started_count;
    return true;
}

// Each output is completed even if the other cannot be.
static bool finish_outputs(void *context, struct status *status) {
    struct job *job = context;
    bool overlay_ok = !job->overlay || video_writer_finish(job->overlay, status);
    return result_file_finish(&job->results, status) && overlay_ok;
}

static void summarize(const struct job *job, double elapsed_s) {
    log_info("%" PRId64 " frame%s, %" PRId64 " track%s, in %.1f s (%.1f frames a second)",
             job->frame_count, job->frame_count == 1 ? "" : "s", job->track_count,
             job->track_count == 1 ? "" : "s", elapsed_s, (double)job->frame_count / elapsed_s);
    if (job->results.left_out > 0)
        log_warning("MOTS has only cars and people; masks of other classes left out: %" PRId64,
                    job->results.left_out);
    if (job->results.format == RESULT_FORMAT_YTVIS && job->track_count == 0)
        log_warning("the list of tracks is empty, and the YouTube-VIS scorer cannot load it alone");
}

static bool track(struct job *job, struct status *status) {
    struct conveyor_config config = {
        .engine = job->engine,
        .replay = job->flags->replay,
        .options = job->options,
        .max_pixels = job->flags->max_pixels,
        .footage = job->footage,
        .sink = {add_frame, finish_outputs, job},
        .show_progress = job->flags->log_level <= LOG_LEVEL_INFO &&
                         (job->results.path || !isatty(STDOUT_FILENO)),
    };
    // A closed pipe or a size limit must be an error that leaves the other output whole.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    double started_ms = clock_steady_ms();
    bool ok = conveyor_run(&config, status);
    if (job->frame_count > 0)
        summarize(job, (clock_steady_ms() - started_ms) / 1e3);
    return ok;
}

static struct footage *open_input(struct job *job, struct status *status) {
    const struct flags *flags = job->flags;
    struct video_limits limits = {.threads = (int)flags->threads, .max_pixels = flags->max_pixels};
    struct url url;
    if (!strstr(flags->operand, "://") || access(flags->operand, F_OK) == 0)
        return footage_create(flags->operand, limits, status);
    if (!url_parse(&url, flags->operand, status))
        return NULL;
    struct camera_config config = {.url = flags->operand,
                                   .limits = limits,
                                   .pace.max_fps = OPTIONS_DEFAULT_MAX_FPS,
                                   .timeout_ms = flags->source_timeout_s * 1e3};
    job->camera = camera_create(&config, status);
    if (job->camera && camera_wait(job->camera, status))
        return footage_create_camera(job->camera, status);
    status_locate(status, "%s", flags->operand); // the log hides its password
    return NULL;
}

static enum exit_status run_job(struct job *job, struct status *status) {
    const struct flags *flags = job->flags;
    if (!read_call(job, status))
        return EXIT_WRONG_CALL;
    job->footage = open_input(job, status);
    if (!job->footage)
        return EXIT_FAILED;
    if (!check_outputs(job, status))
        return status->code == STATUS_INVALID ? EXIT_WRONG_CALL : EXIT_FAILED;
    job->engine = model_load(flags, status);
    if (!job->engine)
        return EXIT_FAILED;
    if (!check_options(job, status))
        return EXIT_WRONG_CALL;
    return track(job, status) ? EXIT_DONE : EXIT_FAILED;
}

static enum exit_status run(const struct flags *flags, struct status *status) {
    struct job job = {.flags = flags};
    enum exit_status outcome = run_job(&job, status);
    video_writer_destroy(job.overlay);
    result_file_fini(&job.results);
    engine_destroy(job.engine);
    footage_destroy(job.footage);
    camera_destroy(job.camera);
    json_decref(job.options);
    return outcome;
}

const struct command command_track = {
    .name = "track",
    .id = COMMAND_TRACK,
    .operand = "INPUT",
    .summary = "follow the objects in a video, a folder of images or a camera's stream",
    .details =
        "Finds, outlines and follows the objects in INPUT: a video file, a folder of images\n"
        "(in natural order: 2 before 10), one image, or the URL of an RTSP or HTTP stream.\n"
        "Ctrl-C stops early and leaves complete files.\n",
    .examples = "  visd track street.mp4 --out tracks.jsonl --overlay tracks.mp4\n"
                "  visd track street.mp4 --set classes=person,car | jq .started\n"
                "  visd track rtsp://10.0.0.7/main --set max_fps=5\n"
                "  visd track MOT17-02/img1 --set fps=30 --format mot --out MOT17-02.txt\n",
    .run = run,
};
