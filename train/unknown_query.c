// The heads learnt to lean on what the base's encoder makes of an object, which for an unknown one
// is little. So the query is trained on strange scenes alone, one object a step. The base sees each
// scene once.
#include "train/unknown_query.h"

#include <string.h>

#include "engine/models/detr_family.h"
#include "engine/models/proposals.h"
#include "train/adamw.h"
#include "train/gradient.h"
#include "train/losses.h"
#include "train/views.h"

enum { MAX_SCENES = 200, STEPS_OF_A_SCENE = 6, LEAST_AREA = 20 * 20 };
enum { PORT_BY_MASK = PORT_COUNT, PORT_BY_GUESS, PORT_BY_QUERY, PORT_END };

static const float RATE = 0.15f, QUALITY_WEIGHT = 0.25f;
static const float BOX_JITTER = 0.06f; // of its side, which is about a proposal's error

struct drill {
    struct tensors own; // the query alone
    struct adamw adamw;
    struct program *encode, *program;
    struct workspace workspace, outputs;
    void *ports[PORT_END];
    struct random random;
};

static struct graph *graph_to_train(struct drill *drill, struct model *model) {
    static const struct gradient_seed seeds[] = {{PORT_LOGITS, PORT_BY_MASK},
                                                 {PORT_QUALITY, PORT_BY_GUESS}};
    struct graph *graph = graph_create(model->type);
    if (!graph)
        return NULL;
    struct scope adapter = model_adapter_scope(model, graph, NULL);
    struct node *maps[HEADS_MAP_COUNT];
    graph_input_all(graph, PORT_MAPS, maps, HEADS_MAP_COUNT, program_graph(drill->encode));
    struct node *window = graph_input(graph, PORT_WINDOWS, TYPE_F32, (struct shape){1, 1, 1, 4});
    struct heads_outputs outputs =
        heads_describe(&adapter, maps, window, graph_weight(graph, drill->own.items[0]));
    graph_output(graph, PORT_LOGITS, outputs.logits);
    graph_output(graph, PORT_QUALITY, outputs.quality);
    gradient_append(graph, seeds, COUNT_OF(seeds), &drill->own, PORT_BY_QUERY);
    return graph;
}

static float iou_of(const float *logits, const float *targets) {
    float shared = 0, joined = 1e-6f;
    for (int i = 0; i < HEADS_MASK_CELLS; i++) {
        shared += (float)(logits[i] > 0 && targets[i] > 0.5f);
        joined += (float)(logits[i] > 0 || targets[i] > 0.5f);
    }
    return shared / joined;
}

static bool take_step(struct drill *drill, const struct clip_mark *mark, float rate,
                      struct status *status) {
    struct box window = heads_window(view_jitter(mark->box, BOX_JITTER, &drill->random));
    struct view whole = {.window = {0, 0, (float)mark->mask.width, (float)mark->mask.height}};
    float targets[HEADS_MASK_CELLS], by_logits[HEADS_MASK_CELLS], by_quality;
    void *ports[PORT_END];
    memcpy(ports, drill->ports, sizeof ports);
    ports[PORT_WINDOWS] = &window;
    ports[PORT_BY_MASK] = by_logits;
    ports[PORT_BY_GUESS] = &by_quality;
    if (!view_draw_truth(&whole, &mark->mask, window, targets, status) ||
        !program_run(drill->program, PASS_FORWARD, &drill->workspace, ports, status))
        return false;
    loss_mask(ports[PORT_LOGITS], targets, HEADS_MASK_CELLS, 1, by_logits);
    loss_cross_entropy(*(float *)ports[PORT_QUALITY], iou_of(ports[PORT_LOGITS], targets),
                       QUALITY_WEIGHT, &by_quality);
    return program_run(drill->program, PASS_BACKWARD, &drill->workspace, ports, status) &&
           adamw_step(&drill->adamw, (float *const *)ports + PORT_BY_QUERY, rate, status);
}

static bool drill_scene(struct drill *drill, const struct scenes *scenes, int number, float rate,
                        struct status *status) {
    struct clip clip = {0};
    bool ok = scenes_make(scenes, scenes->lessons[number], number, 1, true, &clip, status);
    drill->ports[PORT_IMAGE] = clip.frames[0].image.pixels;
    ok = ok && program_run(drill->encode, PASS_FORWARD, &drill->workspace, drill->ports, status);
    // Objects come up by their weights, so that people do not rule.
    for (int tries = 0, steps = 0; ok && tries < 4 * STEPS_OF_A_SCENE && steps < STEPS_OF_A_SCENE;
         tries++) {
        int object = random_below(&drill->random, clip.object_count);
        const struct clip_mark *mark = &clip.frames[0].marks[object];
        if (rle_area(&mark->mask) >= LEAST_AREA &&
            random_uniform(&drill->random, 0, 1) < scenes_weight(scenes, &clip, object)) {
            ok = take_step(drill, mark, rate, status);
            steps++;
        }
    }
    clip_fini(&clip);
    return ok;
}

static bool prepare(struct drill *drill, struct classroom *classroom, struct status *status) {
    struct model *model = &classroom->model;
    int side = classroom->config->side;
    return (tensors_add(&drill->own, PROPOSALS_QUERY_TENSOR, 1, &model->config.width) ||
            FAIL_MEMORY(status)) &&
           adamw_init(&drill->adamw, &drill->own, status) &&
           (drill->encode = program_create(
                classroom->cpu, model_encode_graph(model, side, side, false), 1, status)) &&
           (drill->program =
                program_create(classroom->cpu, graph_to_train(drill, model), 1, status)) &&
           program_place_outputs((const struct program *[]){drill->encode, drill->program}, 2,
                                 &drill->outputs, drill->ports, status);
}

bool unknown_query_train(struct classroom *classroom, const struct scenes *scenes,
                         struct status *status) {
    struct drill drill = {.random = {classroom->example_seed}};
    struct model *model = &classroom->model;
    struct tensor *query =
        tensors_add(&model->adapter, PROPOSALS_QUERY_TENSOR, 1, &model->config.width);
    bool ok = (query || FAIL_MEMORY(status)) && prepare(&drill, classroom, status);
    int count = MIN(scenes->lesson_count, MAX_SCENES);
    for (int i = 0; ok && i < count; i++)
        ok = drill_scene(&drill, scenes, i, RATE * adamw_schedule(i, count), status);
    if (ok)
        memcpy(query->data, drill.own.items[0]->data, query->count * sizeof(float));
    program_destroy(drill.program);
    program_destroy(drill.encode);
    workspace_fini(&drill.workspace);
    workspace_fini(&drill.outputs);
    adamw_fini(&drill.adamw);
    tensors_fini(&drill.own);
    return ok;
}
