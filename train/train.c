// A step's views are worked on side by side, one to a thread, and their gradients are then added in
// a fixed order. Every random choice is drawn from the seed and the step's number.
#include "train/train.h"

#include <assert.h>
#include <inttypes.h>
#include <libavutil/avstring.h>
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
#include "train/calibration.h"
#include "train/lesson.h"
#include "train/ranges.h"

enum {
    USES_OF_A_PAIR = 4,                // on average
    MAX_KEPT_PIXELS = 128 * 448 * 448, // of one view of each pair; they take 64 to 256 bytes each
    HOLD_BACK_EVERY = 14,              // images, for calibration
    MAX_HELD_BACK = 400,
    REPORTS = 40, // lines of log in a run
    CHECKPOINT_MS = 60000,
};

static_assert(2 * TRAIN_MAX_BATCH * LESSON_SIZE <= LOSS_MAX_SIGHTINGS, "a batch's sightings fit");

// The independent sequences that stem from the seed.
enum stream { STREAM_WEIGHTS, STREAM_VIEWS, STREAM_STEPS };

struct tally {
    struct lesson_scores scores;
    float contrast_loss;
    int lessons;
};

struct trainer {
    const struct train_config *config;
    struct model model;
    struct cpu *cpu;
    bool *held_back; // by image
    struct views *views;
    int kept_pairs;
    struct program *program;
    struct lesson *lessons;
    int lesson_count;
    struct adamw adamw;
    char checkpoint_path[PATH_MAX], recipe[320];
    struct tally tally; // since the last report
};

static uint64_t seed_for(const struct trainer *trainer, enum stream stream) {
    return random_fork(trainer->config->seed, stream).state;
}

static bool hold_back(struct trainer *trainer, struct status *status) {
    int count = trainer->config->set->image_count;
    if (!(trainer->held_back = calloc(count + 1, sizeof(bool))))
        return FAIL_MEMORY(status);
    int every = MAX(HOLD_BACK_EVERY, count / MAX_HELD_BACK);
    for (int i = every - 1; i < count; i += every)
        trainer->held_back[i] = true;
    return true;
}

// Finds out now, and not an hour in, that an image is missing.
static bool check_images(const struct coco_set *set, struct status *status) {
    for (int i = 0; i < set->image_count; i++)
        if (access(set->images[i].path, R_OK) != 0)
            return FAIL_FILE(status, set->images[i].path);
    return true;
}

static bool check_output(struct trainer *trainer, struct status *status) {
    const char *path = trainer->config->out_path;
    char *checkpoint = trainer->checkpoint_path;
    snprintf(checkpoint, sizeof trainer->checkpoint_path, "%s.checkpoint", path);
    struct stat out;
    if (stat(path, &out) == 0 && S_ISDIR(out.st_mode))
        return FAIL(status, STATUS_INVALID, "%s is a folder; name a file", path);
    return access(checkpoint, F_OK) == 0 ||
           (file_write(checkpoint, "", 0, status) &&
            (unlink(checkpoint) == 0 || FAIL_FILE(status, checkpoint)));
}

// Makes writable copies of an adapter's heads. Its scores and ranges are worked out again.
static bool start_from(struct model *model, const char *path, struct status *status) {
    if (!model_load_adapter(model, path, status))
        return false;
    struct tensors given = model->adapter;
    model->adapter = (struct tensors){0};
    bool ok = true;
    for (int i = 0; ok && i < given.count; i++) {
        const struct tensor *source = given.items[i];
        if (!source->data || av_strstart(source->name, SCORES_PREFIX, NULL) ||
            av_strstart(source->name, INT8_PREFIX, NULL))
            continue;
        struct tensor *copy =
            tensors_add(&model->adapter, source->name, source->rank, source->dims);
        if ((ok = copy != NULL))
            memcpy(copy->data, source->data, source->count * sizeof(float));
    }
    tensors_fini(&given);
    return ok || FAIL_MEMORY(status);
}

