#include "train/adamw.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const float FIRST_DECAY = 0.9f, SECOND_DECAY = 0.99f, EPSILON = 1e-8f;
static const float WEIGHT_DECAY = 0.05f, MAX_GRADIENT_NORM = 30, WARM_UP_SHARE = 0.03f;
static const char CHECKPOINT_VERSION[] = "1";

enum slot_row { ROW_FIRST_MOMENT, ROW_SECOND_MOMENT, ROW_WEIGHT, ROW_COUNT };

static float *row_of(const struct tensor *slot, enum slot_row row) {
    return slot->data + (size_t)row * slot->dims[1];
}

bool adamw_init(struct adamw *adamw, struct tensors *weights, struct status *status) {
    *adamw = (struct adamw){.weights = weights, .slots = calloc(weights->count, sizeof(void *))};
    bool ok = adamw->slots != NULL;
    for (int i = 0; ok && i < weights->count; i++) {
        const struct tensor *weight = weights->items[i];
        adamw->slots[i] =
            tensors_add(&adamw->state, weight->name, 2, (int[]){ROW_COUNT, (int)weight->count});
        ok = adamw->slots[i] != NULL;
    }
    return ok || FAIL_MEMORY(status);
}

void adamw_fini(struct adamw *adamw) {
    tensors_fini(&adamw->state);
    free(adamw->slots);
}

float adamw_schedule(int64_t step, int64_t total_steps) {
    float done = (float)step / (float)total_steps;
    float rise = fminf((float)(step + 1) / (WARM_UP_SHARE * (float)total_steps), 1);
    return rise * (1 + cosf((float)M_PI * done)) / 2;
}

static float norm_of(const struct tensors *weights, float *const *gradients) {
    float square = 0;
    for (int i = 0; i < weights->count; i++) {
        const float *gradient = gradients[i];
        size_t count = gradient ? weights->items[i]->count : 0;
#pragma omp simd reduction(+ : square)
        for (size_t k = 0; k < count; k++)
            square += gradient[k] * gradient[k];
    }
    return sqrtf(square);
}

bool adamw_step(struct adamw *adamw, float *const *gradients, float rate, struct status *status) {
    float norm = norm_of(adamw->weights, gradients);
    if (!isfinite(norm))
        return FAIL(status, STATUS_INVALID,
                    "training diverged at step %" PRId64 "; lower the learning rate", adamw->steps);
    float clip = norm > MAX_GRADIENT_NORM ? MAX_GRADIENT_NORM / norm : 1;
    adamw->steps++;
    float stride = rate / (1 - powf(FIRST_DECAY, (float)adamw->steps));
    float second_gain = 1 / (1 - powf(SECOND_DECAY, (float)adamw->steps));

#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < adamw->weights->count; i++) {
        const struct tensor *weight = adamw->weights->items[i];
        const float *gradient = gradients[i];
        float *first = row_of(adamw->slots[i], ROW_FIRST_MOMENT), *values = weight->data;
        float *second = row_of(adamw->slots[i], ROW_SECOND_MOMENT);
        float kept = weight->rank % 2 == 0 ? 1 - rate * WEIGHT_DECAY : 1;
        size_t count = gradient ? weight->count : 0;
#pragma omp simd
        for (size_t k = 0; k < count; k++) {
            float g = gradient[k] * clip;
            first[k] += (1 - FIRST_DECAY) * (g - first[k]);
            second[k] += (1 - SECOND_DECAY) * (g * g - second[k]);
            values[k] =
                values[k] * kept - stride * first[k] / (sqrtf(second[k] * second_gain) + EPSILON);
        }
    }
    return true;
}

bool adamw_save(struct adamw *adamw, const char *path, const char *recipe, struct status *status) {
    for (int i = 0; i < adamw->weights->count; i++) {
        const struct tensor *weight = adamw->weights->items[i];
        memcpy(row_of(adamw->slots[i], ROW_WEIGHT), weight->data, weight->count * sizeof(float));
    }
    char steps[24];
    snprintf(steps, sizeof steps, "%" PRId64, adamw->steps);
    if (!tensors_set_note(&adamw->state, "visd_checkpoint", CHECKPOINT_VERSION) ||
        !tensors_set_note(&adamw->state, "recipe", recipe) ||
        !tensors_set_note(&adamw->state, "steps", steps))
        return FAIL_MEMORY(status);
    return tensors_save(&adamw->state, path, status);
}

static bool restore(struct adamw *adamw, const struct tensors *saved, const char *recipe,
                    struct status *status) {
    if (strcmp(tensors_note(saved, "visd_checkpoint"), CHECKPOINT_VERSION) != 0)
        return FAIL(status, STATUS_UNSUPPORTED, "not a checkpoint of format version %s",
                    CHECKPOINT_VERSION);
    if (strcmp(tensors_note(saved, "recipe"), recipe) != 0)
        return FAIL(status, STATUS_CONFLICT,
                    "it is from another run (%s); repeat that call, or delete it to start afresh",
                    tensors_note(saved, "recipe"));
    for (int i = 0; i < adamw->weights->count; i++) {
        struct tensor *slot = adamw->slots[i], *weight = adamw->weights->items[i];
        const struct tensor *source = tensors_find(saved, slot->name);
        if (!source || !source->data || source->count != slot->count)
            return FAIL(status, STATUS_INVALID, "tensor %s is missing or has a wrong shape",
                        slot->name);
        memcpy(slot->data, source->data, slot->count * sizeof(float));
        memcpy(weight->data, row_of(slot, ROW_WEIGHT), weight->count * sizeof(float));
    }
    adamw->steps = strtoll(tensors_note(saved, "steps"), NULL, 10);
    return adamw->steps >= 0 || FAIL(status, STATUS_INVALID, "its count of steps is damaged");
}

bool adamw_resume(struct adamw *adamw, const char *path, const char *recipe,
                  struct status *status) {
    struct tensors saved = {0};
    bool ok = tensors_open(&saved, path, status) &&
              (restore(adamw, &saved, recipe, status) || FAIL_AT(status, "%s", path));
    tensors_fini(&saved);
    return ok;
}
