// ROVIS's training. A clip is run frame by frame, as a session would run it: each object's query is
// carried to the next frame, where it must find the same object or say that it is gone, and static
// queries are matched with the objects that have no track. Nothing is differentiated across frames.
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "base/assign.h"
#include "train/tutor.h"

enum { USES_OF_A_CLIP = 12, MAX_KEPT_PIXELS = 1000 * 448 * 448 };

static const size_t MAX_KEPT_BYTES = (size_t)2 << 30;

static const struct tutor *const tutors[] = {&detr_tutor, &mask2former_tutor};

// A clip whose pictures have been replaced by what the frozen layers made of them.
struct example {
    struct clip clip;
    void *memos[CLIP_FRAMES];
};

struct pupil {
    struct desk desk;
    const struct example *example;
    void **sums; // of the gradients, by the adapter's tensors
    struct held {
        struct track_query query;
        int object; // NO_OBJECT for a false positive, which lasts one frame
    } held[2 * CLIP_MAX_OBJECTS];
    int held_count;
};

struct state {
    struct classroom *classroom;
    const struct tutor *tutor;
    void *tutor_state;
    struct workspace *workspaces; // by thread
    struct shelf clips;
    struct pupil *pupils; // one for each clip of a step
};

static void example_fini(void *context) {
    struct example *example = context;
    clip_fini(&example->clip);
    for (int i = 0; i < CLIP_FRAMES; i++)
        free(example->memos[i]);
    *example = (struct example){0};
}

static bool make_example(void *context, int64_t number, void *place, struct status *status) {
    const struct state *state = context;
    struct example *example = place;
    example_fini(example);
    uint64_t seed = random_fork(state->classroom->example_seed, number).state;
    bool ok = clip_make(&example->clip, state->classroom, seed, status);
    for (int i = 0; ok && i < CLIP_FRAMES; i++) {
        struct clip_frame *frame = &example->clip.frames[i];
        example->memos[i] =
            state->tutor->study(state->tutor_state, frame, example->clip.object_count,
                                &state->workspaces[omp_get_thread_num()], status);
        ok = example->memos[i] != NULL;
        image_fini(&frame->image);
    }
    return ok;
}

static bool happens(struct random *random, float chance) {
    return random_uniform(random, 0, 1) < chance;
}

// Withholds some tracks, so that the static queries must find their objects again, and offers the
// others in a random order.
static void offer(const struct state *state, struct pupil *pupil) {
    struct desk *desk = &pupil->desk;
    desk->track_count = 0;
    for (int i = 0; i < pupil->held_count && desk->track_count < TUTOR_SLOTS; i++) {
        struct held *drawn = &pupil->held[i + random_below(&desk->random, pupil->held_count - i)];
        struct held next = *drawn;
        *drawn = pupil->held[i];
        if (next.object != NO_OBJECT &&
            happens(&desk->random, state->classroom->config->false_negatives))
            continue;
        pupil->held[desk->track_count] = next;
        desk->tracks[desk->track_count++] = next.query;
    }
    pupil->held_count = desk->track_count;
}

// Track queries by identity, and static ones by the best assignment to the objects that are left.
static bool match(const struct state *state, struct pupil *pupil, struct status *status) {
    struct desk *desk = &pupil->desk;
    int statics = state->classroom->model.config.queries, count = desk->object_count;
    bool tracked[CLIP_MAX_OBJECTS] = {0};
    for (int row = 0; row < statics + desk->track_count; row++) {
        int object = row < statics ? NO_OBJECT : pupil->held[row - statics].object;
        bool seen = object != NO_OBJECT && desk->objects[object].mark->seen;
        desk->answers[row].object = seen ? object : NO_OBJECT;
        if (seen)
            tracked[object] = true;
    }
    float *gains = calloc((size_t)count * statics + 1, sizeof(float));
    if (!gains)
        return FAIL_MEMORY(status);
    for (ptrdiff_t object = 0; object < count; object++)
        for (int row = 0; row < statics && desk->objects[object].mark->seen && !tracked[object];
             row++)
            gains[object * statics + row] =
                state->tutor->gain(state->tutor_state, desk, row, (int)object);
    int rows[CLIP_MAX_OBJECTS];
    bool ok = assign_best(gains, count, statics, rows, status);
    free(gains);
    for (int object = 0; ok && object < count; object++) {
        if (rows[object] < 0)
            continue;
        desk->answers[rows[object]].object = object;
        if (desk->objects[object].class_id < 0)
            desk->objects[object].class_id = desk->answers[rows[object]].class_id;
    }
    return ok;
}

