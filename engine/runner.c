// A batch goes through the graphs step by step. Before each step the host fills in every frame's
// ports, on all its threads, and then the back end gets the step's runs all at once. Chosen queries
// are described in groups of a fixed size, so one plan serves any number of objects.
#include "engine/runner.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/vector.h"

static_assert((int)PORT_COUNT <= GRAPH_MAX_PORTS, "a run has room for every port");

enum { NODE_PLAN_BYTES = 2048 }; // on average, with the code that is compiled for it

static int slots_of(int bucket) {
    return bucket > 0 ? 4 << bucket : 0;
}

static int bucket_of(int track_count) {
    int bucket = 0;
    while (slots_of(bucket) < track_count)
        bucket++;
    return bucket;
}

// Whether the tracks take a pass of their own, after the static queries.
static bool follows(const struct runner *runner, int track_count) {
    return track_count > 0 && runner->model->family->follow;
}

static struct routine *prepare(struct runner *runner, struct graph *graph, int threads,
                               struct status *status) {
    struct routine *routine = runner->backend->prepare(runner->backend, graph, threads, status);
    if (!routine)
        return NULL;
    runner->plan_bytes += (size_t)graph->count * NODE_PLAN_BYTES;
    for (int i = 0; i < graph->constants.count; i++)
        runner->plan_bytes += graph->constants.items[i]->count * sizeof(float);
    return routine;
}

static bool plan_decode(struct runner *runner, int track_count, struct status *status) {
    if (track_count > (runner->model->has_track_queries ? RUNNER_MAX_TRACKS : 0))
        return FAIL(status, STATUS_UNSUPPORTED, "this model cannot take %d track queries",
                    track_count);
    int bucket = bucket_of(track_count);
    if (!runner->decode[bucket]) {
        const struct graph *encode = runner->encode->graph;
        struct graph *graph =
            follows(runner, track_count)
                ? model_follow_graph(runner->model, encode, runner->decode[0]->graph,
                                     slots_of(bucket), NULL)
                : model_decode_graph(runner->model, encode, slots_of(bucket));
        runner->decode[bucket] = prepare(runner, graph, runner->threads, status);
    }
    return runner->decode[bucket] != NULL;
}

static bool plan_unknown(struct runner *runner, bool looks, struct status *status) {
    if (!runner->model->unknown_query)
        return FAIL(status, STATUS_UNSUPPORTED, "this model cannot find unknown objects");
    if (!runner->encode_unknown[looks]) {
        struct graph *graph =
            model_encode_unknown_graph(runner->model, runner->width, runner->height, looks);
        runner->encode_unknown[looks] = prepare(runner, graph, runner->threads, status);
    }
    return runner->encode_unknown[looks] != NULL;
}

bool runner_init(struct runner *runner, struct backend *backend, struct model *model, int width,
                 int height, int threads, struct status *status) {
    *runner = (struct runner){
        .backend = backend, .model = model, .width = width, .height = height, .threads = threads};
    runner->encode =
        prepare(runner, model_encode_graph(model, width, height, false), threads, status);
    if (!runner->encode || !plan_decode(runner, 0, status))
        return false;
    struct graph *describe =
        model_describe_graph(model, runner->encode->graph, model->family->group, NULL);
    return (runner->describe = prepare(runner, describe, 1, status)) != NULL;
}

// Takes over the graph.
static bool is_sound(struct graph *graph, struct status *status) {
    if (!graph)
        return FAIL_MEMORY(status);
    bool ok = !graph_failed(graph);
    if (!ok)
        *status = graph->status;
    graph_destroy(graph);
    return ok;
}

bool runner_check(const struct runner *runner, struct status *status) {
    struct model *model = runner->model;
    if (model->has_track_queries && model->family->follow &&
        !is_sound(model_follow_graph(model, runner->encode->graph, runner->decode[0]->graph,
                                     slots_of(1), NULL),
                  status))
        return false;
    return !model->unknown_query ||
           is_sound(model_encode_unknown_graph(model, ENGINE_SIDE_STEP, ENGINE_SIDE_STEP,
                                               model_is_teachable(model)),
                    status);
}

static void forget(const struct runner *runner, struct routine *routine) {
    if (routine)
        runner->backend->forget(runner->backend, routine);
}

