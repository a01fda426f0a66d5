// A class is a ridge regression for each part and level, from looks to "this part of this class".
// Nobody labels what a class is not, so every other look stands in for that. All the regressions of
// a level share one matrix, and so take one factoring.
#include "engine/taught.h"

#include <stdlib.h>
#include <string.h>

#include "base/vector.h"
#include "engine/footprint.h"

static const float RIDGE = 8; // in looks. Few examples then give little more than their mean
// What is this like an example, in the rest of a picture, may be another of its kind.
static const float SIBLING_COSINE = 0.7f;
static const float LEAST_ASPECT_VARIANCE = 0.1f;

static const float SAME_BOX_IOU = 0.6f, SAME_MASK_IOU = 0.6f;
static const float DOUBTED_SHARE = 0.5f; // of its score, for a copy of a sure known object

// The heads take a thing that is worn for a glimpse of something behind its wearer, and leave holes
// in it. A rounded box mends those, and the gain wins it the pixels that both masks claim.
static const float ROUND_LOGIT = 4, ROUND_POWER = 2.5f, ROUND_FLOOR = -0.3f, TOP_GAIN = 16;

struct fit {
    struct taught_class *classes;
    int class_count;
    const struct taught_sample *samples;
    int sample_count;
    enum look_level level;
    size_t size;
    float (*matrix)[LOOK_FINE_SIZE];           // its lower triangle
    float (*sums)[LOOK_PARTS][LOOK_FINE_SIZE]; // by class
    int *counts;                               // likewise
    float *lengths;                            // likewise, of the sum of the whole's looks
};

static void add_to_matrix(struct fit *fit, const float *look) {
    for (size_t i = 0; i < fit->size; i++)
        vector_add(fit->matrix[i], look[i], look, i + 1);
}

static void add_other(struct fit *fit, const struct look *other) {
    float look[LOOK_FINE_SIZE];
    look_unpack(other, fit->level, look);
    for (int i = 0; i < fit->class_count; i++)
        if (vector_dot(look, fit->sums[i][0], fit->size) > SIBLING_COSINE * fit->lengths[i])
            return;
    add_to_matrix(fit, look);
}

static void gather(struct fit *fit, const struct engine_info *model) {
    memset(fit->matrix, 0, LOOK_FINE_SIZE * sizeof *fit->matrix);
    memset(fit->sums, 0, fit->class_count * sizeof *fit->sums);
    for (int i = 0; i < fit->sample_count; i++) {
        for (int part = 0; part < LOOK_PARTS; part++) {
            float look[LOOK_FINE_SIZE];
            look_unpack(&fit->samples[i].study->parts[part], fit->level, look);
            vector_add(fit->sums[fit->samples[i].class][part], 1, look, fit->size);
            add_to_matrix(fit, look);
        }
    }
    for (int i = 0; i < fit->class_count; i++)
        fit->lengths[i] = sqrtf(vector_dot(fit->sums[i][0], fit->sums[i][0], fit->size));
    for (int i = 0; i < fit->sample_count; i++)
        for (int k = 0; k < fit->samples[i].study->other_count; k++)
            add_other(fit, &fit->samples[i].study->others[k]);
    for (int i = 0; i < model->exemplar_count; i++)
        add_other(fit, &model->exemplars[i]);
}

// Cholesky's, of the matrix with the ridge added.
static void factor(struct fit *fit) {
    for (size_t i = 0; i < fit->size; i++) {
        float *row = fit->matrix[i];
        for (size_t k = 0; k < i; k++)
            row[k] = (row[k] - vector_dot(row, fit->matrix[k], k)) / fit->matrix[k][k];
        row[i] = sqrtf(RIDGE + row[i] - vector_dot(row, row, i));
    }
}

static void solve(const struct fit *fit, const float *target, float *x) {
    for (size_t i = 0; i < fit->size; i++)
        x[i] = (target[i] - vector_dot(fit->matrix[i], x, i)) / fit->matrix[i][i];
    for (size_t i = fit->size; i-- > 0;) {
        x[i] /= fit->matrix[i][i];
        vector_add(x, -x[i], fit->matrix[i], i);
    }
}

static void fit_level(struct fit *fit, const struct engine_info *model) {
    fit->size = look_size(fit->level);
    gather(fit, model);
    factor(fit);
    for (int i = 0; i < fit->class_count; i++) {
        for (int part = 0; part < LOOK_PARTS; part++) {
            float *weights = fit->classes[i].weights[part] + look_start(fit->level);
            solve(fit, fit->sums[i][part], weights);
            float total = vector_dot(weights, fit->sums[i][part], fit->size);
            vector_scale(weights, (float)fit->counts[i] / (total + 1e-6f), fit->size);
        }
    }
}

// The place of a class among those that one refines, or of the first free one, or else the last.
static int place_of(const struct taught_class *class, int class_index) {
    int place = 0;
    while (place < TAUGHT_MAX_SEEN_AS - 1 && class->seen_as[place] != ENGINE_UNKNOWN &&
           class->seen_as[place] != (float)class_index)
        place++;
    return place;
}

