// DETR's side of learning track queries. Its static queries are frozen, so they are decoded once
// for each frame and only the tracks' pass learns. Its masks come from boxes, so the shape's loss
// is DETR's own, on boxes. A third loss teaches each track which static query has found its object.
#include <stdlib.h>
#include <string.h>

#include "base/assign.h"
#include "engine/models/detr_tracks.h"
#include "train/gradient.h"
#include "train/losses.h"
#include "train/tutor.h"

enum { BY_CLASSES = TUTOR_PORTS, BY_BOXES, BY_AFFINITIES };

static const float BACKGROUND_WEIGHT = 0.4f, AFFINITY_WEIGHT = 0.5f; // against a class's 1
static const float LEAST_IOU = 0.4f;   // of a box that has found an object
static const float LEAST_BIRTH = 0.3f; // of the probability of a query that starts a track
static const float OWN_SHARE = 0.5f;   // of the tracks that carry their own answer on

struct state {
    const struct model *model;
    struct program *encode, *decode, *follow;
};

// What is kept of a frame. The pointers lead into the same block.
struct memo {
    int finder[CLIP_MAX_OBJECTS]; // the place in `found` of each object's best query, or -1
    int found_count;
    struct detection *found;
    void *memory;
    float *queries, *boxes;
};

static size_t port_bytes(const struct program *program, int port) {
    return node_bytes(graph_port(program_graph(program), port));
}

static const struct program *begin(void *context, struct classroom *classroom,
                                   struct status *status) {
    static const struct gradient_seed seeds[] = {{PORT_OWN_CLASSES, BY_CLASSES},
                                                 {PORT_OWN_BOXES, BY_BOXES},
                                                 {PORT_AFFINITIES, BY_AFFINITIES}};
    struct state *state = context;
    struct model *model = &classroom->model;
    int side = classroom->config->side;
    state->model = model;
    struct graph *encode = model_encode_graph(model, side, side, true);
    if (!(state->encode = program_create(classroom->cpu, encode, 1, status)))
        return NULL;
    struct graph *decode = model_decode_graph(model, encode, 0);
    if (!(state->decode = program_create(classroom->cpu, decode, 1, status)))
        return NULL;
    struct graph *follow =
        model_follow_graph(model, encode, decode, TUTOR_SLOTS, &classroom->weights);
    if (follow)
        gradient_append(follow, seeds, COUNT_OF(seeds), &model->adapter, TUTOR_BY_WEIGHTS);
    return state->follow = program_create(classroom->cpu, follow, 1, status);
}

static void end(void *context) {
    struct state *state = context;
    program_destroy(state->follow);
    program_destroy(state->decode);
    program_destroy(state->encode);
}

static float fit(struct box box, float probability, const struct clip_mark *mark) {
    float iou = box_iou(box, mark->box);
    return mark->seen && iou >= LEAST_IOU ? 2 * iou + probability : 0;
}

static bool find_finders(struct memo *memo, const struct clip_frame *frame, int object_count,
                         struct status *status) {
    float *gains = calloc((size_t)object_count * memo->found_count + 1, sizeof(float)),
          *gain = gains;
    if (!gains)
        return FAIL_MEMORY(status);
    for (int object = 0; object < object_count; object++)
        for (int i = 0; i < memo->found_count; i++)
            *gain++ = fit(memo->found[i].box, memo->found[i].probability, &frame->marks[object]);
    bool ok = assign_best(gains, object_count, memo->found_count, memo->finder, status);
    free(gains);
    return ok;
}

static struct memo *memo_create(const struct state *state, void *const *ports, int pixels) {
    size_t count = state->model->config.queries,
           query_bytes = port_bytes(state->decode, PORT_QUERIES);
    size_t box_bytes = port_bytes(state->decode, PORT_BOXES),
           memory_bytes = port_bytes(state->encode, PORT_MEMORY);
    struct memo *memo =
        malloc(sizeof *memo + count * sizeof *memo->found + query_bytes + box_bytes + memory_bytes);
    if (!memo)
        return NULL;
    memo->found = (struct detection *)(memo + 1);
    memo->queries = memcpy(memo->found + count, ports[PORT_QUERIES], query_bytes);
    memo->boxes = memcpy((char *)memo->queries + query_bytes, ports[PORT_BOXES], box_bytes);
    memo->memory = memcpy((char *)memo->boxes + box_bytes, ports[PORT_MEMORY], memory_bytes);
    memo->found_count = scores_detect(state->model, ports[PORT_CLASSES], memo->boxes, (int)count,
                                      pixels, memo->found);
    return memo;
}

