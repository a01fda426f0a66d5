// Every query is described, however low it scores. Rounding can tip a choice, such as a class or
// which keys a query sees, and then one instance differs widely. A wrong kernel spoils them all.
// So the measure is the median error over the instances.
#include "engine/self_check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/macros.h"
#include "base/random.h"

enum { WIDTH = 192, HEIGHT = 128, SHAPES = 12, UNKNOWN = 7, MASK_SAMPLES = 24 };

enum output { OUTPUT_QUERY, OUTPUT_BOX, OUTPUT_MASK, OUTPUT_EMBEDDING, OUTPUT_SCORE, OUTPUT_COUNT };
static const char *const output_names[] = {"queries", "boxes", "masks", "embeddings", "scores"};

// Tracks and unknown objects are few, and have graphs of their own, so each kind is judged apart.
enum kind { KIND_STATIC, KIND_TRACKED, KIND_UNKNOWN, KIND_COUNT };
static const char *const kind_names[] = {"", "tracks' ", "unknown objects' "};

static enum kind kind_of(const struct instance *instance) {
    if (instance->class_index == ENGINE_UNKNOWN)
        return KIND_UNKNOWN;
    return instance->track > 0 ? KIND_TRACKED : KIND_STATIC;
}

static float tolerance_of(const char *precision) {
    return strcmp(precision, "fp32") == 0 ? 0.005f : strcmp(precision, "fp16") == 0 ? 0.05f : 0.2f;
}

// Shaded ellipses on a gradient.
static bool draw(struct image *image, int width, int height, int seed, struct status *status) {
    if (!image_init(image, width, height, status))
        return false;
    struct random random = {seed};
    for (int shape = 0; shape <= SHAPES; shape++) {
        float centre_x = random_uniform(&random, 0, 1), centre_y = random_uniform(&random, 0, 1);
        float radius = shape == 0 ? 2 : random_uniform(&random, 0.05f, 0.25f), colour[3];
        for (int c = 0; c < 3; c++)
            colour[c] = random_uniform(&random, 0, 255);
        uint8_t *pixel = image->pixels;
        for (int y = 0; y < height; y++) {
            for (int x = 0; x < width; x++, pixel += 3) {
                float distance = hypotf((float)x / (float)width - centre_x,
                                        ((float)y / (float)height - centre_y) / 2) /
                                 radius;
                for (int c = 0; c < 3 && distance < 1; c++)
                    pixel[c] = (uint8_t)(colour[c] * (1 - distance / 2));
            }
        }
    }
    return true;
}

static bool run(struct engine *engine, struct engine_job *jobs, int count, struct status *status) {
    struct engine_job *batch[SELF_CHECK_FRAMES] = {0};
    for (int i = 0; i < count; i++)
        batch[i] = &jobs[i];
    engine_run(engine, batch, count);
    for (int i = 0; i < count; i++) {
        if (jobs[i].status.code != STATUS_OK) {
            *status = jobs[i].status;
            return false;
        }
    }
    return true;
}

bool self_check_record(struct self_check *check, struct engine *engine, struct status *status) {
    check->count = SELF_CHECK_FRAMES - !engine_info(engine)->has_unknown;
    for (int i = 0; i < check->count; i++) {
        if (!draw(&check->images[i], WIDTH, HEIGHT, i, status))
            return false;
        check->wanted[i] = (struct engine_job){.image = &check->images[i],
                                               .tracks = check->tracks,
                                               .tracks_answer_alone = true,
                                               .max_unknown = i == 2 ? UNKNOWN : 0};
    }
    struct engine_job *first = &check->wanted[0], *second = &check->wanted[1];
    if (!run(engine, first, 1, status))
        return false;
    if (engine_info(engine)->has_track_queries)
        second->track_count = MIN(first->instance_count, SELF_CHECK_TRACKS);
    for (int i = 0; i < second->track_count; i++) {
        memcpy(check->tracks[i].values, first->instances[i].query, sizeof check->tracks[i].values);
        check->tracks[i].box = first->instances[i].box;
    }
    return run(engine, second, check->count - 1, status);
}

void self_check_fini(struct self_check *check) {
    for (int i = 0; i < SELF_CHECK_FRAMES; i++) {
        engine_job_fini(&check->wanted[i]);
        image_fini(&check->images[i]);
    }
}

// ---- Comparing ----

// The length of the difference, as a share of that of `wanted`. Infinite for what is not a number.
static float error_of(const float *wanted, const float *got, int count) {
    double difference = 0, length = 1e-12;
    for (int i = 0; i < count; i++) {
        difference += pow(got[i] - wanted[i], 2);
        length += pow(wanted[i], 2);
    }
    return isnan(difference) ? INFINITY : (float)sqrt(difference / length);
}

// The cell of `to` that is nearest to the middle of a cell of `from`, along one axis.
static int nearest_cell(int cell, int from, float begin, float end, int to, float to_begin,
                        float to_end) {
    float place = begin + ((float)cell + 0.5f) / (float)from * (end - begin);
    return (int)fminf(fmaxf((place - to_begin) / (to_end - to_begin) * (float)to, 0),
                      (float)to - 1);
}