void runner_fini(struct runner *runner) {
    forget(runner, runner->describe);
    for (int i = 0; i < RUNNER_BUCKETS; i++)
        forget(runner, runner->decode[i]);
    for (size_t i = 0; i < COUNT_OF(runner->encode_unknown); i++)
        forget(runner, runner->encode_unknown[i]);
    forget(runner, runner->encode);
    *runner = (struct runner){0};
}

// One job on its way. It owns all that it points to but the job.
struct frame {
    struct engine_job *job;
    void *ports[PORT_COUNT];
    struct routine *encode, *decode, *follow; // the last is NULL unless the tracks need it
    float *guides;                            // what the tracks' ports point into
    struct detection *detections, *chosen;
    int detection_count, chosen_count;
    struct sought *sought; // the wanted ones of the adapter's classes and the job's
    int sought_count;

    // An item for each chosen query, and more to fill the last group.
    float *queries, *qualities, *embeddings;
    struct box *windows;
};

static bool is_well(const struct frame *frame) {
    return frame->job->status.code == STATUS_OK;
}

static void frame_fini(struct frame *frame) {
    if (!is_well(frame))
        engine_job_fini(frame->job);
    void *owned[] = {frame->detections, frame->guides,     frame->chosen,  frame->queries,
                     frame->qualities,  frame->embeddings, frame->windows, frame->sought};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        free(owned[i]);
}

// ---- Detecting ----

static bool list_sought(struct frame *frame, const struct teachable *teachable) {
    struct engine_job *job = frame->job;
    int added = teachable->added_count, count = job->sitting ? 0 : added + job->sought_count;
    if (count > 0 && !(frame->sought = malloc(count * sizeof *frame->sought)))
        return FAIL_MEMORY(&job->status);
    for (int i = 0; i < count; i++) {
        struct sought next = i < added ? teachable->added[i] : job->sought[i - added];
        if (!job->wanted || job->wanted[next.class_index])
            frame->sought[frame->sought_count++] = next;
    }
    return true;
}

static bool needs_looks(const struct frame *frame) {
    return frame->sought_count > 0 || frame->job->sitting;
}

static bool frame_init(struct frame *frame, struct runner *runner, struct rack *rack,
                       struct engine_job *job) {
    *frame = (struct frame){.job = job, .ports[PORT_IMAGE] = job->image->pixels};
    if (!list_sought(frame, &runner->model->teachable))
        return false;
    bool looks = needs_looks(frame), unknown = looks || job->max_unknown > 0;
    if (!plan_decode(runner, job->track_count, &job->status) ||
        (unknown && !plan_unknown(runner, looks, &job->status)))
        return false;
    int bucket = bucket_of(job->track_count);
    bool apart = follows(runner, job->track_count);
    struct routine *steps[] = {frame->encode =
                                   unknown ? runner->encode_unknown[looks] : runner->encode,
                               frame->decode = runner->decode[apart ? 0 : bucket],
                               frame->follow = apart ? runner->decode[bucket] : NULL};
    frame->chosen = calloc(runner->model->config.queries + job->track_count + job->max_unknown +
                               TAUGHT_MAX_FOUND,
                           sizeof *frame->chosen);
    frame->detections = calloc(runner->model->config.queries, sizeof *frame->detections);
    return ((frame->chosen && frame->detections) || FAIL_MEMORY(&job->status)) &&
           backend_place_outputs(runner->backend, steps, 2 + apart, rack, frame->ports,
                                 &job->status);
}

static struct run run_of(struct frame *frame, struct routine *routine) {
    struct run run = {.routine = routine, .status = &frame->job->status};
    memcpy(run.ports, frame->ports, sizeof frame->ports);
    return run;
}

static struct findings findings_of(struct frame *frame) {
    return (struct findings){frame->job, frame->ports, frame->detections, frame->detection_count};
}

// fp16 can overflow, and with bad weights so can any type. That must not pass for an empty frame,
// nor get into a track.
static bool check_numbers(const struct runner *runner, const struct frame *frame, const char *what,
                          const float *values, size_t count) {
    const char *on_gpu = runner->backend->precision;
    return isfinite(vector_dot(values, values, count)) ||
           FAIL(&frame->job->status, STATUS_DEVICE, "in %s, %s is not a number; %s",
                on_gpu ? on_gpu : model_precision_name(runner->model), what,
                on_gpu ? "try another --precision" : "the model's weights overflow");
}

