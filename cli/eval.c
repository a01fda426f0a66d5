// visd eval: mask AP on a labelled set, of the model or of a results file. A set of videos goes
// to eval_video.c.
//
// The model's results come from the service, exactly as those of /v1/segment do. Several images are
// in flight, in a ring, and their answers are taken in the set's order, so --out is repeatable.
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/progress.h"
#include "cli/command.h"
#include "cli/eval_video.h"
#include "cli/model.h"
#include "cli/settings.h"
#include "sessions/service.h"
#include "train/ap.h"

#define DEFAULT_MIN_SCORE 0.05
enum { MAX_IN_FLIGHT = 32 };

struct slot {
    struct buffer file;
    bool answered;
    struct status status;
    struct result result;
};

struct evaluation {
    const struct flags *flags;
    struct coco_set set;
    struct video_set videos; // of no kind if it is a set of images
    struct ap_scorer scorer;
    json_t *options;
    struct engine *engine;
    struct buffer out; // the text of --out so far
};

static void write_detection(struct buffer *out, int64_t image_id,
                            const struct coco_detection *detection) {
    struct buffer counts = {0};
    rle_to_string(&detection->mask, &counts);
    json_t *record = json_pack("{sI si sf s{s[ii] ss}}", "image_id", (json_int_t)image_id,
                               "category_id", detection->category_id, "score", detection->score,
                               "segmentation", "size", detection->mask.height,
                               detection->mask.width, "counts", (const char *)counts.data);
    char *line = json_dumps(record, JSON_COMPACT | JSON_REAL_PRECISION(9));
    if (line && !counts.failed)
        buffer_printf(out, "%s\n%s", out->size > 1 ? "," : "", line);
    else
        out->failed = true;
    free(line);
    json_decref(record);
    buffer_fini(&counts);
}

// An unknown object belongs to the set's category of that name, or else to 0.
static int category_of(const struct coco_set *set, const struct result_instance *instance) {
    for (int i = 0; instance->class_id == ENGINE_UNKNOWN && i < set->category_count; i++)
        if (strcasecmp(set->categories[i].name, instance->label) == 0)
            return set->categories[i].id;
    return MAX(instance->class_id, 0);
}

static bool take_result(struct evaluation *evaluation, int index, const struct result *result,
                        struct status *status) {
    const struct coco_image *image = &evaluation->set.images[index];
    if (result->width != image->width || result->height != image->height)
        return FAIL(status, STATUS_INVALID, "it is %dx%d when upright, but labelled as %dx%d",
                    result->width, result->height, image->width, image->height);
    struct coco_detection *detections =
        calloc((size_t)result->instance_count + 1, sizeof *detections);
    if (!detections)
        return FAIL_MEMORY(status);

    for (int i = 0; i < result->instance_count; i++) {
        const struct result_instance *instance = &result->instances[i];
        detections[i] =
            (struct coco_detection){index, category_of(&evaluation->set, instance), instance->score,
                                    (double)instance->area, instance->mask};
        if (evaluation->flags->out)
            write_detection(&evaluation->out, image->id, &detections[i]);
    }
    bool ok = ap_add(&evaluation->scorer, detections, (size_t)result->instance_count, status);
    free(detections);
    return ok;
}

static void on_reply(struct reply *reply, void *context) {
    struct slot *slot = context;
    slot->answered = true;
    slot->status = reply->status;
    slot->result = reply->result;
    reply->result = (struct result){0};
}

static bool send_image(struct service *service, const json_t *options, const char *path,
                       struct slot *slot, struct status *status) {
    if (!file_read(path, IMAGE_MAX_FILE_BYTES, &slot->file, status)) {
        buffer_fini(&slot->file);
        return false;
    }
    struct image_source source = {.bytes = slot->file.data, .size = slot->file.size};
    service_segment(service, SERVICE_DEFAULT_OWNER, &source, options,
                    (struct reply_to){on_reply, slot});
    return true;
}

