// An engine that takes no time, to measure all that is around it. Linked before the library, it
// replaces the real one in build/visd-null, which is for benchmarks only.
//
// Every frame has the same NULL_ENGINE_OBJECTS people, 10 by default. They are ellipses in DETR's
// grid of logits, each a sixth of the frame wide and half of it high, and neighbours overlap.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"
#include "engine/models/heads.h"

struct engine {
    struct engine_info info;
    int count;
    float logits[HEADS_MASK_CELLS];
};

struct engine *engine_create(const struct engine_config *config, struct status *status) {
    static const struct engine_class person = {1, "person"};
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        FAIL_MEMORY(status);
        return NULL;
    }
    engine->info = (struct engine_info){
        .model = "null",
        .device = "none",
        .precision = "fp32",
        .heads = "0000000000000000000000000000000000000000000000000000000000000000",
        .threads = config->threads,
        .batch_size = 32,
        .classes = &person,
        .class_count = 1,
        .min_score = 0.6f};
    const char *count = getenv("NULL_ENGINE_OBJECTS");
    engine->count = count ? (int)strtol(count, NULL, 10) : 10;
    for (int i = 0; i < HEADS_MASK_CELLS; i++) {
        div_t cell = div(i, HEADS_MASK_SIDE);
        float x = ((float)cell.rem + 0.5f) / HEADS_MASK_SIDE - 0.5f;
        float y = ((float)cell.quot + 0.5f) / HEADS_MASK_SIDE - 0.5f;
        engine->logits[i] = 40 * (0.4f - hypotf(x, y));
    }
    return engine;
}

void engine_destroy(struct engine *engine) {
    free(engine);
}

const struct engine_info *engine_info(const struct engine *engine) {
    return &engine->info;
}

static void answer(const struct engine *engine, struct engine_job *job) {
    job->instances = calloc(engine->count + 1, sizeof *job->instances);
    job->logits = malloc((engine->count + 1) * sizeof engine->logits);
    if (!job->instances || !job->logits) {
        FAIL_MEMORY(&job->status);
        return;
    }
    for (int i = 0; i < engine->count; i++) {
        struct box box = box_around(((float)i + 1) / ((float)engine->count + 1),
                                    0.3f + 0.2f * (float)(i % 3), 1 / 6.0f, 0.5f);
        float *logits = memcpy(job->logits + (ptrdiff_t)i * HEADS_MASK_CELLS, engine->logits,
                               sizeof engine->logits);
        struct instance *instance = &job->instances[job->instance_count++];
        *instance = (struct instance){
            .score = 0.9f,
            .box = box,
            .mask = {heads_window(box), HEADS_MASK_SIDE, HEADS_MASK_SIDE, logits}};
        instance->embedding[i % ENGINE_EMBEDDING_SIZE] = 1;
    }
}

void engine_run(struct engine *engine, struct engine_job *const *jobs, int count) {
    for (int i = 0; i < count; i++)
        answer(engine, jobs[i]);
}
