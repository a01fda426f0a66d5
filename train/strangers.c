#include "train/strangers.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/progress.h"
#include "engine/models/proposals.h"
#include "train/calibration.h"
#include "train/scenes.h"

enum {
    PROPOSALS = 24,  // of a scene
    BEST = 10,       // of those, which the recall counts
    LEAST_SIDE = 20, // of a stranger, in pixels
    LEAST_STRANGERS = 10,
};

static const float FOUND_IOU = 0.5f, LABELLED_SHARE = 0.5f;
// Most real objects have no label at all, and so count as mistakes. This many stand behind each
// stranger.
static const float UNLABELLED_ODDS = 8;

struct sample {
    struct calibration_sample graded;
    int scene;
    int stranger; // the one that it finds, numbered through all scenes; or -1
    float score;
};

struct trial {
    struct scenes scenes;
    struct engine *engine;
    bool *wanted;          // the model's classes that are not hidden
    struct buffer samples; // scene after scene
    int stranger_count;
};

bool strangers_reset(struct tensors *adapter, struct status *status) {
    tensors_remove(adapter, UNKNOWN_PREFIX "score.");
    struct tensor *box = tensors_add(adapter, PROPOSALS_BOX_TENSOR, 1, (int[]){PROPOSAL_BOX_CUES});
    struct tensor *mask = tensors_add(adapter, PROPOSALS_MASK_TENSOR, 1, (int[]){CUE_COUNT});
    if (!box || !mask)
        return FAIL_MEMORY(status);
    box->data[PROPOSAL_FIT] = mask->data[PROPOSAL_FIT] = 1;
    return true;
}

// Returns false for a proposal that the labels cannot judge: one that lies on labelled objects, or
// on a stranger too small to count. `strangers` has each object's number, or -1.
static bool grade(const struct clip *clip, const int *strangers, const struct rle *mask,
                  struct sample *sample) {
    float area = (float)rle_area(mask), excused = 0;
    for (int i = 0; i < clip->object_count; i++) {
        const struct rle *truth = &clip->frames[0].marks[i].mask;
        float shared = (float)rle_overlap(mask, truth);
        float iou = shared / fmaxf(area + (float)rle_area(truth) - shared, 1);
        if (strangers[i] < 0) {
            excused += shared;
            continue;
        }
        sample->graded.target = fmaxf(sample->graded.target, calibration_credit(iou));
        sample->stranger = iou >= FOUND_IOU ? strangers[i] : sample->stranger;
    }
    return excused <= LABELLED_SHARE * area;
}

static bool sample_scene(struct trial *trial, int scene, struct status *status) {
    struct clip clip = {0};
    struct engine_job job = {.image = &clip.frames[0].image,
                             .min_score = engine_info(trial->engine)->min_score,
                             .wanted = trial->wanted,
                             .max_unknown = PROPOSALS};
    bool ok =
        scenes_make(&trial->scenes, trial->scenes.tests[scene], ~scene, 1, false, &clip, status);
    if (ok) {
        engine_run(trial->engine, (struct engine_job *[]){&job}, 1);
        *status = job.status;
        ok = status->code == STATUS_OK;
    }
    int strangers[CLIP_MAX_OBJECTS];
    for (int i = 0; ok && i < clip.object_count; i++) {
        bool counts = scenes_weight(&trial->scenes, &clip, i) == 0 &&
                      rle_area(&clip.frames[0].marks[i].mask) >= (int64_t)LEAST_SIDE * LEAST_SIDE;
        strangers[i] = counts ? trial->stranger_count++ : -1;
    }
    for (int i = 0; ok && i < job.instance_count; i++) {
        const struct instance *instance = &job.instances[i];
        struct sample sample = {.scene = scene, .stranger = -1};
        struct rle mask = {0};
        memcpy(sample.graded.cues, instance->cues, sizeof instance->cues);
        if (instance->class_index == ENGINE_UNKNOWN &&
            (ok = mask_render(&instance->mask, job.image->width, job.image->height, &mask,
                              status)) &&
            grade(&clip, strangers, &mask, &sample))
            buffer_append(&trial->samples, &sample, sizeof sample);
        rle_fini(&mask);
    }
    engine_job_fini(&job);
    clip_fini(&clip);
    return ok && (!trial->samples.failed || FAIL_MEMORY(status));
}

