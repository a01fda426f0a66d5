// The course of the mask, quality and embedding heads. It also measures the ranges for int8 before
// it starts, and fits the score when it is done. A step's views are worked on side by side.
#include <assert.h>
#include <stdlib.h>

#include "train/calibration.h"
#include "train/course.h"
#include "train/lesson.h"
#include "train/ranges.h"

enum {
    USES_OF_A_PAIR = 4,
    MAX_KEPT_PIXELS = 128 * 448 * 448, // of one view of each pair; they take 64 to 256 bytes each
};

static_assert(2 * TRAIN_MAX_BATCH * LESSON_SIZE <= LOSS_MAX_SIGHTINGS, "a batch's sightings fit");

struct state {
    const struct tensors *weights;
    struct views *views;
    struct shelf pairs;
    struct program *program;
    struct lesson *lessons;
    int lesson_count;
    struct tally {
        struct lesson_scores scores;
        float contrast_loss;
        int lessons;
    } tally; // since the last report
};

static bool make_pair(void *views, int64_t number, void *pair, struct status *status) {
    return views_make_pair(views, number, pair, status);
}

static void pair_fini(void *pair) {
    view_fini(pair);
    view_fini((struct view *)pair + 1);
}

static bool prepare_lessons(struct state *state, struct classroom *classroom,
                            struct status *status) {
    state->program = lesson_program_create(classroom->cpu, &classroom->model,
                                           views_graph(state->views), &classroom->weights, status);
    if (!state->program)
        return false;
    int count = 2 * classroom->config->batch;
    if (!(state->lessons = calloc(count, sizeof *state->lessons)))
        return FAIL_MEMORY(status);
    while (state->lesson_count < count)
        if (!lesson_init(&state->lessons[state->lesson_count++], state->program, &classroom->model,
                         status))
            return false;
    return true;
}

static bool begin(void *context, struct classroom *classroom, struct status *status) {
    struct state *state = context;
    const struct train_config *config = classroom->config;
    state->weights = &classroom->model.adapter;
    tensors_remove(&classroom->model.adapter, INT8_PREFIX);
    tensors_remove(&classroom->model.adapter, SCORES_PREFIX);
    if (!ranges_measure(classroom->cpu, &classroom->model, config->set, config->side,
                        config->engine.threads, status) ||
        !calibration_reset(&classroom->model.adapter, status) ||
        !(state->views = views_create(classroom, status)))
        return false;
    state->pairs = (struct shelf){.make = make_pair,
                                  .context = state->views,
                                  .example_bytes = 2 * sizeof(struct view),
                                  .uses = USES_OF_A_PAIR,
                                  .most = MAX_KEPT_PIXELS / (config->side * config->side)};
    return shelf_init(&state->pairs, config, status) && prepare_lessons(state, classroom, status);
}

static void score_together(struct state *state) {
    struct sighting sightings[LOSS_MAX_SIGHTINGS];
    struct tally *tally = &state->tally;
    int count = 0;
    for (int i = 0; i < state->lesson_count; i++) {
        struct lesson *lesson = &state->lessons[i];
        count += lesson_list_sightings(lesson, sightings + count);
        tally->scores.mask_loss += lesson->scores.mask_loss;
        tally->scores.quality_loss += lesson->scores.quality_loss;
        tally->scores.iou_sum += lesson->scores.iou_sum;
        tally->scores.iou_count += lesson->scores.iou_count;
        tally->lessons++;
    }
    tally->contrast_loss += loss_contrast(sightings, count, ENGINE_EMBEDDING_SIZE);
}

static bool forward(void *lessons, int64_t index, struct status *status) {
    return lesson_forward((struct lesson *)lessons + index, status);
}

static bool backward(void *lessons, int64_t index, struct status *status) {
    return lesson_backward((struct lesson *)lessons + index, status);
}

static float *const *step(void *context, int64_t number, struct random *random,
                          struct status *status) {
    struct state *state = context;
    struct lesson *lessons = state->lessons;
    if (!shelf_advance(&state->pairs, number, status))
        return NULL;
    for (int i = 0; i < state->lesson_count; i += 2) {
        const struct view *pair = shelf_draw(&state->pairs, random);
        uint64_t pair_seed = random_next(random);
        lesson_choose(&lessons[i], &pair[0], pair_seed, random);
        lesson_choose(&lessons[i + 1], &pair[1], pair_seed, random);
    }
    if (!course_side_by_side(state->lesson_count, forward, lessons, status))
        return NULL;
    score_together(state);
    if (!course_side_by_side(state->lesson_count, backward, lessons, status))
        return NULL;
    void **sums = lessons[0].ports + PORT_BY_WEIGHTS;
    for (int i = 1; i < state->lesson_count; i++)
        course_add_gradients(state->weights, sums, lessons[i].ports + PORT_BY_WEIGHTS);
    return (float *const *)sums;
}

static void report(void *context, char *text, size_t size) {
    struct state *state = context;
    struct tally tally = state->tally;
    float examples = (float)(tally.lessons * LESSON_SIZE);
    snprintf(text, size, "mask IoU %.3f; loss of masks %.4f, quality %.4f, embeddings %.4f",
             tally.scores.iou_sum / (float)MAX(tally.scores.iou_count, 1),
             tally.scores.mask_loss / examples, tally.scores.quality_loss / examples,
             tally.contrast_loss / examples);
    state->tally = (struct tally){0};
}

static void end(void *context) {
    struct state *state = context;
    for (int i = 0; i < state->lesson_count; i++)
        lesson_fini(&state->lessons[i]);
    free(state->lessons);
    program_destroy(state->program);
    shelf_fini(&state->pairs, pair_fini);
    views_destroy(state->views);
}

static bool calibrate(struct classroom *classroom, struct engine *engine, struct status *status) {
    return calibration_run(engine, classroom->config->set, classroom->held_back,
                           &classroom->model.adapter, status);
}

const struct course mask_course = {.from_scratch = true,
                                   .state_bytes = sizeof(struct state),
                                   .begin = begin,
                                   .step = step,
                                   .report = report,
                                   .end = end,
                                   .calibrate = calibrate};
