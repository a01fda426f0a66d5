// The loop that every course shares.
#include "train/train.h"

#include <inttypes.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/progress.h"
#include "train/adamw.h"
#include "train/course.h"

enum {
    HOLD_BACK_EVERY = 14, // images, for calibration
    MAX_HELD_BACK = 400,
    REPORTS = 40, // lines of log in a run
    CHECKPOINT_MS = 60000,
};

static const struct {
    const char *name;
    const struct course *course;
} parts[] = {[TRAIN_MASKS] = {"masks", &mask_course},
             [TRAIN_TRACKS] = {"tracks", &track_course},
             [TRAIN_UNKNOWN] = {"unknown", &unknown_course},
             [TRAIN_LOOKS] = {"looks", &looks_course},
             [TRAIN_CLASSES] = {"classes", &classes_course}};

// The independent sequences that stem from the seed.
enum stream { STREAM_WEIGHTS, STREAM_EXAMPLES, STREAM_STEPS };

struct trainer {
    const struct train_config *config;
    const struct course *course;
    struct classroom classroom;
    void *state; // the course's
    struct adamw adamw;
    char checkpoint_path[PATH_MAX + 16], draft_path[PATH_MAX + 16], recipe[400];
};

static uint64_t seed_for(const struct trainer *trainer, enum stream stream) {
    return random_fork(trainer->config->seed, stream).state;
}

// New layers want a high rate, and a published decoder ROVIS's far lower one.
static float peak_rate(const struct trainer *trainer) {
    if (trainer->config->learning_rate > 0)
        return trainer->config->learning_rate;
    return trainer->classroom.model.family->needs_adapter ? 0.002f : 2.5e-5f;
}

static bool hold_back(struct classroom *classroom, struct status *status) {
    int count = classroom->config->set->image_count;
    if (!(classroom->held_back = calloc(count + 1, sizeof(bool))))
        return FAIL_MEMORY(status);
    int every = MAX(HOLD_BACK_EVERY, count / MAX_HELD_BACK);
    for (int i = every - 1; i < count; i += every)
        classroom->held_back[i] = true;
    return true;
}

static bool check_image(const char *path, struct status *status) {
    return access(path, R_OK) == 0 || FAIL_FILE(status, path);
}

// Finds out now, and not an hour in, that an image is missing.
static bool check_images(const struct trainer *trainer, struct status *status) {
    const struct train_config *config = trainer->config;
    bool ok =
        trainer->course->takes_videos || config->videos->video_count == 0 ||
        FAIL(status, STATUS_UNSUPPORTED, "--learn %s takes images in COCO's format, and not videos",
             parts[config->part].name);
    for (int i = 0; ok && i < config->set->image_count; i++)
        ok = config->set->images[i].bytes.data || check_image(config->set->images[i].path, status);
    for (int i = 0; ok && i < config->videos->video_count; i++)
        for (int frame = 0; ok && frame < config->videos->videos[i].frame_count; frame++)
            ok = check_image(config->videos->videos[i].paths[frame], status);
    return ok;
}

// The output may replace an adapter, and nothing else: a slip must not cost the base or the labels.
static bool check_output(struct trainer *trainer, struct status *status) {
    const char *path = trainer->config->out_path, *draft = trainer->draft_path;
    snprintf(trainer->checkpoint_path, sizeof trainer->checkpoint_path, "%s.checkpoint", path);
    snprintf(trainer->draft_path, sizeof trainer->draft_path, "%s.draft", path);
    struct stat out;
    bool exists = stat(path, &out) == 0;
    if (exists && S_ISDIR(out.st_mode))
        return FAIL(status, STATUS_INVALID, "%s is a folder; name a file", path);
    if (exists && !(S_ISREG(out.st_mode) && (out.st_size == 0 || model_file_is_adapter(path))))
        return FAIL(status, STATUS_CONFLICT, "%s exists and is not an adapter; name another file",
                    path);
    return file_write(draft, "", 0, status) && (unlink(draft) == 0 || FAIL_FILE(status, draft));
}

