// Objects are described one at a time, side by side. The heads' work then stays in a core's cache,
// one plan serves any number of objects, and no object's mask depends on the others.
#include "engine/runner.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

// A query gets a mask if its box alone scores this share of what is asked.
static const float MASK_MAY_RAISE = 0.4f;

static bool find_score_weights(const struct model *model, const char *name, size_t count,
                               const float **weights, struct status *status) {
    const struct tensor *tensor = tensors_find(&model->adapter, name);
    *weights = tensor && tensor->count == count ? tensor->data : NULL;
    return *weights || FAIL(status, STATUS_INVALID, "%s: tensor %s is missing or has a wrong shape",
                            model->adapter_file, name);
}

bool runner_init(struct runner *runner, struct cpu *cpu, struct model *model, int width, int height,
                 int threads, struct status *status) {
    *runner = (struct runner){.model = model, .width = width, .height = height, .threads = threads};
    runner->encode =
        program_create(cpu, model_encode_graph(model, width, height, false), threads, status);
    if (!runner->encode)
        return false;
    const struct graph *encode = program_graph(runner->encode);
    runner->decode = program_create(cpu, model_decode_graph(model, encode), threads, status);
    if (!runner->decode)
        return false;
    runner->describe = program_create(cpu, model_describe_graph(model, encode, 1, NULL), 1, status);
    return runner->describe &&
           find_score_weights(model, SCORES_BOX_TENSOR, CUE_BOX_COUNT, &runner->box_weights,
                              status) &&
           find_score_weights(model, SCORES_MASK_TENSOR, CUE_COUNT, &runner->mask_weights, status);
}

void runner_fini(struct runner *runner) {
    program_destroy(runner->describe);
    program_destroy(runner->decode);
    program_destroy(runner->encode);
    *runner = (struct runner){0};
}

void lane_fini(struct lane *lane) {
    workspace_fini(&lane->workspace);
    workspace_fini(&lane->passed);
}

static int choose(const struct runner *runner, const struct engine_job *job, void *const *ports,
                  struct detection *detections) {
    int found = scores_detect(runner->model, ports[PORT_CLASSES], ports[PORT_BOXES],
                              runner->width * runner->height, detections);
    int chosen = 0;
    for (int i = 0; i < found; i++) {
        float score = scores_apply(runner->box_weights, detections[i].cues, CUE_BOX_COUNT);
        if (score >= job->min_score * MASK_MAY_RAISE &&
            (!job->wanted || job->wanted[detections[i].class_index]))
            detections[chosen++] = detections[i];
    }
    return chosen;
}

static void normalise(float *vector, int count) {
    float square = 0;
    for (int i = 0; i < count; i++)
        square += vector[i] * vector[i];
    for (int i = 0; i < count; i++)
        vector[i] /= sqrtf(square) + 1e-12f;
}

static bool describe(const struct runner *runner, struct lane *lane, void *const *frame_ports,
                     const struct detection *detection, struct instance *instance, float *logits,
                     struct status *status) {
    *instance = (struct instance){
        .class_index = detection->class_index,
        .box = detection->box,
        .mask = {heads_window(detection->box), HEADS_MASK_SIDE, HEADS_MASK_SIDE, logits}};
    float quality = 0, *queries = frame_ports[PORT_QUERIES];
    void *ports[PORT_COUNT];
    memcpy(ports, frame_ports, sizeof ports);
    ports[PORT_WINDOWS] = &instance->mask.window;
    ports[PORT_CHOSEN] = queries + (ptrdiff_t)detection->query * runner->model->config.width;
    ports[PORT_LOGITS] = logits;
    ports[PORT_QUALITY] = &quality;
    ports[PORT_EMBEDDING] = instance->embedding;
    if (!program_run(runner->describe, PASS_FORWARD, &lane->workspace, ports, status))
        return false;

    normalise(instance->embedding, ENGINE_EMBEDDING_SIZE);
    memcpy(instance->cues, detection->cues, sizeof instance->cues);
    scores_add_mask_cues(instance->cues, logits, quality);
    instance->score = scores_apply(runner->mask_weights, instance->cues, CUE_COUNT);
    return true;
}

static int higher_first(const void *a, const void *b) {
    const struct instance *left = a, *right = b;
    if (left->score != right->score)
        return left->score > right->score ? -1 : 1;
    return left->mask.logits < right->mask.logits ? -1 : 1;
}

static bool describe_all(const struct runner *runner, struct lane *lanes, void *const *ports,
                         const struct detection *detections, int count, struct engine_job *job) {
    job->instances = malloc((count + 1) * sizeof *job->instances);
    job->logits = malloc(sizeof(float) * HEADS_MASK_CELLS * (count + 1));
    if (!job->instances || !job->logits)
        return FAIL_MEMORY(&job->status);

#pragma omp parallel for schedule(dynamic) num_threads(omp_in_parallel() ? 1 : runner->threads)
    for (ptrdiff_t i = 0; i < count; i++) {
        struct status status;
        if (!describe(runner, &lanes[omp_get_thread_num()], ports, &detections[i],
                      &job->instances[i], job->logits + i * HEADS_MASK_CELLS, &status)) {
#pragma omp critical
            job->status = status;
        }
    }
    if (job->status.code != STATUS_OK)
        return false;

    for (int i = 0; i < count; i++)
        if (job->instances[i].score >= job->min_score)
            job->instances[job->instance_count++] = job->instances[i];
    qsort(job->instances, job->instance_count, sizeof *job->instances, higher_first);
    return true;
}

void runner_run(const struct runner *runner, struct lane *lanes, struct engine_job *job) {
    struct status *status = &job->status;
    void *ports[PORT_COUNT] = {[PORT_IMAGE] = job->image->pixels};
    const struct program *const steps[] = {runner->encode, runner->decode};
    struct detection *detections = calloc(runner->model->config.queries, sizeof *detections);
    bool ok =
        (detections || FAIL_MEMORY(status)) &&
        program_place_outputs(steps, COUNT_OF(steps), &lanes->passed, ports, status) &&
        program_run(runner->encode, PASS_FORWARD, &lanes->workspace, ports, status) &&
        program_run(runner->decode, PASS_FORWARD, &lanes->workspace, ports, status) &&
        describe_all(runner, lanes, ports, detections, choose(runner, job, ports, detections), job);
    if (!ok)
        engine_job_fini(job);
    free(detections);
}