// A static query that is matched with nothing and takes itself for nothing; of a few, the one
// nearest to the box. NULL if none turns up.
static const struct answer *draw_background(const struct state *state, struct desk *desk,
                                            struct box box) {
    const struct answer *best = NULL;
    for (int tries = 0; tries < 4; tries++) {
        const struct answer *next =
            &desk->answers[random_below(&desk->random, state->classroom->model.config.queries)];
        if (next->object == NO_OBJECT && next->probability < 0.5f &&
            (!best || box_iou(next->carry.box, box) > box_iou(best->carry.box, box)))
            best = next;
    }
    return best;
}

// A track whose object is hidden keeps its query, as an inactive one does.
static void carry(const struct state *state, struct pupil *pupil) {
    struct desk *desk = &pupil->desk;
    int statics = state->classroom->model.config.queries, count = 0;
    for (int i = 0; i < desk->track_count; i++) {
        const struct answer *answer = &desk->answers[statics + i];
        if (answer->object != NO_OBJECT)
            pupil->held[i].query = answer->carry;
        if (pupil->held[i].object != NO_OBJECT)
            pupil->held[count++] = pupil->held[i];
    }
    for (const struct answer *answer = desk->answers; answer < desk->answers + statics; answer++)
        if (answer->object != NO_OBJECT)
            pupil->held[count++] = (struct held){answer->carry, answer->object};

    pupil->held_count = count;
    for (int i = 0; i < count; i++) {
        const struct answer *stray =
            happens(&desk->random, state->classroom->config->false_positives)
                ? draw_background(state, desk, pupil->held[i].query.box)
                : NULL;
        if (stray)
            pupil->held[pupil->held_count++] = (struct held){stray->carry, NO_OBJECT};
    }
}

static int class_named(const struct model *model, const char *label) {
    for (int i = 0; label && i < model->class_count; i++)
        if (strcasecmp(model->classes[i].label, label) == 0)
            return model->classes[i].id;
    return -1;
}

static bool run_clip(void *context, int64_t index, struct status *status) {
    const struct state *state = context;
    const struct model *model = &state->classroom->model;
    struct pupil *pupil = &state->pupils[index];
    struct desk *desk = &pupil->desk;
    const struct clip *clip = &pupil->example->clip;
    for (int i = 0; i < model->adapter.count; i++)
        if (pupil->sums[i])
            memset(pupil->sums[i], 0, model->adapter.items[i]->count * sizeof(float));
    desk->object_count = clip->object_count;
    for (int i = 0; i < clip->object_count; i++)
        desk->objects[i].class_id = class_named(model, clip->labels[i]);

    pupil->held_count = 0;
    bool backwards = happens(&desk->random, 0.5f);
    for (int turn = 0; turn < CLIP_FRAMES; turn++) {
        int frame = backwards ? CLIP_FRAMES - 1 - turn : turn;
        desk->memo = pupil->example->memos[frame];
        for (int i = 0; i < clip->object_count; i++)
            desk->objects[i].mark = &clip->frames[frame].marks[i];
        offer(state, pupil);
        bool learnt = true;
        if (!state->tutor->answer(state->tutor_state, desk, status) ||
            !match(state, pupil, status) ||
            !state->tutor->correct(state->tutor_state, desk, &learnt, status))
            return false;
        if (learnt)
            course_add_gradients(&model->adapter, pupil->sums, desk->ports + TUTOR_BY_WEIGHTS);
        carry(state, pupil);
    }
    return true;
}

static float *const *step(void *context, int64_t number, struct random *random,
                          struct status *status) {
    struct state *state = context;
    int batch = state->classroom->config->batch;
    if (!shelf_advance(&state->clips, number, status))
        return NULL;
    for (int i = 0; i < batch; i++) {
        state->pupils[i].example = shelf_draw(&state->clips, random);
        state->pupils[i].desk.random.state = random_next(random);
    }
    if (!course_side_by_side(batch, run_clip, state, status))
        return NULL;
    for (int i = 1; i < batch; i++)
        course_add_gradients(&state->classroom->model.adapter, state->pupils[0].sums,
                             state->pupils[i].sums);
    return (float *const *)state->pupils[0].sums;
}