static bool prepare_lessons(struct trainer *trainer, struct status *status) {
    struct random random = {seed_for(trainer, STREAM_WEIGHTS)};
    trainer->program = lesson_program_create(trainer->cpu, &trainer->model,
                                             views_graph(trainer->views), &random, status);
    if (!trainer->program)
        return false;
    int count = 2 * trainer->config->batch;
    if (!(trainer->lessons = calloc(count, sizeof *trainer->lessons)))
        return FAIL_MEMORY(status);
    while (trainer->lesson_count < count)
        if (!lesson_init(&trainer->lessons[trainer->lesson_count++], trainer->program,
                         &trainer->model, status))
            return false;
    return adamw_init(&trainer->adamw, &trainer->model.adapter, status);
}

static bool resume_or_begin(struct trainer *trainer, struct status *status) {
    const struct train_config *config = trainer->config;
    int64_t objects = 0;
    for (int i = 0; i < config->set->image_count; i++)
        objects += config->set->images[i].annotation_count;
    char heads[TENSORS_HASH_SIZE] = "";
    if (config->engine.adapter_path && !tensors_hash(&trainer->model.adapter, heads))
        return FAIL_MEMORY(status);
    snprintf(trainer->recipe, sizeof trainer->recipe,
             "--steps %" PRId64 " --batch %d --size %d --learning-rate %g --seed %" PRIu64
             " on %d images with %" PRId64 " objects, base %s%s%s",
             config->steps, config->batch, config->side, config->learning_rate, config->seed,
             config->set->image_count, objects, trainer->model.base_hash,
             heads[0] ? ", heads " : "", heads);
    if (access(trainer->checkpoint_path, F_OK) != 0)
        return true;
    if (!adamw_resume(&trainer->adamw, trainer->checkpoint_path, trainer->recipe, status))
        return false;
    log_info("resuming at step %" PRId64, trainer->adamw.steps);
    return cpu_reload_weights(trainer->cpu, status);
}

static bool prepare(struct trainer *trainer, struct status *status) {
    const struct train_config *config = trainer->config;
    int64_t pairs = config->steps * config->batch / USES_OF_A_PAIR;
    int64_t most = MIN(pairs / 8, MAX_KEPT_PIXELS / (config->side * config->side));
    trainer->kept_pairs = (int)MAX(most, config->batch);
    if (!model_set_precision(&trainer->model, config->engine.precision, status) ||
        !check_images(config->set, status) || !check_output(trainer, status) ||
        !model_load_base(&trainer->model, config->engine.model_folder, status) ||
        (config->engine.adapter_path &&
         !start_from(&trainer->model, config->engine.adapter_path, status)) ||
        !(trainer->cpu = cpu_create(status)) || !hold_back(trainer, status) ||
        !ranges_measure(trainer->cpu, &trainer->model, config->set, config->side,
                        config->engine.threads, status))
        return false;
    trainer->views = views_create(&(struct views_config){.cpu = trainer->cpu,
                                                         .model = &trainer->model,
                                                         .set = config->set,
                                                         .held_back = trainer->held_back,
                                                         .seed = seed_for(trainer, STREAM_VIEWS),
                                                         .side = config->side,
                                                         .pair_count = trainer->kept_pairs,
                                                         .threads = config->engine.threads},
                                  status);
    return trainer->views && prepare_lessons(trainer, status) && resume_or_begin(trainer, status);
}

static bool on_every_lesson(struct trainer *trainer, bool (*work)(struct lesson *, struct status *),
                            struct status *status) {
    bool ok = true;
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < trainer->lesson_count; i++) {
        struct status cause;
        if (!work(&trainer->lessons[i], &cause)) {
#pragma omp critical
            {
                *status = cause;
                ok = false;
            }
        }
    }
    return ok;
}

static void score_together(struct trainer *trainer) {
    struct sighting sightings[LOSS_MAX_SIGHTINGS];
    struct tally *tally = &trainer->tally;
    int count = 0;
    for (int i = 0; i < trainer->lesson_count; i++) {
        struct lesson *lesson = &trainer->lessons[i];
        count += lesson_list_sightings(lesson, sightings + count);
        tally->scores.mask_loss += lesson->scores.mask_loss;
        tally->scores.quality_loss += lesson->scores.quality_loss;
        tally->scores.iou_sum += lesson->scores.iou_sum;
        tally->scores.iou_count += lesson->scores.iou_count;
        tally->lessons++;
    }
    tally->contrast_loss += loss_contrast(sightings, count, ENGINE_EMBEDDING_SIZE);
}