// Two masks at the same places of the frame, since their windows and sizes may differ.
static void sample(const struct mask *a, const struct mask *b, float *of_a, float *of_b) {
    for (int i = 0; i < MASK_SAMPLES * MASK_SAMPLES; i++) {
        int y = i / MASK_SAMPLES * a->height / MASK_SAMPLES;
        int x = i % MASK_SAMPLES * a->width / MASK_SAMPLES;
        struct box from = a->window, to = b->window;
        int row = nearest_cell(y, a->height, from.top, from.bottom, b->height, to.top, to.bottom);
        int column = nearest_cell(x, a->width, from.left, from.right, b->width, to.left, to.right);
        of_a[i] = a->logits[y * a->width + x];
        of_b[i] = b->logits[row * b->width + column];
    }
}

static float error_in(enum output output, const struct instance *wanted,
                      const struct instance *got) {
    float a[MASK_SAMPLES * MASK_SAMPLES], b[COUNT_OF(a)];
    switch (output) {
    case OUTPUT_QUERY:
        return error_of(wanted->query, got->query, ENGINE_QUERY_SIZE);
    case OUTPUT_BOX:
        memcpy(a, &wanted->box, sizeof wanted->box);
        memcpy(b, &got->box, sizeof got->box);
        return error_of(a, b, 4);
    case OUTPUT_MASK:
        sample(&wanted->mask, &got->mask, a, b);
        return error_of(a, b, COUNT_OF(a));
    case OUTPUT_EMBEDDING:
        return error_of(wanted->embedding, got->embedding, ENGINE_EMBEDDING_SIZE);
    default:
        return error_of(&wanted->score, &got->score, 1);
    }
}

// Instances come by score, so their order differs. NULL if the job has none for that track.
static const struct instance *twin_of(const struct instance *wanted, const struct engine_job *job) {
    const struct instance *twin = NULL;
    float least = INFINITY;
    for (int i = 0; i < job->instance_count; i++) {
        const struct instance *next = &job->instances[i];
        float error = error_in(OUTPUT_QUERY, wanted, next) + error_in(OUTPUT_BOX, wanted, next);
        if (kind_of(next) == kind_of(wanted) && next->track == wanted->track && error < least) {
            twin = next;
            least = error;
        }
    }
    return twin;
}

static int lower_first(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static bool compare(const struct engine_job *wanted, const struct engine_job *got, enum kind kind,
                    float tolerance, struct status *status) {
    float(*errors)[wanted->instance_count + 1] = calloc(OUTPUT_COUNT, sizeof *errors);
    if (!errors)
        return FAIL_MEMORY(status);
    int count = 0;
    for (int i = 0; i < wanted->instance_count; i++) {
        const struct instance *instance = &wanted->instances[i];
        if (kind_of(instance) != kind)
            continue;
        const struct instance *twin = twin_of(instance, got);
        for (int output = 0; output < OUTPUT_COUNT; output++)
            errors[output][count] = twin ? error_in(output, instance, twin) : INFINITY;
        count++;
    }
    bool ok = count > 0 || kind != KIND_STATIC ||
              FAIL(status, STATUS_DEVICE, "there was nothing to compare");
    for (int output = 0; ok && count > 0 && output < OUTPUT_COUNT; output++) {
        qsort(errors[output], count, sizeof(float), lower_first);
        const char *whose = kind_names[kind], *name = output_names[output];
        float median = errors[output][(count - 1) / 2];
        log_debug("self-check: the %s%s differ by %.2g%%", whose, name, 100 * median);
        ok = median <= tolerance ||
             FAIL(status, STATUS_DEVICE,
                  "its %s%s differ from the CPU's by %.3g%%, and rounding explains at most %g%%",
                  whose, name, 100 * median, 100 * tolerance);
    }
    free(errors);
    return ok;
}

static struct engine_job request_of(const struct engine_job *done) {
    struct engine_job job = *done;
    job.instances = NULL;
    job.logits = NULL;
    job.instance_count = 0;
    return job;
}

bool self_check_verify(const struct self_check *check, struct engine *engine,
                       struct status *status) {
    struct engine_job jobs[SELF_CHECK_FRAMES];
    for (int i = 0; i < SELF_CHECK_FRAMES; i++)
        jobs[i] = request_of(&check->wanted[i]);
    float tolerance = tolerance_of(engine_info(engine)->precision);
    bool ok = run(engine, jobs, check->count, status);
    for (int i = 0; i < SELF_CHECK_FRAMES; i++) {
        for (int kind = 0; ok && i < check->count && kind < KIND_COUNT; kind++)
            ok = compare(&check->wanted[i], &jobs[i], kind, tolerance, status);
        engine_job_fini(&jobs[i]);
    }
    return ok;
}

bool self_check_rehearse(const struct self_check *check, struct engine *engine, int width,
                         int height, struct status *status) {
    struct image image = {0};
    struct engine_job job = request_of(&check->wanted[1]);
    job.image = &image;
    bool ok = draw(&image, width, height, 0, status) && run(engine, &job, 1, status);
    engine_job_fini(&job);
    image_fini(&image);
    return ok;
}