static bool pupil_init(struct pupil *pupil, const struct model *model,
                       const struct program *program, struct status *status) {
    const struct tensors *weights = &model->adapter;
    struct desk *desk = &pupil->desk;
    desk->ports = calloc(TUTOR_BY_WEIGHTS + weights->count, sizeof(void *));
    desk->answers = calloc(model->config.queries + TUTOR_SLOTS, sizeof *desk->answers);
    pupil->sums = calloc(weights->count, sizeof(void *));
    if (!desk->ports || !desk->answers || !pupil->sums)
        return FAIL_MEMORY(status);
    if (!program_place_outputs(&program, 1, &desk->outputs, desk->ports, status))
        return false;
    for (int i = 0; i < weights->count; i++)
        if (desk->ports[TUTOR_BY_WEIGHTS + i] &&
            !(pupil->sums[i] = calloc(weights->items[i]->count, sizeof(float))))
            return FAIL_MEMORY(status);
    return true;
}

static void pupil_fini(struct pupil *pupil, const struct tensors *weights) {
    for (int i = 0; pupil->sums && i < weights->count; i++)
        free(pupil->sums[i]);
    free(pupil->sums);
    workspace_fini(&pupil->desk.workspace);
    workspace_fini(&pupil->desk.outputs);
    free(pupil->desk.ports);
    free(pupil->desk.answers);
    free(pupil->desk.scratch);
}

static bool begin(void *context, struct classroom *classroom, struct status *status) {
    struct state *state = context;
    const struct train_config *config = classroom->config;
    const char *model_type = classroom->model.family->model_type;
    state->classroom = classroom;
    for (size_t i = 0; i < COUNT_OF(tutors); i++)
        if (strcmp(tutors[i]->model_type, model_type) == 0)
            state->tutor = tutors[i];
    if (!state->tutor)
        return FAIL(status, STATUS_UNSUPPORTED, "a %s model cannot learn tracks", model_type);

    state->tutor_state = calloc(1, state->tutor->state_bytes);
    state->workspaces = calloc(config->engine.threads, sizeof *state->workspaces);
    state->pupils = calloc(config->batch, sizeof *state->pupils);
    if (!state->tutor_state || !state->workspaces || !state->pupils)
        return FAIL_MEMORY(status);
    state->clips = (struct shelf){.make = make_example,
                                  .context = state,
                                  .example_bytes = sizeof(struct example),
                                  .uses = USES_OF_A_CLIP,
                                  .most = MAX_KEPT_PIXELS / (config->side * config->side)};
    const struct program *program = NULL;
    bool ok = clips_check(classroom, status) &&
              (program = state->tutor->begin(state->tutor_state, classroom, status));
    if (ok && state->tutor->memo_bytes) {
        size_t clip_bytes = CLIP_FRAMES * state->tutor->memo_bytes(state->tutor_state);
        state->clips.most = (int)MIN(MAX_KEPT_BYTES / clip_bytes, (size_t)state->clips.most);
    }
    ok = ok && shelf_init(&state->clips, config, status);
    for (int i = 0; ok && i < config->batch; i++)
        ok = pupil_init(&state->pupils[i], &classroom->model, program, status);
    return ok;
}

static void report(void *context, char *text, size_t size) {
    struct state *state = context;
    struct tutor_scores all = {0};
    for (int i = 0; i < state->classroom->config->batch; i++) {
        struct tutor_scores *scores = &state->pupils[i].desk.scores;
        all.class_loss += scores->class_loss;
        all.shape_loss += scores->shape_loss;
        all.iou_sum += scores->iou_sum;
        all.tracks += scores->tracks;
        all.seen += scores->seen;
        all.kept += scores->kept;
        *scores = (struct tutor_scores){0};
    }
    float seen = (float)MAX(all.seen, 1);
    snprintf(text, size, "tracks kept %.3f, IoU %.3f; loss of classes %.4f, shapes %.4f",
             (float)all.kept / seen, all.iou_sum / seen, all.class_loss / (float)MAX(all.tracks, 1),
             all.shape_loss / seen);
}

static void end(void *context) {
    struct state *state = context;
    for (int i = 0; state->pupils && i < state->classroom->config->batch; i++)
        pupil_fini(&state->pupils[i], &state->classroom->model.adapter);
    for (int i = 0; state->workspaces && i < state->classroom->config->engine.threads; i++)
        workspace_fini(&state->workspaces[i]);
    if (state->tutor_state)
        state->tutor->end(state->tutor_state);
    shelf_fini(&state->clips, example_fini);
    free(state->tutor_state);
    free(state->workspaces);
    free(state->pupils);
}

const struct course track_course = {.takes_videos = true,
                                    .state_bytes = sizeof(struct state),
                                    .begin = begin,
                                    .step = step,
                                    .report = report,
                                    .end = end};