static void *study(const void *context, const struct clip_frame *frame, int object_count,
                   struct workspace *workspace, struct status *status) {
    const struct state *state = context;
    const struct program *const steps[] = {state->encode, state->decode};
    void *ports[PORT_COUNT] = {[PORT_IMAGE] = frame->image.pixels};
    struct workspace outputs = {0};
    struct memo *memo = NULL;
    bool ok = program_place_outputs(steps, COUNT_OF(steps), &outputs, ports, status) &&
              program_run(state->encode, PASS_FORWARD, workspace, ports, status) &&
              program_run(state->decode, PASS_FORWARD, workspace, ports, status) &&
              ((memo = memo_create(state, ports, frame->image.width * frame->image.height)) ||
               FAIL_MEMORY(status)) &&
              find_finders(memo, frame, object_count, status);
    workspace_fini(&outputs);
    if (ok)
        return memo;
    free(memo);
    return NULL;
}

static struct track_query carry_of(const struct model *model, const float *queries,
                                   const float *boxes, ptrdiff_t row) {
    const float *box = boxes + 4 * row;
    struct track_query query = {.box = box_around(box[0], box[1], box[2], box[3])};
    memcpy(query.values, queries + row * model->config.width, model->config.width * sizeof(float));
    return query;
}

static bool answer(const void *context, struct desk *desk, struct status *status) {
    const struct state *state = context;
    const struct model *model = state->model;
    const struct memo *memo = desk->memo;
    for (int row = 0; row < model->config.queries; row++)
        desk->answers[row] =
            (struct answer){.carry = carry_of(model, memo->queries, memo->boxes, row)};
    for (const struct detection *next = memo->found; next < memo->found + memo->found_count;
         next++) {
        desk->answers[next->query].probability = next->probability;
        desk->answers[next->query].class_id = model->classes[next->class_index].id;
    }
    if (desk->track_count == 0)
        return true;

    desk->ports[PORT_MEMORY] = memo->memory;
    desk->ports[PORT_QUERIES] = memo->queries;
    desk->ports[PORT_BOXES] = memo->boxes;
    free(desk->scratch);
    desk->scratch =
        detr_tracks_guide(model, program_graph(state->follow), desk->tracks, desk->track_count,
                          memo->found, memo->found_count, desk->ports);
    return (desk->scratch || FAIL_MEMORY(status)) &&
           program_run(state->follow, PASS_FORWARD, &desk->workspace, desk->ports, status);
}

static float gain(const void *context, struct desk *desk, int row, int object) {
    (void)context;
    const struct answer *answer = &desk->answers[row];
    return answer->probability < LEAST_BIRTH
               ? 0
               : fit(answer->carry.box, answer->probability, desk->objects[object].mark);
}

// Adds to the gradients of `count` affinities, among which `right` is to be picked, or with -1
// none.
static void pick(float *by_affinities, const float *affinities, const ptrdiff_t *places, int count,
                 int right, float *room) {
    float *logits = room, *gradient = room + count + 1;
    logits[count] = 0;
    for (int i = 0; i < count; i++)
        logits[i] = affinities[places[i]];
    loss_choice(logits, count + 1, right < 0 ? count : right, AFFINITY_WEIGHT, gradient);
    for (int i = 0; i < count; i++)
        by_affinities[places[i]] += gradient[i];
}