static int by_scene_and_score(const void *a, const void *b) {
    const struct sample *left = a, *right = b;
    if (left->scene != right->scene)
        return left->scene - right->scene;
    return (left->score < right->score) - (left->score > right->score);
}

// How many strangers are among their scenes' best proposals.
static int count_found(struct sample *samples, size_t count, const float *weights) {
    for (size_t i = 0; i < count; i++)
        samples[i].score = scores_apply(weights, samples[i].graded.cues, CUE_COUNT);
    qsort(samples, count, sizeof *samples, by_scene_and_score);
    int found = 0;
    for (size_t i = 0, first = 0; i < count; i++) {
        first = samples[i].scene == samples[first].scene ? first : i;
        bool is_new = samples[i].stranger >= 0 && i - first < BEST;
        for (size_t k = first; is_new && k < i; k++)
            is_new = samples[k].stranger != samples[i].stranger;
        found += is_new;
    }
    return found;
}

static bool fit(struct trial *trial, struct tensors *adapter, struct status *status) {
    struct sample *samples = (struct sample *)trial->samples.data;
    size_t count = trial->samples.size / sizeof *samples;
    if (trial->stranger_count < LEAST_STRANGERS || count == 0) {
        log_warning("too few objects could be hidden to fit the score, so it is the expected IoU");
        return true;
    }
    struct calibration_sample *graded = calloc(count, sizeof *graded);
    if (!graded)
        return FAIL_MEMORY(status);
    for (size_t i = 0; i < count; i++)
        graded[i] = samples[i].graded;
    float *box_weights = tensors_find(adapter, PROPOSALS_BOX_TENSOR)->data;
    float *mask_weights = tensors_find(adapter, PROPOSALS_MASK_TENSOR)->data;
    calibration_fit(graded, count, PROPOSAL_BOX_CUES, box_weights);
    calibration_fit(graded, count, CUE_COUNT, mask_weights);
    free(graded);
    box_weights[PROPOSAL_ONE] += logf(UNLABELLED_ODDS);
    mask_weights[PROPOSAL_ONE] += logf(UNLABELLED_ODDS);
    log_info("each image's %d best unknowns find %.1f%% of %d objects of hidden categories", BEST,
             100.0 * count_found(samples, count, mask_weights) / trial->stranger_count,
             trial->stranger_count);
    return true;
}

static bool list_wanted(struct trial *trial, const struct coco_set *set, struct status *status) {
    const struct engine_info *info = engine_info(trial->engine);
    if (!(trial->wanted = calloc(info->class_count, sizeof(bool))))
        return FAIL_MEMORY(status);
    for (int i = 0; i < info->class_count; i++)
        for (int k = 0; k < set->category_count; k++)
            trial->wanted[i] |= trial->scenes.weights[k] > 0 &&
                                strcasecmp(set->categories[k].name, info->classes[i].label) == 0;
    return true;
}

bool strangers_calibrate(struct classroom *classroom, struct engine *engine,
                         struct status *status) {
    struct trial trial = {.engine = engine};
    bool ok = scenes_init(&trial.scenes, classroom, status) &&
              list_wanted(&trial, classroom->config->set, status);
    struct progress progress;
    progress_init(&progress, "calibrating", "images", 0, trial.scenes.test_count);
    for (int i = 0; ok && i < trial.scenes.test_count; i++) {
        ok = sample_scene(&trial, i, status);
        progress_update(&progress, i + 1);
    }
    progress_clear(&progress);
    ok = ok && fit(&trial, &classroom->model.adapter, status);
    tensors_remove(&classroom->model.adapter, UNKNOWN_PREFIX "objectness."); // it has done its work
    buffer_fini(&trial.samples);
    free(trial.wanted);
    scenes_fini(&trial.scenes);
    return ok;
}