static void describe_classes(struct fit *fit) {
    const struct taught_sample *end = fit->samples + fit->sample_count;
    for (int i = 0; i < fit->class_count; i++) {
        fit->classes[i] = (struct taught_class){.aspect_variance = LEAST_ASPECT_VARIANCE};
        for (int k = 0; k < TAUGHT_MAX_SEEN_AS; k++)
            fit->classes[i].seen_as[k] = ENGINE_UNKNOWN;
    }
    for (const struct taught_sample *sample = fit->samples; sample < end; sample++) {
        struct taught_class *class = &fit->classes[sample->class];
        int seen_as = sample->study->seen_as;
        class->aspect +=
            (sample->study->aspect - class->aspect) / (float)++fit->counts[sample->class];
        if (seen_as != ENGINE_UNKNOWN)
            class->seen_as[place_of(class, seen_as)] = (float)seen_as;
    }
    for (const struct taught_sample *sample = fit->samples; sample < end; sample++) {
        struct taught_class *class = &fit->classes[sample->class];
        float off = sample->study->aspect - class->aspect;
        class->boxed += (float)(sample->study->boxed != 0) / (float)fit->counts[sample->class];
        class->aspect_variance += off * off / (float)fit->counts[sample->class];
    }
}

bool taught_fit(struct taught_class *classes, int class_count, const struct taught_sample *samples,
                int sample_count, const struct engine_info *model, struct status *status) {
    if (class_count == 0)
        return true;
    struct fit fit = {classes,
                      class_count,
                      samples,
                      sample_count,
                      .matrix = malloc(LOOK_FINE_SIZE * sizeof *fit.matrix),
                      .sums = malloc(class_count * sizeof *fit.sums),
                      .counts = calloc(class_count, sizeof *fit.counts),
                      .lengths = calloc(class_count, sizeof *fit.lengths)};
    bool ok = fit.matrix && fit.sums && fit.counts && fit.lengths;
    if (ok)
        describe_classes(&fit);
    for (; ok && fit.level < LOOK_LEVELS; fit.level++)
        fit_level(&fit, model);
    free(fit.matrix);
    free(fit.sums);
    free(fit.counts);
    free(fit.lengths);
    return ok || FAIL_MEMORY(status);
}

int taught_seen_as(const struct engine_job *job) {
    for (int i = 0; i < job->instance_count; i++)
        if (box_iou(job->instances[i].box, job->sitting->object) >= SAME_BOX_IOU)
            return job->instances[i].class_index;
    return ENGINE_UNKNOWN;
}

static bool is_rival(const struct instance *instance, const struct footprint *taught) {
    if (instance->by_look || instance->class_index == ENGINE_UNKNOWN || instance->score < 0)
        return false;
    struct footprint footprint;
    footprint_init(&footprint, &instance->mask);
    return footprint_iou(&footprint, taught) >= SAME_MASK_IOU;
}

// A class has its way with the classes that its own examples were taken for. Any other it must
// outscore. What gives way gets a score below 0, unless a track's query needs it.
static void contest(struct engine_job *job, struct instance *taught,
                    const struct taught_class *class, float sure_score) {
    struct instance *end = job->instances + job->instance_count;
    struct footprint footprint;
    footprint_init(&footprint, &taught->mask);
    for (const struct instance *known = job->instances; known < end; known++) {
        if (known->score < sure_score || !is_rival(known, &footprint))
            continue;
        bool refines =
            class->seen_as[place_of(class, known->class_index)] == (float)known->class_index;
        if (taught->score < (refines ? sure_score : known->score)) {
            taught->score *= DOUBTED_SHARE;
            return;
        }
    }
    for (struct instance *known = job->instances; known < end; known++) {
        if (taught->score < sure_score || !is_rival(known, &footprint))
            continue;
        known->class_index = taught->class_index;
        known->score = known->track ? taught->score : -1;
    }
}

void taught_settle(struct engine_job *job, const struct sought *sought, int sought_count,
                   float sure_score) {
    int kept = 0;
    for (int i = 0; i < job->instance_count; i++)
        for (int k = 0; k < sought_count && job->instances[i].by_look; k++)
            if (sought[k].class_index == job->instances[i].class_index)
                contest(job, &job->instances[i], sought[k].class, sure_score);
    for (int i = 0; i < job->instance_count; i++)
        if (job->instances[i].score >= engine_job_min_score(job, &job->instances[i]))
            job->instances[kept++] = job->instances[i];
    job->instance_count = kept;
}

// From 0 in the middle of the box to 1 at its edges.
static float offset_of(int cell, int cells, float window_low, float window_high, float low,
                       float high) {
    float place = window_low + ((float)cell + 0.5f) / (float)cells * (window_high - window_low);
    return powf(fabsf(2 * (place - low) / (high - low) - 1), ROUND_POWER);
}

void taught_put_on_top(float *logits, const struct mask *mask, struct box box) {
    struct box window = mask->window;
    for (int y = 0; y < mask->height; y++) {
        float down = offset_of(y, mask->height, window.top, window.bottom, box.top, box.bottom);
        for (int x = 0; x < mask->width; x++, logits++) {
            float across =
                offset_of(x, mask->width, window.left, window.right, box.left, box.right);
            *logits = TOP_GAIN * (*logits + ROUND_LOGIT * fmaxf(1 - across - down, ROUND_FLOOR));
        }
    }
}
