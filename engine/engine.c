// The engine on a CPU: a model, a bounded cache of runners by input size, and a lane for each
// thread. A full batch of one size runs a frame on each thread, which spares all waiting between
// operators; anything else runs frame after frame on all threads. Both give the same bits.
#include "engine/engine.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "engine/runner.h"

enum { MAX_RUNNERS = 16, USUAL_WIDTH = 864, USUAL_HEIGHT = 480 };

struct engine {
    struct engine_info info;
    char *name;
    char device[32], heads[2 * TENSORS_HASH_SIZE];
    struct model model;
    struct cpu *cpu;
    struct runner runners[MAX_RUNNERS]; // the last used first
    int runner_count;
    struct lane *lanes;
};

static void free_lanes(struct engine *engine) {
    for (int i = 0; engine->lanes && i < engine->info.threads; i++)
        lane_fini(&engine->lanes[i]);
}

// The result holds until the next call.
static struct runner *runner_for(struct engine *engine, int width, int height,
                                 struct status *status) {
    struct runner *cache = engine->runners, wanted;
    int place = 0;
    while (place < engine->runner_count &&
           (cache[place].width != width || cache[place].height != height))
        place++;

    if (place < engine->runner_count) {
        wanted = cache[place];
    } else {
        if (!runner_init(&wanted, engine->cpu, &engine->model, width, height, engine->info.threads,
                         status)) {
            runner_fini(&wanted);
            return NULL;
        }
        if (place == MAX_RUNNERS) {
            runner_fini(&cache[--place]);
            free_lanes(engine); // they may have grown for the one that left
        }
        engine->runner_count = place + 1;
        tensors_release_pages(&engine->model.base); // the packed copies serve from here on
        malloc_trim(0);
    }
    memmove(cache + 1, cache, place * sizeof *cache);
    cache[0] = wanted;
    return cache;
}

static bool load(struct engine *engine, const struct engine_config *config, struct status *status) {
    struct model *model = &engine->model;
    if (!model_load_base(model, config->model_folder, status) ||
        !model_set_precision(model, config->precision, status) ||
        !model_load_adapter(model, config->adapter_path, status) ||
        !(engine->cpu = cpu_create(status)))
        return false;

    cpu_observe(engine->cpu, config->observer);
    char adapter_hash[TENSORS_HASH_SIZE];
    engine->lanes = calloc(config->threads, sizeof *engine->lanes);
    engine->name = strdup(config->model_name);
    if (!engine->lanes || !engine->name || !tensors_hash(&model->adapter, adapter_hash))
        return FAIL_MEMORY(status);
    snprintf(engine->heads, sizeof engine->heads, "%s%s", model->base_hash, adapter_hash);
    snprintf(engine->device, sizeof engine->device, "cpu (%s)", cpu_name(engine->cpu));
    engine->info = (struct engine_info){.model = engine->name,
                                        .device = engine->device,
                                        .precision = model_precision_name(model),
                                        .heads = engine->heads,
                                        .threads = config->threads,
                                        .batch_size = config->threads,
                                        .classes = model->classes,
                                        .class_count = model->class_count,
                                        .min_score = model->family->min_score,
                                        .has_track_queries = model->has_track_queries,
                                        .has_unknown = model->unknown_query != NULL};

    // This checks every tensor, packs the weights, and spares 16:9 video a slow first frame.
    return runner_for(engine, USUAL_WIDTH, USUAL_HEIGHT, status) != NULL;
}

struct engine *engine_create(const struct engine_config *config, struct status *status) {
    struct engine *engine = calloc(1, sizeof *engine);
    if (engine ? load(engine, config, status) : FAIL_MEMORY(status))
        return engine;
    engine_destroy(engine);
    return NULL;
}

void engine_destroy(struct engine *engine) {
    if (!engine)
        return;
    for (int i = 0; i < engine->runner_count; i++)
        runner_fini(&engine->runners[i]);
    free_lanes(engine);
    free(engine->lanes);
    cpu_destroy(engine->cpu);
    model_fini(&engine->model);
    free(engine->name);
    free(engine);
}

const struct engine_info *engine_info(const struct engine *engine) {
    return &engine->info;
}

// How many jobs, from the first on, are best run side by side; 1 if none are.
static int count_abreast(const struct engine *engine, struct engine_job *const *jobs, int count) {
    const struct image *first = jobs[0]->image;
    int alike = 1;
    while (alike < MIN(count, engine->info.threads) && jobs[alike]->image->width == first->width &&
           jobs[alike]->image->height == first->height)
        alike++;
    return 4 * alike >= 3 * engine->info.threads ? alike : 1;
}

void engine_run(struct engine *engine, struct engine_job *const *jobs, int count) {
    for (int done = 0; done < count;) {
        struct engine_job *first = jobs[done];
        struct runner *runner =
            runner_for(engine, first->image->width, first->image->height, &first->status);
        int abreast = runner ? count_abreast(engine, jobs + done, count - done) : 1;
        if (runner)
            runner_run(runner, engine->lanes, jobs + done, abreast);
        done += abreast;
    }
}
