// Objects are described one at a time, side by side. The heads' work then stays in a core's cache,
// one plan serves any number of objects, and no object's mask depends on the others.
#include "engine/runner.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

// A query gets a mask if its box alone scores a share of what is asked. A mask can raise a low
// score severalfold, and a fair one by less: on held-back images this loses about 2% of the
// instances.
static float least_box_score(float min_score) {
    return min_score * fminf(0.35f + min_score, 0.6f);
}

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
    free(lane->chosen);
    lane->chosen = NULL;
}

static void choose(const struct runner *runner, struct lane *lane, const struct engine_job *job) {
    int found = scores_detect(runner->model, lane->ports[PORT_CLASSES], lane->ports[PORT_BOXES],
                              runner->width * runner->height, lane->chosen);
    lane->chosen_count = 0;
    for (const struct detection *next = lane->chosen; next < lane->chosen + found; next++) {
        float score = scores_apply(runner->box_weights, next->cues, CUE_BOX_COUNT);
        if (score >= least_box_score(job->min_score) &&
            (!job->wanted || job->wanted[next->class_index]))
            lane->chosen[lane->chosen_count++] = *next;
    }
}

static void detect(const struct runner *runner, struct lane *lane, struct engine_job *job) {
    struct status *status = &job->status;
    const struct program *const steps[] = {runner->encode, runner->decode};
    if (!lane->chosen)
        lane->chosen = calloc(runner->model->config.queries, sizeof *lane->chosen);
    lane->ports[PORT_IMAGE] = job->image->pixels;
    if ((lane->chosen || FAIL_MEMORY(status)) &&
        program_place_outputs(steps, COUNT_OF(steps), &lane->passed, lane->ports, status) &&
        program_run(runner->encode, PASS_FORWARD, &lane->workspace, lane->ports, status) &&
        program_run(runner->decode, PASS_FORWARD, &lane->workspace, lane->ports, status))
        choose(runner, lane, job);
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

// On all threads, whichever lane holds the frame: frames differ widely in their number of objects.
static bool describe_all(const struct runner *runner, struct lane *lanes, const struct lane *frame,
                         struct engine_job *job) {
    int count = frame->chosen_count;
    job->instances = malloc((count + 1) * sizeof *job->instances);
    job->logits = malloc(sizeof(float) * HEADS_MASK_CELLS * (count + 1));
    if (!job->instances || !job->logits)
        return FAIL_MEMORY(&job->status);

#pragma omp parallel for schedule(dynamic) num_threads(runner->threads)
    for (ptrdiff_t i = 0; i < count; i++) {
        struct status status;
        if (!describe(runner, &lanes[omp_get_thread_num()], frame->ports, &frame->chosen[i],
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

void runner_run(const struct runner *runner, struct lane *lanes, struct engine_job *const *jobs,
                int count) {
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