// Makes writable copies of an adapter's tensors.
static bool start_from(struct model *model, const char *path, struct status *status) {
    if (!model_load_adapter(model, path, status))
        return false;
    struct tensors given = model->adapter;
    model->adapter = (struct tensors){0};
    bool ok = true;
    for (int i = 0; ok && i < given.count; i++)
        ok = !given.items[i]->data || tensors_add_copy(&model->adapter, given.items[i]);
    model->adapter.metadata = json_incref(given.metadata);
    tensors_fini(&given);
    return ok || FAIL_MEMORY(status);
}

static bool write_recipe(struct trainer *trainer, struct status *status) {
    const struct train_config *config = trainer->config;
    const struct model *model = &trainer->classroom.model;
    int64_t images = config->set->image_count, objects = 0;
    for (int i = 0; i < config->set->image_count; i++)
        objects += config->set->images[i].annotation_count;
    for (int i = 0; i < config->videos->video_count; i++) {
        images += config->videos->videos[i].frame_count;
        objects += config->videos->videos[i].truth.mark_count;
    }
    char heads[TENSORS_HASH_SIZE] = "", own[80] = "", steps[128] = "";
    if (model->adapter.count > 0 && !tensors_hash(&model->adapter, heads))
        return FAIL_MEMORY(status);
    if (config->part == TRAIN_TRACKS)
        snprintf(own, sizeof own, " --false-negatives %g --false-positives %g",
                 config->false_negatives, config->false_positives);
    if (config->part == TRAIN_UNKNOWN)
        snprintf(own, sizeof own, " with parts %u", config->unknown_parts);
    if (trainer->course->step)
        snprintf(steps, sizeof steps,
                 "--steps %" PRId64 " --batch %d --size %d --learning-rate %g ", config->steps,
                 config->batch, config->side, peak_rate(trainer));
    snprintf(trainer->recipe, sizeof trainer->recipe,
             "%s--seed %" PRIu64 " --learn %s%s on %" PRId64 " images with %" PRId64
             " objects, base %s%s%s",
             steps, config->seed, parts[config->part].name, own, images, objects, model->base_hash,
             heads[0] ? ", heads " : "", heads);
    return true;
}

static bool resume_if_stopped(struct trainer *trainer, struct status *status) {
    if (access(trainer->checkpoint_path, F_OK) != 0)
        return true;
    if (!adamw_resume(&trainer->adamw, trainer->checkpoint_path, trainer->recipe, status))
        return false;
    log_info("resuming at step %" PRId64, trainer->adamw.steps);
    return cpu_reload_weights(trainer->classroom.cpu, status);
}

// All but tracks make up for what a base lacks.
static bool check_base(const struct trainer *trainer, struct status *status) {
    const struct family *family = trainer->classroom.model.family;
    return family->needs_adapter || trainer->config->part == TRAIN_TRACKS ||
           FAIL(status, STATUS_UNSUPPORTED, "a %s model does not learn %s; use --learn tracks",
                family->model_type, parts[trainer->config->part].name);
}

static bool begin(struct trainer *trainer, struct status *status) {
    const struct course *course = trainer->course;
    return ((trainer->state = calloc(1, course->state_bytes)) || FAIL_MEMORY(status)) &&
           course->begin(trainer->state, &trainer->classroom, status) &&
           (!course->step ||
            (adamw_init(&trainer->adamw, &trainer->classroom.model.adapter, status) &&
             resume_if_stopped(trainer, status)));
}

static bool prepare(struct trainer *trainer, struct status *status) {
    const struct engine_config *engine = &trainer->config->engine;
    struct classroom *classroom = &trainer->classroom;
    *classroom = (struct classroom){.config = trainer->config,
                                    .weights = {seed_for(trainer, STREAM_WEIGHTS)},
                                    .example_seed = seed_for(trainer, STREAM_EXAMPLES)};
    struct model *model = &classroom->model;
    bool from_scratch = trainer->course->from_scratch && !engine->adapter_path;
    return check_images(trainer, status) && check_output(trainer, status) &&
           model_load_base(model, engine->model_folder, status) && check_base(trainer, status) &&
           model_set_precision(model, engine->precision, status) &&
           (from_scratch || start_from(model, engine->adapter_path, status)) &&
           write_recipe(trainer, status) && (classroom->cpu = cpu_create(status)) &&
           hold_back(classroom, status) && (!trainer->course->begin || begin(trainer, status));
}