// Adds every lesson's gradients to the first one's, and returns those.
static float *const *sum_gradients(struct trainer *trainer) {
    const struct tensors *weights = &trainer->model.adapter;
    float *const *sums = (float *const *)trainer->lessons[0].ports + PORT_BY_WEIGHTS;
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < weights->count; i++) {
        float *sum = sums[i];
        size_t count = weights->items[i]->count;
        for (int lesson = 1; sum && lesson < trainer->lesson_count; lesson++) {
            const float *more = trainer->lessons[lesson].ports[PORT_BY_WEIGHTS + i];
#pragma omp simd
            for (size_t k = 0; k < count; k++)
                sum[k] += more[k];
        }
    }
    return sums;
}

static bool take_step(struct trainer *trainer, struct status *status) {
    const struct train_config *config = trainer->config;
    int64_t step = trainer->adamw.steps, oldest_pair = step * config->batch / USES_OF_A_PAIR;
    if (!views_advance(trainer->views, oldest_pair, status))
        return false;
    struct random random = random_fork(seed_for(trainer, STREAM_STEPS), step);
    for (int i = 0; i < trainer->lesson_count; i += 2) {
        const struct view *pair =
            views_pair(trainer->views, oldest_pair + random_below(&random, trainer->kept_pairs));
        uint64_t pair_seed = random_next(&random);
        lesson_choose(&trainer->lessons[i], &pair[0], pair_seed, &random);
        lesson_choose(&trainer->lessons[i + 1], &pair[1], pair_seed, &random);
    }
    if (!on_every_lesson(trainer, lesson_forward, status))
        return false;
    score_together(trainer);
    float rate = config->learning_rate * adamw_schedule(step, config->steps);
    return on_every_lesson(trainer, lesson_backward, status) &&
           adamw_step(&trainer->adamw, sum_gradients(trainer), rate, status) &&
           cpu_reload_weights(trainer->cpu, status);
}

static void report(struct trainer *trainer, struct progress *progress) {
    struct tally tally = trainer->tally;
    float examples = (float)(tally.lessons * LESSON_SIZE);
    int64_t step = trainer->adamw.steps;
    progress_clear(progress);
    log_info("step %" PRId64 " of %" PRId64 ": mask IoU %.3f; loss of masks %.4f, quality %.4f, "
             "embeddings %.4f; %.0f min left",
             step, trainer->config->steps,
             tally.scores.iou_sum / (float)MAX(tally.scores.iou_count, 1),
             tally.scores.mask_loss / examples, tally.scores.quality_loss / examples,
             tally.contrast_loss / examples, progress_left_s(progress, step) / 60);
    trainer->tally = (struct tally){0};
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
static bool calibrate_and_save(struct trainer *trainer, struct status *status) {
    const struct train_config *config = trainer->config;
    struct model *model = &trainer->model;
    char draft_path[PATH_MAX];
    snprintf(draft_path, sizeof draft_path, "%s.draft", config->out_path);
    if (!calibration_reset(&model->adapter, status) ||
        !model_save_adapter(model, draft_path, status))
        return false;
    struct engine_config draft = config->engine;
    draft.adapter_path = draft_path;
    struct engine *engine = engine_create(&draft, status);
    unlink(draft_path);

    bool ok =
        engine &&
        calibration_run(engine, config->set, trainer->held_back, &model->adapter, status) &&
        (tensors_set_note(&model->adapter, "recipe", trainer->recipe) || FAIL_MEMORY(status)) &&
        model_save_adapter(model, config->out_path, status);
    engine_destroy(engine);
    return ok;
}

bool train_adapter(const struct train_config *config, struct status *status) {
    struct trainer trainer = {.config = config};
    omp_set_num_threads(config->engine.threads);
    bool ok = prepare(&trainer, status) && take_all_steps(&trainer, status);

    for (int i = 0; i < trainer.lesson_count; i++)
        lesson_fini(&trainer.lessons[i]);
    free(trainer.lessons);
    program_destroy(trainer.program);
    views_destroy(trainer.views);
    cpu_destroy(trainer.cpu);

    ok = ok && calibrate_and_save(&trainer, status);
    if (ok)
        unlink(trainer.checkpoint_path);
    adamw_fini(&trainer.adamw);
    free(trainer.held_back);
    model_fini(&trainer.model);
    return ok;
}