// After a failure it sends no more, but still collects what is in flight.
static bool segment_images(struct evaluation *evaluation, uv_loop_t *loop, struct service *service,
                           struct status *status) {
    const struct coco_set *set = &evaluation->set;
    struct slot ring[MAX_IN_FLIGHT] = {0};
    int window = MIN(engine_info(evaluation->engine)->batch_size * 2 + 1, MAX_IN_FLIGHT);
    struct progress progress;
    progress_init(&progress, "evaluating", "images", 0, set->image_count);

    bool ok = true;
    for (int sent = 0, taken = 0; taken < sent || (ok && sent < set->image_count);) {
        struct slot *oldest = &ring[taken % window];
        if (ok && sent < set->image_count && sent - taken < window) {
            ok = send_image(service, evaluation->options, set->images[sent].path,
                            &ring[sent % window], status);
            sent += ok;
        } else if (!oldest->answered) {
            uv_run(loop, UV_RUN_ONCE);
        } else {
            if (ok) {
                *status = oldest->status;
                ok = (status->code == STATUS_OK &&
                      take_result(evaluation, taken, &oldest->result, status)) ||
                     FAIL_AT(status, "%s", set->images[taken].path);
            }
            result_fini(&oldest->result);
            buffer_fini(&oldest->file);
            oldest->answered = false;
            progress_update(&progress, ++taken);
        }
    }
    progress_clear(&progress);
    return ok;
}

static bool run_model(struct evaluation *evaluation, struct status *status) {
    uv_loop_t loop;
    int error = uv_loop_init(&loop);
    if (error)
        return FAIL(status, STATUS_IO, "cannot start an event loop: %s", uv_strerror(error));
    // The ring bounds the memory, and there is no client to tell to come back later.
    struct service_config config = {.engine = evaluation->engine,
                                    .state = "memory",
                                    .replay = evaluation->flags->replay,
                                    .limits.max_bytes = SIZE_MAX / 2};
    struct service *service = service_create(&loop, &config, status);
    buffer_printf(&evaluation->out, "[");
    bool ok = service && segment_images(evaluation, &loop, service, status);
    buffer_printf(&evaluation->out, "\n]\n");
    service_destroy(service);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);

    const struct buffer *out = &evaluation->out;
    if (!ok || !evaluation->flags->out)
        return ok;
    return out->failed ? FAIL_MEMORY(status)
                       : file_write(evaluation->flags->out, out->data, out->size, status);
}

// Classes are paired by id, so a set that numbers them differently would score low with no clue.
static void compare_classes(const struct coco_set *set, const struct engine_info *model) {
    int differing = 0, example = 0;
    for (int i = 0; i < set->category_count; i++) {
        const struct coco_category *category = &set->categories[i];
        bool known = strcasecmp(category->name, OPTIONS_UNKNOWN_LABEL) == 0;
        for (int j = 0; j < model->class_count; j++)
            known |= model->classes[j].id == category->id &&
                     strcasecmp(model->classes[j].label, category->name) == 0;
        differing += !known;
        example = known ? example : i;
    }
    if (differing > 0)
        log_warning("classes are paired by id, and the model lacks %d of the set's or names them "
                    "otherwise, such as %d \"%s\"",
                    differing, set->categories[example].id, set->categories[example].name);
}

// What would spoil a long run at its end is found before it starts.
static bool check_files(const struct evaluation *evaluation, struct status *status) {
    const struct coco_set *set = &evaluation->set;
    for (int i = 0; i < set->image_count; i++)
        if (access(set->images[i].path, R_OK) != 0)
            return FAIL(status, STATUS_NOT_FOUND, "%s: %s (--images names the folder of images)",
                        set->images[i].path, strerror(errno));

    const char *out = evaluation->flags->out;
    if (!out)
        return true;
    struct stat target, labels;
    if (stat(out, &target) == 0 && stat(set->path, &labels) == 0 &&
        (!S_ISREG(target.st_mode) ||
         (target.st_dev == labels.st_dev && target.st_ino == labels.st_ino)))
        return FAIL(status, STATUS_INVALID, "--out %s must be a plain file, and not the set's own",
                    out);
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", out);
    return access(dirname(copy), W_OK) == 0 || FAIL_FILE(status, out);
}

static enum exit_status score_model(struct evaluation *evaluation, struct status *status) {
    if (!check_files(evaluation, status))
        return EXIT_FAILED;
    evaluation->engine = model_load(evaluation->flags, status);
    if (!evaluation->engine)
        return EXIT_FAILED;

    const struct engine_info *model = engine_info(evaluation->engine);
    struct options options;
    options_init(&options, model);
    if (!options_apply(&options, evaluation->options, OPTIONS_IMAGE, model, status))
        return EXIT_WRONG_CALL;
    compare_classes(&evaluation->set, model);
    return run_model(evaluation, status) ? EXIT_DONE : EXIT_FAILED;
}

