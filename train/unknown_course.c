// The course of the queries for unknown objects. Its examples are stills, or short clips if the
// objectness module is trained. A step's clips are worked on side by side.
#include <stdlib.h>
#include <string.h>

#include "engine/models/detr_family.h"
#include "train/gradient.h"
#include "train/objectness.h"
#include "train/strangers.h"
#include "train/unknown_query.h"

enum {
    USES_OF_A_SCENE = 10,
    MAX_KEPT_PIXELS = 1024 * 320 * 320, // they take 20 to 40 bytes each
};

// The training graph's ports, after the model's.
enum { PORT_TAPS = PORT_COUNT, PORT_BY_ANSWERS, PORT_BY_TAPS, PORT_BY_TENSORS };

static const float PSEUDO_FROM = 0.3f; // of the steps; before that, the proposals are poor

// A scene as the base sees it.
struct example {
    struct {
        void *ports[PORT_COUNT];
        struct workspace memory;
        struct targets targets;
    } frames[OBJECTNESS_FRAMES];
};

// One clip's share of a step.
struct exercise {
    const struct example *example;
    struct sheet {
        void **ports;
        struct workspace workspace, outputs;
    } sheets[OBJECTNESS_FRAMES];
    struct target_scores scores;
    float contrast_loss;
};

struct state {
    const struct classroom *classroom;
    unsigned parts;
    int frame_count;
    struct scenes scenes;
    struct shelf shelf;
    struct program *encode, *program;
    struct exercise exercises[TRAIN_MAX_BATCH];
    int pseudo_count;   // in this step
    int exercise_count; // since the last report
};

static bool make_example(void *context, int64_t number, void *place, struct status *status) {
    const struct state *state = context;
    const struct program *encode = state->encode;
    struct example *example = place;
    struct clip clip = {0};
    struct workspace workspace = {0};
    int image = state->scenes.lessons[number % state->scenes.lesson_count];
    bool ok = scenes_make(&state->scenes, image, number, state->frame_count, false, &clip, status);
    for (int i = 0; ok && i < state->frame_count; i++) {
        void **ports = example->frames[i].ports;
        ports[PORT_IMAGE] = clip.frames[i].image.pixels;
        ok = program_place_outputs(&encode, 1, &example->frames[i].memory, ports, status) &&
             program_run(encode, PASS_FORWARD, &workspace, ports, status) &&
             targets_make(&example->frames[i].targets, &state->scenes, &clip, i, status);
    }
    workspace_fini(&workspace);
    clip_fini(&clip);
    return ok;
}

static void example_fini(void *place) {
    struct example *example = place;
    for (int i = 0; i < OBJECTNESS_FRAMES; i++) {
        workspace_fini(&example->frames[i].memory);
        targets_fini(&example->frames[i].targets);
    }
}

static struct graph *graph_to_train(const struct state *state, struct classroom *classroom) {
    static const struct gradient_seed seeds[] = {{PORT_ANSWERS, PORT_BY_ANSWERS},
                                                 {PORT_TAPS, PORT_BY_TAPS}};
    struct graph *graph = graph_create(classroom->model.type);
    if (!graph)
        return NULL;
    const struct graph *encode = program_graph(state->encode);
    struct node *inputs[UNKNOWN_INPUT_COUNT] = {0};
    for (int i = 0; i < UNKNOWN_INPUT_COUNT; i++) // weights that change cannot be rounded once
        if (graph_port(encode, PORT_UNKNOWN_INPUTS + i))
            inputs[i] = graph_cast(graph, graph_input_from(graph, PORT_UNKNOWN_INPUTS + i, encode),
                                   graph->type);
    struct scope adapter = model_adapter_scope(&classroom->model, graph, &classroom->weights);
    struct unknown_outputs outputs = unknown_build(&adapter, state->parts, inputs);
    graph_output(graph, PORT_ANSWERS, outputs.answers);
    if (outputs.objectness)
        graph_output(graph, PORT_TAPS, outputs.objectness);
    gradient_append(graph, seeds, outputs.objectness ? 2 : 1, &classroom->model.adapter,
                    PORT_BY_TENSORS);
    return graph;
}

