// Chosen queries are described in groups of a fixed size, side by side, so one plan serves any
// number of objects.
#include "engine/runner.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_GROUP = 32 };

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

static bool plan_decode(struct runner *runner, int track_count, struct status *status) {
    if (track_count > (runner->model->has_track_queries ? RUNNER_MAX_TRACKS : 0))
        return FAIL(status, STATUS_UNSUPPORTED, "this model cannot take %d track queries",
                    track_count);
    int bucket = bucket_of(track_count);
    if (!runner->decode[bucket]) {
        const struct graph *encode = program_graph(runner->encode);
        struct graph *graph =
            follows(runner, track_count)
                ? model_follow_graph(runner->model, encode, program_graph(runner->decode[0]),
                                     slots_of(bucket), NULL)
                : model_decode_graph(runner->model, encode, slots_of(bucket));
        runner->decode[bucket] = program_create(runner->cpu, graph, runner->threads, status);
    }
    return runner->decode[bucket] != NULL;
}

static bool plan_unknown(struct runner *runner, struct status *status) {
    if (!runner->model->unknown_query)
        return FAIL(status, STATUS_UNSUPPORTED, "this model cannot find unknown objects");
    if (!runner->encode_unknown) {
        struct graph *graph =
            model_encode_unknown_graph(runner->model, runner->width, runner->height);
        runner->encode_unknown = program_create(runner->cpu, graph, runner->threads, status);
    }
    return runner->encode_unknown != NULL;
}

bool runner_init(struct runner *runner, struct cpu *cpu, struct model *model, int width, int height,
                 int threads, struct status *status) {
    *runner = (struct runner){
        .cpu = cpu, .model = model, .width = width, .height = height, .threads = threads};
    runner->encode =
        program_create(cpu, model_encode_graph(model, width, height, false), threads, status);
    if (!runner->encode || !plan_decode(runner, 0, status))
        return false;
    struct graph *describe =
        model_describe_graph(model, program_graph(runner->encode), model->family->group, NULL);
    return (runner->describe = program_create(cpu, describe, 1, status)) != NULL;
}

void runner_fini(struct runner *runner) {
    program_destroy(runner->describe);
    for (int i = 0; i < RUNNER_BUCKETS; i++)
        program_destroy(runner->decode[i]);
    program_destroy(runner->encode_unknown);
    program_destroy(runner->encode);
    *runner = (struct runner){0};
}

void lane_fini(struct lane *lane) {
    workspace_fini(&lane->workspace);
    workspace_fini(&lane->passed);
    free(lane->chosen);
    lane->chosen = NULL;
}

// Points the tracks' ports into one block, which the caller frees. NULL when out of memory.
static float *lay_out_tracks(const struct model *model, const struct engine_job *job, int slots,
                             void **ports) {
    size_t width = model->config.width, rows = model->config.queries + slots;
    float *blanks = calloc(rows + slots * (width + 4), sizeof(float));
    if (!blanks)
        return NULL;
    float *queries = blanks + rows;
    struct box *boxes = (struct box *)(queries + slots * width);
    for (int i = 0; i < job->track_count; i++) {
        memcpy(queries + i * width, job->tracks[i].values, width * sizeof(float));
        boxes[i] = job->tracks[i].box;
    }
    for (size_t row = model->config.queries + job->track_count; row < rows; row++)
        blanks[row] = ATTENTION_BLOCKED;
    ports[PORT_TRACKS] = queries;
    ports[PORT_TRACK_BOXES] = boxes;
    return ports[PORT_BLANKS] = blanks;
}

static bool follow(const struct runner *runner, struct lane *lane, struct engine_job *job) {
    const struct model *model = runner->model;
    const struct program *program = runner->decode[bucket_of(job->track_count)];
    float *guides = model->family->guide(model, program_graph(program), job, lane->ports);
    bool ok = (guides || FAIL_MEMORY(&job->status)) &&
              program_run(program, PASS_FORWARD, &lane->workspace, lane->ports, &job->status);
    free(guides);
    return ok;
}

static void detect(const struct runner *runner, struct lane *lane, struct engine_job *job) {
    struct status *status = &job->status;
    if (status->code != STATUS_OK)
        return;
    const struct model *model = runner->model;
    int bucket = bucket_of(job->track_count);
    bool apart = follows(runner, job->track_count);
    const struct program *const steps[] = {
        job->max_unknown > 0 ? runner->encode_unknown : runner->encode,
        runner->decode[apart ? 0 : bucket], runner->decode[bucket]};
    free(lane->chosen);
    lane->chosen =
        calloc(model->config.queries + job->track_count + job->max_unknown, sizeof *lane->chosen);
    float *tracks = lay_out_tracks(model, job, slots_of(bucket), lane->ports);
    lane->ports[PORT_IMAGE] = job->image->pixels;
    if (((lane->chosen && tracks) || FAIL_MEMORY(status)) &&
        program_place_outputs(steps, 2 + apart, &lane->passed, lane->ports, status) &&
        program_run(steps[0], PASS_FORWARD, &lane->workspace, lane->ports, status) &&
        program_run(steps[1], PASS_FORWARD, &lane->workspace, lane->ports, status) &&
        (!apart || follow(runner, lane, job)) &&
        (lane->chosen_count = model->family->choose(model, job, lane->ports, lane->chosen)) < 0)
        FAIL_MEMORY(status);
    free(tracks);
}