// Returns the routine, which is the one that takes the tracks; or NULL after a failure.
static struct routine *guide(const struct model *model, struct frame *frame,
                             struct routine *routine) {
    struct findings findings = findings_of(frame);
    frame->guides = model->family->guide(model, routine->graph, &findings);
    return frame->guides || FAIL_MEMORY(&frame->job->status) ? routine : NULL;
}

// A step readies a frame's ports, and returns the routine to run on them, or NULL for none.
typedef struct routine *step(const struct runner *runner, struct frame *frame);

static struct routine *encode(const struct runner *runner, struct frame *frame) {
    (void)runner;
    return frame->encode;
}

static struct routine *decode(const struct runner *runner, struct frame *frame) {
    bool takes_tracks = frame->job->track_count > 0 && !frame->follow;
    return takes_tracks ? guide(runner->model, frame, frame->decode) : frame->decode;
}

static struct routine *detect_and_follow(const struct runner *runner, struct frame *frame) {
    const struct model *model = runner->model;
    size_t count = (size_t)model->config.queries * (model->config.labels + 1);
    if (!check_numbers(runner, frame, "a class's score", frame->ports[PORT_CLASSES], count))
        return NULL;
    struct findings findings = findings_of(frame);
    if (model->family->detect)
        frame->detection_count = model->family->detect(model, &findings, frame->detections);
    return frame->follow ? guide(model, frame, frame->follow) : NULL;
}

static void take_step(const struct runner *runner, step *step, struct frame *frames, int count) {
    struct routine *routines[count];
#pragma omp parallel for if (count > 1) num_threads(runner->threads)
    for (int i = 0; i < count; i++)
        routines[i] = is_well(&frames[i]) ? step(runner, &frames[i]) : NULL;
    struct run runs[count];
    int run_count = 0;
    for (int i = 0; i < count; i++)
        if (routines[i])
            runs[run_count++] = run_of(&frames[i], routines[i]);
    runner->backend->run(runner->backend, runs, run_count);
}

// ---- Describing ----

static struct shape mask_shape(const struct runner *runner) {
    return graph_port(runner->describe->graph, PORT_LOGITS)->shape;
}

static const float *query_of(const struct model *model, void *const *ports, ptrdiff_t row) {
    if (row < 0)
        return model->unknown_query;
    bool own = model->family->follow && row >= model->config.queries;
    const float *rows = ports[own ? PORT_OWN_QUERIES : PORT_QUERIES];
    return rows + (own ? row - model->config.queries : row) * model->config.width;
}

// Chooses the queries that get a mask, and lines them up in whole groups.
static bool choose(const struct runner *runner, struct frame *frame) {
    const struct model *model = runner->model;
    struct engine_job *job = frame->job;
    struct findings findings = findings_of(frame);
    int count = model->family->choose(model, &findings, frame->chosen);
    if (count >= 0 && needs_looks(frame)) {
        int more = model->family->search(model, frame->encode->graph, &findings, frame->sought,
                                         frame->sought_count, frame->chosen + count);
        count = more < 0 ? -1 : count + more;
    }
    if (count < 0)
        return FAIL_MEMORY(&job->status);
    size_t items = ROUND_UP(MAX(count, 1), model->family->group), width = model->config.width;
    frame->queries = malloc(items * width * sizeof(float));
    frame->windows = malloc(items * sizeof *frame->windows);
    frame->qualities = calloc(items, sizeof(float));
    frame->embeddings = malloc(items * ENGINE_EMBEDDING_SIZE * sizeof(float));
    job->logits = malloc(items * shape_positions(mask_shape(runner)) * sizeof(float));
    job->instances = malloc(items * sizeof *job->instances);
    if (!frame->queries || !frame->windows || !frame->qualities || !frame->embeddings ||
        !job->logits || !job->instances)
        return FAIL_MEMORY(&job->status);

    for (size_t i = 0; count > 0 && i < items; i++) {
        const struct detection *detection = &frame->chosen[MIN((int)i, count - 1)];
        memcpy(frame->queries + i * width, query_of(model, frame->ports, detection->query),
               width * sizeof(float));
        frame->windows[i] = detection->window;
    }
    frame->chosen_count = count;
    return true;
}