static bool sheet_init(struct sheet *sheet, const struct state *state, struct status *status) {
    const struct program *program = state->program;
    const struct graph *graph = program_graph(program);
    sheet->ports = calloc(PORT_BY_TENSORS + state->classroom->model.adapter.count, sizeof(void *));
    bool ok = sheet->ports != NULL;
    for (int port = PORT_BY_ANSWERS; ok && port <= PORT_BY_TAPS && graph_port(graph, port); port++)
        ok = (sheet->ports[port] = malloc(node_bytes(graph_port(graph, port)))) != NULL;
    return (ok || FAIL_MEMORY(status)) &&
           program_place_outputs(&program, 1, &sheet->outputs, sheet->ports, status);
}

static void sheet_fini(struct sheet *sheet) {
    for (int port = PORT_BY_ANSWERS; sheet->ports && port <= PORT_BY_TAPS; port++)
        free(sheet->ports[port]);
    free(sheet->ports);
    workspace_fini(&sheet->workspace);
    workspace_fini(&sheet->outputs);
}

static bool begin(void *context, struct classroom *classroom, struct status *status) {
    struct state *state = context;
    const struct train_config *config = classroom->config;
    struct model *model = &classroom->model;
    if (model->family != &detr_family)
        return FAIL(status, STATUS_UNSUPPORTED, "--learn unknown needs a DETR");
    state->classroom = classroom;
    state->parts = config->unknown_parts;
    state->frame_count = state->parts & UNKNOWN_OBJECTNESS ? OBJECTNESS_FRAMES : 1;
    if (config->steps == 0 && tensors_find(&model->adapter, PROPOSALS_BOX_TENSOR))
        state->parts = unknown_parts_in(&model->adapter);
    else // a branch that this run leaves out must answer 0
        tensors_remove(&model->adapter, UNKNOWN_PREFIX);
    state->shelf =
        (struct shelf){.make = make_example,
                       .context = state,
                       .example_bytes = sizeof(struct example),
                       .uses = USES_OF_A_SCENE,
                       .most = MAX_KEPT_PIXELS / (config->side * config->side * state->frame_count),
                       .lingers = true};
    bool ok = scenes_init(&state->scenes, classroom, status) &&
              strangers_reset(&model->adapter, status) &&
              (tensors_find(&model->adapter, PROPOSALS_QUERY_TENSOR) ||
               unknown_query_train(classroom, &state->scenes, status)) &&
              shelf_init(&state->shelf, config, status) &&
              (state->encode = program_create(
                   classroom->cpu, detr_unknown_inputs_graph(model, config->side, state->parts), 1,
                   status)) &&
              (state->program =
                   program_create(classroom->cpu, graph_to_train(state, classroom), 1, status));
    for (int i = 0; ok && i < config->batch; i++)
        for (int m = 0; ok && m < state->frame_count; m++)
            ok = sheet_init(&state->exercises[i].sheets[m], state, status);
    return ok;
}

static bool run_sheets(const struct state *state, struct exercise *exercise, enum pass pass,
                       struct status *status) {
    for (struct sheet *sheet = exercise->sheets; sheet < exercise->sheets + state->frame_count;
         sheet++)
        if (!program_run(state->program, pass, &sheet->workspace, sheet->ports, status))
            return false;
    return true;
}