static enum exit_status score_file(struct evaluation *evaluation, struct status *status) {
    struct coco_results results;
    bool ok = coco_results_load(&results, &evaluation->set, evaluation->flags->results, status) &&
              ap_add(&evaluation->scorer, results.detections, results.count, status);
    coco_results_fini(&results);
    return ok ? EXIT_DONE : EXIT_FAILED;
}

static bool read_call(struct evaluation *evaluation, struct status *status) {
    const struct flags *flags = evaluation->flags;
    if (flags->every > 1 || flags->boxes || flags->split)
        return FAIL(status, STATUS_INVALID, "--every, --boxes and --split are for sets of videos");
    json_t *options = evaluation->options = settings_parse(flags, status);
    if (!options)
        return false;
    if (json_object_get(options, "mask"))
        return FAIL(status, STATUS_INVALID, "the option mask has no effect on a score");
    // The masks are read from the result itself, so the reply's JSON can do without them.
    return json_object_update_missing_new(
               options, json_pack("{sf ss}", "min_score", DEFAULT_MIN_SCORE, "mask", "none")) ==
               0 ||
           FAIL_MEMORY(status);
}

static enum exit_status evaluate(struct evaluation *evaluation, struct status *status) {
    const struct flags *flags = evaluation->flags;
    if (flags->results && (flags->out || flags->replay || flags->set.count > 0)) {
        FAIL(status, STATUS_INVALID,
             "--results runs no model, so it takes no --out, --replay or --set");
        return EXIT_WRONG_CALL;
    }
    if (!video_set_or_stills_load(&evaluation->videos, &evaluation->set, flags->operand,
                                  flags->images, status))
        return EXIT_FAILED;
    if (evaluation->videos.kind != VIDEO_SET_NONE)
        return eval_videos(flags, &evaluation->videos, status);
    if (!read_call(evaluation, status))
        return EXIT_WRONG_CALL;
    enum exit_status outcome =
        flags->results ? score_file(evaluation, status) : score_model(evaluation, status);
    if (outcome != EXIT_DONE)
        return outcome;

    double figures[AP_FIGURE_COUNT];
    if (!ap_summarize(&evaluation->scorer, figures, status))
        return EXIT_FAILED;
    struct buffer text = {0};
    for (enum ap_figure figure = AP_MEAN; figure < AP_FIGURE_COUNT; figure++)
        ap_write_figure(figures, figure, &text);
    bool ok = !text.failed || FAIL_MEMORY(status);
    if (ok)
        fputs((const char *)text.data, stdout);
    buffer_fini(&text);
    return ok ? EXIT_DONE : EXIT_FAILED;
}

static enum exit_status run(const struct flags *flags, struct status *status) {
    struct evaluation evaluation = {.flags = flags, .scorer.set = &evaluation.set};
    enum exit_status outcome = evaluate(&evaluation, status);
    buffer_fini(&evaluation.out);
    engine_destroy(evaluation.engine);
    json_decref(evaluation.options);
    ap_fini(&evaluation.scorer);
    coco_set_fini(&evaluation.set);
    video_set_fini(&evaluation.videos);
    return outcome;
}

const struct command command_eval = {
    .name = "eval",
    .id = COMMAND_EVAL,
    .operand = "DATASET",
    .summary = "score the model or a results file on labelled images or videos",
    .details =
        "Prints COCO's mask AP and AR, in percent, as pycocotools computes them. DATASET is an\n"
        "annotations file in COCO's format, or a folder that holds one. The model's results\n"
        "are those of /v1/segment, with min_score=0.05 unless --set says otherwise.\n"
        "\n"
        "DATASET may also be videos, laid out as in YouTube-VIS, OVIS, UVO, DAVIS, MOTS or MOT.\n"
        "Then it prints HOTA, IDF1, id switches, the IoU of whole tracks, and AP or J&F.\n",
    .examples = "  visd eval coco/annotations/instances_val2017.json\n"
                "  visd eval my-set --adapter heads.safetensors --set size=640 --out results.json\n"
                "  visd eval my-set --results results.json\n"
                "  visd eval ytvis/valid.json --split classes.json --task 1\n"
                "  visd eval MOT17/train --every 5 --replay cache --set tracker=iou\n",
    .run = run,
};