// The run for the group that begins at the frame's chosen query `first`.
static struct run describe(const struct runner *runner, struct frame *frame, size_t first) {
    struct run run = run_of(frame, runner->describe);
    run.ports[PORT_CHOSEN] = frame->queries + first * runner->model->config.width;
    run.ports[PORT_WINDOWS] = frame->windows + first;
    run.ports[PORT_LOGITS] = frame->job->logits + first * shape_positions(mask_shape(runner));
    run.ports[PORT_QUALITY] = frame->qualities + first;
    run.ports[PORT_EMBEDDING] = frame->embeddings + first * ENGINE_EMBEDDING_SIZE;
    return run;
}

// All frames together, since they differ widely in their number of objects.
static void describe_all(const struct runner *runner, struct frame *frames, int count) {
    int group = runner->model->family->group, run_count = 0;
    size_t room = 1;
    for (int i = 0; i < count; i++)
        room += ROUND_UP(frames[i].chosen_count, group) / group;
    struct run *runs = malloc(room * sizeof *runs);
    for (struct frame *frame = frames; frame < frames + count; frame++)
        for (int first = 0; first < frame->chosen_count; first += group)
            if (runs || FAIL_MEMORY(&frame->job->status))
                runs[run_count++] = describe(runner, frame, first);
    if (runs)
        runner->backend->run(runner->backend, runs, run_count);
    free(runs);
}

static void make_instance(const struct runner *runner, const struct frame *frame, size_t i) {
    const struct model *model = runner->model;
    const struct detection *detection = &frame->chosen[i];
    struct instance *instance = &frame->job->instances[i];
    struct shape shape = mask_shape(runner);
    const float *logits = frame->job->logits + i * shape_positions(shape);
    size_t width = model->config.width;
    *instance = (struct instance){
        .class_index = detection->class_index,
        .by_look = detection->by_look,
        .box = detection->box,
        .mask = {detection->window, shape.width, shape.height, logits},
        .track = MAX(detection->query - model->config.queries + 1, detection->adopter)};
    memcpy(instance->query, frame->queries + i * width, width * sizeof(float));
    memcpy(instance->embedding, frame->embeddings + i * ENGINE_EMBEDDING_SIZE,
           sizeof instance->embedding);
    vector_normalise(instance->embedding, ENGINE_EMBEDDING_SIZE);
    model->family->finish(model, detection, frame->qualities[i], instance);
}

static int higher_first(const void *a, const void *b) {
    const struct instance *left = a, *right = b;
    if (left->score != right->score)
        return left->score > right->score ? -1 : 1;
    return left->mask.logits < right->mask.logits ? -1 : 1;
}

static void finish(const struct runner *runner, const struct frame *frame) {
    struct engine_job *job = frame->job;
    int count = frame->chosen_count;
#pragma omp parallel for num_threads(runner->threads) // for a lone frame
    for (int i = 0; i < count; i++)
        make_instance(runner, frame, i);
    for (const struct instance *next = job->instances; next < job->instances + count; next++)
        if (next->score >= engine_job_min_score(job, next))
            job->instances[job->instance_count++] = *next;
    taught_settle(job, frame->sought, frame->sought_count, runner->model->family->min_score);
    qsort(job->instances, job->instance_count, sizeof *job->instances, higher_first);
    if (job->sitting)
        job->study->seen_as = taught_seen_as(job);
}

void runner_run(struct runner *runner, struct rack *racks, struct engine_job *const *jobs,
                int count) {
    struct frame frames[count];
    for (int i = 0; i < count; i++)
        frame_init(&frames[i], runner, &racks[i], jobs[i]);
    take_step(runner, encode, frames, count);
    take_step(runner, decode, frames, count);
    take_step(runner, detect_and_follow, frames, count);

#pragma omp parallel for if (count > 1) num_threads(runner->threads)
    for (int i = 0; i < count; i++)
        if (is_well(&frames[i]))
            choose(runner, &frames[i]);
    describe_all(runner, frames, count);
#pragma omp parallel for if (count > 1) num_threads(runner->threads)
    for (int i = 0; i < count; i++) {
        size_t values = (size_t)frames[i].chosen_count * ENGINE_EMBEDDING_SIZE;
        if (is_well(&frames[i]) &&
            check_numbers(runner, &frames[i], "an embedding", frames[i].embeddings, values))
            finish(runner, &frames[i]);
        frame_fini(&frames[i]);
    }
}