// Each track picks its object's query, and each query its object's track.
static bool correct_affinities(const struct model *model, struct desk *desk, const int *finders,
                               struct status *status) {
    const struct memo *memo = desk->memo;
    ptrdiff_t statics = model->config.queries, most = MAX(statics, TUTOR_SLOTS) + 1;
    ptrdiff_t *places = calloc(most, sizeof *places + 2 * sizeof(float));
    if (!places)
        return FAIL_MEMORY(status);
    float *room = (float *)(places + most), *gradient = desk->ports[BY_AFFINITIES];
    for (int track = 0; track < desk->track_count; track++) {
        for (int i = 0; i < memo->found_count; i++)
            places[i] = track * statics + memo->found[i].query;
        pick(gradient, desk->ports[PORT_AFFINITIES], places, memo->found_count, finders[track],
             room);
    }
    for (int i = 0; i < memo->found_count; i++) {
        int right = -1;
        for (int track = 0; track < desk->track_count; track++) {
            places[track] = track * statics + memo->found[i].query;
            right = finders[track] == i ? track : right;
        }
        if (right >= 0 || memo->found[i].probability >= LEAST_BIRTH)
            pick(gradient, desk->ports[PORT_AFFINITIES], places, desk->track_count, right, room);
    }
    free(places);
    return true;
}

// The track then carries on its own answer or its finder's, as it may when it is served. One that
// has strayed from its object is put back on it, or else stays where it was.
static void correct_track(const struct model *model, struct desk *desk, ptrdiff_t track, int finder,
                          int adopted) {
    const struct memo *memo = desk->memo;
    struct answer *answer = &desk->answers[model->config.queries + track];
    const struct quarry *object =
        answer->object == NO_OBJECT ? NULL : &desk->objects[answer->object];
    int classes = model->config.labels + 1;
    desk->scores.tracks++;
    desk->scores.class_loss +=
        loss_choice((float *)desk->ports[PORT_OWN_CLASSES] + track * classes, classes,
                    object ? object->class_id : classes - 1, object ? 1 : BACKGROUND_WEIGHT,
                    (float *)desk->ports[BY_CLASSES] + track * classes);
    if (!object)
        return;
    answer->carry =
        carry_of(model, desk->ports[PORT_OWN_QUERIES], desk->ports[PORT_OWN_BOXES], track);
    float iou = box_iou(answer->carry.box, object->mark->box);
    desk->scores.shape_loss +=
        loss_box((float *)desk->ports[PORT_OWN_BOXES] + 4 * track, object->mark->box,
                 (float *)desk->ports[BY_BOXES] + 4 * track);
    desk->scores.iou_sum += iou;
    desk->scores.seen++;
    desk->scores.kept += adopted < 0
                             ? iou >= LEAST_IOU
                             : box_iou(memo->found[adopted].box, object->mark->box) >= LEAST_IOU;

    bool own = random_uniform(&desk->random, 0, 1) < OWN_SHARE && iou >= LEAST_IOU;
    if (finder >= 0 && !own)
        answer->carry = desk->answers[memo->found[finder].query].carry;
    else if (iou < LEAST_IOU)
        answer->carry = desk->tracks[track];
}

static bool correct(const void *context, struct desk *desk, bool *learnt, struct status *status) {
    const struct state *state = context;
    const struct model *model = state->model;
    const struct memo *memo = desk->memo;
    if (!(*learnt = desk->track_count > 0))
        return true;
    size_t classes = model->config.labels + 1;
    float *gradients = calloc(TUTOR_SLOTS * (classes + 4 + model->config.queries), sizeof(float));
    if (!gradients)
        return FAIL_MEMORY(status);
    desk->ports[BY_CLASSES] = gradients;
    desk->ports[BY_BOXES] = gradients + TUTOR_SLOTS * classes;
    desk->ports[BY_AFFINITIES] = gradients + TUTOR_SLOTS * (classes + 4);

    int finders[TUTOR_SLOTS], adopted[TUTOR_SLOTS];
    bool ok = detr_tracks_adopt(model, desk->ports[PORT_AFFINITIES], desk->track_count, memo->found,
                                memo->found_count, adopted, status);
    for (int track = 0; ok && track < desk->track_count; track++) {
        int object = desk->answers[model->config.queries + track].object;
        finders[track] = object == NO_OBJECT ? -1 : memo->finder[object];
        correct_track(model, desk, track, finders[track], adopted[track]);
    }
    ok = ok && correct_affinities(model, desk, finders, status) &&
         program_run(state->follow, PASS_BACKWARD, &desk->workspace, desk->ports, status);
    free(gradients);
    return ok;
}

const struct tutor detr_tutor = {.model_type = "detr",
                                 .state_bytes = sizeof(struct state),
                                 .begin = begin,
                                 .end = end,
                                 .study = study,
                                 .answer = answer,
                                 .gain = gain,
                                 .correct = correct};