static bool work(void *context, int64_t index, struct status *status) {
    struct state *state = context;
    struct exercise *exercise = &state->exercises[index];
    struct objectness_frame frames[OBJECTNESS_FRAMES] = {0};
    for (int m = 0; m < state->frame_count; m++) {
        void **ports = exercise->sheets[m].ports;
        memcpy(ports + PORT_UNKNOWN_INPUTS,
               exercise->example->frames[m].ports + PORT_UNKNOWN_INPUTS,
               UNKNOWN_INPUT_COUNT * sizeof *ports);
        frames[m] = (struct objectness_frame){.targets = &exercise->example->frames[m].targets,
                                              .answers = ports[PORT_ANSWERS],
                                              .taps = ports[PORT_TAPS],
                                              .by_taps = ports[PORT_BY_TAPS]};
    }
    if (!run_sheets(state, exercise, PASS_FORWARD, status) ||
        ((state->pseudo_count > 0 || frames[0].taps) &&
         !objectness_choose(frames, state->frame_count, state->pseudo_count,
                            &exercise->contrast_loss, status)))
        return false;
    for (int m = 0; m < state->frame_count; m++)
        targets_grade(frames[m].targets, frames[m].pseudo, frames[m].pseudo_count, state->parts,
                      frames[m].answers, exercise->sheets[m].ports[PORT_BY_ANSWERS],
                      &exercise->scores);
    return run_sheets(state, exercise, PASS_BACKWARD, status);
}

static float *const *step(void *context, int64_t number, struct random *random,
                          struct status *status) {
    struct state *state = context;
    const struct train_config *config = state->classroom->config;
    if (!shelf_advance(&state->shelf, number, status))
        return NULL;
    bool is_ripe = (float)number >= PSEUDO_FROM * (float)config->steps;
    state->pseudo_count = state->parts & UNKNOWN_PSEUDO && is_ripe ? OBJECTNESS_PSEUDO : 0;
    for (int i = 0; i < config->batch; i++)
        state->exercises[i].example = shelf_draw(&state->shelf, random);
    if (!course_side_by_side(config->batch, work, state, status))
        return NULL;
    state->exercise_count += config->batch;

    void **sums = state->exercises[0].sheets[0].ports + PORT_BY_TENSORS;
    for (int i = 0; i < config->batch; i++)
        for (int m = i == 0; m < state->frame_count; m++)
            course_add_gradients(&state->classroom->model.adapter, sums,
                                 state->exercises[i].sheets[m].ports + PORT_BY_TENSORS);
    return (float *const *)sums;
}

static void report(void *context, char *text, size_t size) {
    struct state *state = context;
    struct target_scores sum = {0};
    float contrast_loss = 0, clips = (float)state->exercise_count;
    for (struct exercise *next = state->exercises; next < state->exercises + TRAIN_MAX_BATCH;
         next++) {
        sum.iou += next->scores.iou;
        sum.weight += next->scores.weight;
        sum.fit_loss += next->scores.fit_loss;
        sum.branch_loss += next->scores.branch_loss;
        contrast_loss += next->contrast_loss;
        next->scores = (struct target_scores){0};
        next->contrast_loss = 0;
    }
    float frames = clips * (float)state->frame_count;
    snprintf(text, size, "box IoU %.3f; loss of fit %.4f, branches %.4f, contrast %.4f",
             sum.iou / fmaxf(sum.weight, 1e-6f), sum.fit_loss / frames, sum.branch_loss / frames,
             contrast_loss / clips);
    state->exercise_count = 0;
}

static void end(void *context) {
    struct state *state = context;
    for (int i = 0; i < TRAIN_MAX_BATCH; i++)
        for (int m = 0; m < OBJECTNESS_FRAMES; m++)
            sheet_fini(&state->exercises[i].sheets[m]);
    program_destroy(state->program);
    program_destroy(state->encode);
    shelf_fini(&state->shelf, example_fini);
    scenes_fini(&state->scenes);
}

const struct course unknown_course = {.state_bytes = sizeof(struct state),
                                      .begin = begin,
                                      .step = step,
                                      .report = report,
                                      .end = end,
                                      .calibrate = strangers_calibrate};
