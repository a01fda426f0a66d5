#include "train/calibration.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/progress.h"
#include "train/views.h"

enum { SHORT_SIDE = 480, NEWTON_STEPS = 30 };

// An instance earns nothing below the first IoU, and all from the second on.
static const float FAIR_IOU = 0.45f, FINE_IOU = 0.65f;
// A real object under a wrong label, as one of an unknown kind must be, is still worth tracking.
static const float WRONG_LABEL_CREDIT = 0.5f;
static const double STIFFNESS = 0.3; // of the pull towards the first weights

bool calibration_reset(struct tensors *adapter, struct status *status) {
    const char *const names[] = {SCORES_BOX_TENSOR, SCORES_MASK_TENSOR};
    const int counts[] = {CUE_BOX_COUNT, CUE_COUNT};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct tensor *weights = tensors_add(adapter, names[i], 1, &counts[i]);
        if (!weights)
            return FAIL_MEMORY(status);
        weights->data[CUE_CLASS] = 1;
    }
    return true;
}

// Solves a positive definite system, whose last column is the right side, in place.
static void solve(double system[CUE_COUNT][CUE_COUNT + 1], int count) {
    for (int pivot = 0; pivot < count; pivot++) {
        for (int row = 0; row < count; row++) {
            double factor = row == pivot ? 0 : system[row][pivot] / system[pivot][pivot];
            for (int column = 0; column <= CUE_COUNT; column++)
                system[row][column] -= factor * system[pivot][column];
        }
    }
    for (int row = 0; row < count; row++)
        system[row][CUE_COUNT] /= system[row][row];
}

void calibration_fit(const struct calibration_sample *samples, size_t count, int cue_count,
                     float *weights) {
    float first[CUE_COUNT];
    memcpy(first, weights, cue_count * sizeof *weights);
    memset(weights, 0, cue_count * sizeof *weights); // from here Newton's method cannot overshoot
    for (int step = 0; step < NEWTON_STEPS; step++) {
        double system[CUE_COUNT][CUE_COUNT + 1] = {0};
        for (int row = 0; row < cue_count; row++) {
            system[row][row] = STIFFNESS;
            system[row][CUE_COUNT] = STIFFNESS * (weights[row] - first[row]);
        }
        for (size_t i = 0; i < count; i++) {
            const float *cues = samples[i].cues;
            double score = scores_apply(weights, cues, cue_count);
            for (int row = 0; row < cue_count; row++) {
                for (int column = 0; column < cue_count; column++)
                    system[row][column] += score * (1 - score) * cues[row] * cues[column];
                system[row][CUE_COUNT] += (score - samples[i].target) * cues[row];
            }
        }
        solve(system, cue_count);
        for (int row = 0; row < cue_count; row++)
            weights[row] -= (float)system[row][CUE_COUNT];
    }
}

float calibration_credit(float iou) {
    return CLAMP((iou - FAIR_IOU) / (FINE_IOU - FAIR_IOU), 0, 1);
}

struct grader {
    const struct coco_set *set;
    const struct coco_image *image;
    bool *claimed; // by annotation: a surer instance has found it
};

// What an instance deserves, or -1 where the labels cannot tell: in a crowd, or when the set does
// not label its class.
static float grade(struct grader *grader, const char *label, const struct rle *mask) {
    int category_id = -1, best = -1;
    for (int i = 0; i < grader->set->category_count; i++)
        if (strcasecmp(grader->set->categories[i].name, label) == 0)
            category_id = grader->set->categories[i].id;

    bool unclear = category_id < 0;
    float best_credit = 0, area = (float)rle_area(mask);
    for (int i = 0; i < grader->image->annotation_count; i++) {
        const struct coco_annotation *truth = &grader->image->annotations[i];
        bool same_label = truth->category_id == category_id;
        if (grader->claimed[i])
            continue;
        float shared = (float)rle_overlap(mask, &truth->mask);
        float iou = shared / fmaxf(area + (float)rle_area(&truth->mask) - shared, 1);
        float credit = calibration_credit(iou) * (same_label ? 1 : WRONG_LABEL_CREDIT);
        unclear |= truth->crowd && same_label && shared > area / 2;
        if (!truth->crowd && credit > best_credit) {
            best_credit = credit;
            best = i;
        }
    }
    if (best < 0 || category_id < 0)
        return unclear ? -1 : 0;
    grader->claimed[best] = grader->image->annotations[best].category_id == category_id;
    return best_credit;
}

static bool grade_all(struct grader *grader, const struct engine_info *info,
                      const struct engine_job *job, struct buffer *samples, struct status *status) {
    for (int i = 0; i < job->instance_count; i++) {
        const struct instance *instance = &job->instances[i];
        struct rle mask;
        if (!mask_render(&instance->mask, grader->image->width, grader->image->height, &mask,
                         status))
            return false;
        struct calibration_sample sample = {
            .target = grade(grader, info->classes[instance->class_index].label, &mask)};
        memcpy(sample.cues, instance->cues, sizeof sample.cues);
        if (sample.target >= 0)
            buffer_append(samples, &sample, sizeof sample);
        rle_fini(&mask);
    }
    return !samples->failed || FAIL_MEMORY(status);
}

static bool sample_image(struct engine *engine, const struct coco_set *set,
                         const struct coco_image *labels, struct buffer *samples,
                         struct status *status) {
    struct grader grader = {set, labels, calloc(labels->annotation_count + 1, sizeof(bool))};
    struct image image = {0}, input = {0};
    struct engine_job job = {.image = &input};
    int width, height;
    engine_input_size(labels->width, labels->height, SHORT_SIDE, &width, &height);
    bool ok = (grader.claimed || FAIL_MEMORY(status)) &&
              labelled_image_load(labels, &image, status) &&
              image_init(&input, width, height, status) && image_resize(&image, &input, status);
    if (ok) {
        engine_run(engine, (struct engine_job *[]){&job}, 1);
        *status = job.status;
        ok = status->code == STATUS_OK &&
             grade_all(&grader, engine_info(engine), &job, samples, status);
    }
    engine_job_fini(&job);
    image_fini(&input);
    image_fini(&image);
    free(grader.claimed);
    return ok;
}

bool calibration_run(struct engine *engine, const struct coco_set *set, const bool *held_back,
                     struct tensors *adapter, struct status *status) {
    int total = 0, done = 0;
    for (int i = 0; i < set->image_count; i++)
        total += held_back[i];
    struct progress progress;
    progress_init(&progress, "calibrating", "images", 0, total);
    struct buffer samples = {0};
    bool ok = true;
    for (int i = 0; ok && i < set->image_count; i++) {
        if (held_back[i]) {
            ok = sample_image(engine, set, &set->images[i], &samples, status);
            progress_update(&progress, ++done);
        }
    }
    progress_clear(&progress);

    const struct calibration_sample *all = (const void *)samples.data;
    size_t count = samples.size / sizeof *all;
    if (ok) {
        calibration_fit(all, count, CUE_BOX_COUNT, tensors_find(adapter, SCORES_BOX_TENSOR)->data);
        calibration_fit(all, count, CUE_COUNT, tensors_find(adapter, SCORES_MASK_TENSOR)->data);
        log_info("calibrated scores on %zu instances in %d held-back images", count, total);
    }
    buffer_fini(&samples);
    return ok;
}