static void normalise(float *out, const float *vector, int count) {
    float square = 0;
    for (int i = 0; i < count; i++)
        square += vector[i] * vector[i];
    for (int i = 0; i < count; i++)
        out[i] = vector[i] / (sqrtf(square) + 1e-12f);
}

static struct shape mask_shape(const struct runner *runner) {
    return graph_port(program_graph(runner->describe), PORT_LOGITS)->shape;
}

static const float *query_of(const struct model *model, void *const *ports, ptrdiff_t row) {
    if (row < 0)
        return model->unknown_query;
    bool own = model->family->follow && row >= model->config.queries;
    const float *rows = ports[own ? PORT_OWN_QUERIES : PORT_QUERIES];
    return rows + (own ? row - model->config.queries : row) * model->config.width;
}

// Describes the group that begins at the frame's chosen query `first`.
static bool describe(const struct runner *runner, struct lane *lane, const struct lane *frame,
                     int first, struct engine_job *job, struct status *status) {
    const struct model *model = runner->model;
    const struct detection *detections = frame->chosen + first;
    int count = MIN(model->family->group, frame->chosen_count - first);
    struct shape shape = mask_shape(runner);
    size_t width = model->config.width, cells = shape_positions(shape);

    float chosen[MAX_GROUP * ENGINE_QUERY_SIZE], embeddings[MAX_GROUP][ENGINE_EMBEDDING_SIZE];
    float qualities[MAX_GROUP] = {0}, *logits = job->logits + first * cells;
    struct box windows[MAX_GROUP];
    for (int i = 0; i < model->family->group; i++) {
        const struct detection *detection = &detections[MIN(i, count - 1)];
        memcpy(chosen + i * width, query_of(model, frame->ports, detection->query),
               width * sizeof(float));
        windows[i] = detection->window;
    }
    void *ports[PORT_COUNT];
    memcpy(ports, frame->ports, sizeof ports);
    ports[PORT_CHOSEN] = chosen;
    ports[PORT_WINDOWS] = windows;
    ports[PORT_LOGITS] = logits;
    ports[PORT_QUALITY] = qualities;
    ports[PORT_EMBEDDING] = embeddings;
    if (!program_run(runner->describe, PASS_FORWARD, &lane->workspace, ports, status))
        return false;

    for (int i = 0; i < count; i++) {
        struct instance *instance = &job->instances[first + i];
        *instance = (struct instance){
            .class_index = detections[i].class_index,
            .box = detections[i].box,
            .mask = {windows[i], shape.width, shape.height, logits + i * cells},
            .track = MAX(detections[i].query - model->config.queries + 1, detections[i].adopter)};
        memcpy(instance->query, chosen + i * width, width * sizeof(float));
        normalise(instance->embedding, embeddings[i], ENGINE_EMBEDDING_SIZE);
        model->family->finish(model, &detections[i], qualities[i], instance);
    }
    return true;
}

static int higher_first(const void *a, const void *b) {
    const struct instance *left = a, *right = b;
    if (left->score != right->score)
        return left->score > right->score ? -1 : 1;
    return left->mask.logits < right->mask.logits ? -1 : 1;
}

// On all threads, whichever lane holds the frame: frames differ widely in their number of objects.
static bool describe_all(const struct runner *runner, struct lane *lanes, const struct lane *frame,
                         struct engine_job *job) {
    int count = frame->chosen_count, group = runner->model->family->group;
    job->instances = malloc((count + 1) * sizeof *job->instances);
    job->logits = malloc(sizeof(float) * shape_count(mask_shape(runner)) * (count / group + 1));
    if (!job->instances || !job->logits)
        return FAIL_MEMORY(&job->status);

#pragma omp parallel for schedule(dynamic) num_threads(runner->threads)
    for (int first = 0; first < count; first += group) {
        struct status status;
        if (!describe(runner, &lanes[omp_get_thread_num()], frame, first, job, &status)) {
#pragma omp critical
            job->status = status;
        }
    }
    if (job->status.code != STATUS_OK)
        return false;

    for (const struct instance *next = job->instances; next < job->instances + count; next++)
        if (next->score >= engine_job_min_score(job, next))
            job->instances[job->instance_count++] = *next;
    qsort(job->instances, job->instance_count, sizeof *job->instances, higher_first);
    return true;
}

void runner_run(struct runner *runner, struct lane *lanes, struct engine_job *const *jobs,
                int count) {
    for (int i = 0; i < count; i++)
        if (plan_decode(runner, jobs[i]->track_count, &jobs[i]->status) && jobs[i]->max_unknown > 0)
            plan_unknown(runner, &jobs[i]->status);
    if (count == 1) {
        detect(runner, lanes, jobs[0]);
    } else {
#pragma omp parallel for num_threads(runner->threads)
        for (int i = 0; i < count; i++)
            detect(runner, &lanes[i], jobs[i]);
    }
    for (int i = 0; i < count; i++)
        if (jobs[i]->status.code == STATUS_OK && !describe_all(runner, lanes, &lanes[i], jobs[i]))
            engine_job_fini(jobs[i]);
}