static bool take_step(struct trainer *trainer, struct status *status) {
    const struct train_config *config = trainer->config;
    int64_t step = trainer->adamw.steps;
    struct random random = random_fork(seed_for(trainer, STREAM_STEPS), step);
    float *const *gradients = trainer->course->step(trainer->state, step, &random, status);
    float rate = peak_rate(trainer) * adamw_schedule(step, config->steps);
    return gradients && adamw_step(&trainer->adamw, gradients, rate, status) &&
           cpu_reload_weights(trainer->classroom.cpu, status);
}

static void report(struct trainer *trainer, struct progress *progress) {
    char text[256];
    int64_t step = trainer->adamw.steps;
    trainer->course->report(trainer->state, text, sizeof text);
    progress_clear(progress);
    log_info("step %" PRId64 " of %" PRId64 ": %s; %.0f min left", step, trainer->config->steps,
             text, progress_left_s(progress, step) / 60);
}

static bool take_all_steps(struct trainer *trainer, struct status *status) {
    const struct train_config *config = trainer->config;
    struct progress progress;
    progress_init(&progress, "training", "steps", trainer->adamw.steps, config->steps);
    double saved_ms = clock_steady_ms();
    bool ok = true;
    while (ok && trainer->adamw.steps < config->steps) {
        if (!(ok = take_step(trainer, status)))
            break;
        int64_t step = trainer->adamw.steps;
        bool last = step == config->steps, stopping = *config->stop;
        progress_update(&progress, step);
        if (last || step % MAX(config->steps / REPORTS, 1) == 0)
            report(trainer, &progress);
        if (last || stopping || clock_steady_ms() - saved_ms > CHECKPOINT_MS) {
            ok = adamw_save(&trainer->adamw, trainer->checkpoint_path, trainer->recipe, status);
            saved_ms = clock_steady_ms();
        }
        if (ok && stopping)
            ok = FAIL(status, STATUS_UNAVAILABLE,
                      "stopped at step %" PRId64 "; the same call resumes", step);
    }
    progress_clear(&progress);
    return ok;
}

// The engine reads the heads from a draft, so that the output never holds a half-made adapter.
static bool calibrate(struct trainer *trainer, struct status *status) {
    const char *draft_path = trainer->draft_path;
    if (!model_save_adapter(&trainer->classroom.model, draft_path, status))
        return false;
    struct engine_config draft = trainer->config->engine;
    draft.adapter_path = draft_path;
    struct engine *engine = engine_create(&draft, status);
    unlink(draft_path);
    bool ok = engine && trainer->course->calibrate(&trainer->classroom, engine, status);
    engine_destroy(engine);
    return ok;
}

static bool save(struct trainer *trainer, struct status *status) {
    struct model *model = &trainer->classroom.model;
    char key[32];
    snprintf(key, sizeof key, "recipe.%s", parts[trainer->config->part].name);
    return (tensors_set_note(&model->adapter, key, trainer->recipe) || FAIL_MEMORY(status)) &&
           model_save_adapter(model, trainer->config->out_path, status);
}

bool train_adapter(const struct train_config *config, struct status *status) {
    struct trainer trainer = {.config = config, .course = parts[config->part].course};
    omp_set_num_threads(config->engine.threads);
    bool ok =
        prepare(&trainer, status) && (!trainer.course->step || take_all_steps(&trainer, status));
    if (trainer.state)
        trainer.course->end(trainer.state);
    free(trainer.state);
    cpu_destroy(trainer.classroom.cpu);
    trainer.classroom.cpu = NULL;

    ok =
        ok && (!trainer.course->calibrate || calibrate(&trainer, status)) && save(&trainer, status);
    if (ok && trainer.course->step) // or else a checkpoint there is another run's
        unlink(trainer.checkpoint_path);
    adamw_fini(&trainer.adamw);
    free(trainer.classroom.held_back);
    model_fini(&trainer.classroom.model);
    return ok;
}
