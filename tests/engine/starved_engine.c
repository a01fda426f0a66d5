// starved-engine FOLDER [ADAPTER]: loads a model and runs every kind of job on it, again and again,
// and each time fails an allocation at one more place in our code. With EVERY=N it fails every
// Nth allocation in turn. Each must end as STATUS_NO_MEMORY. Prints how many it failed.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"
#include "engine/looks.h"

enum { SIDE = 64, MAX_PLACES = 1024 };

static struct {
    long every;
    bool struck;
    int rounds, allocations;  // the second, in this round
    void *places[MAX_PLACES]; // by round
} famine;

static bool strikes(void *place) {
    if (famine.struck)
        return false;
    if (famine.every)
        return famine.struck = famine.allocations++ == famine.rounds * famine.every;
    for (int i = 0; i < famine.rounds; i++)
        if (famine.places[i] == place)
            return false;
    famine.places[famine.rounds] = place;
    return famine.struck = true;
}

// The linker sends our own calls here, and not those of the libraries.
// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names
#define WRAP(name, parameters, ...)                                                                \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters {                                                               \
        return strikes(__builtin_return_address(0)) ? NULL : __real_##name(__VA_ARGS__);           \
    }

WRAP(malloc, (size_t size), size)
WRAP(calloc, (size_t count, size_t size), count, size)
WRAP(realloc, (void *old, size_t size), old, size)
WRAP(reallocarray, (void *old, size_t count, size_t size), old, count, size)
WRAP(aligned_alloc, (size_t alignment, size_t size), alignment, size)
WRAP(strdup, (const char *text), text)
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

static struct status run_jobs(struct engine *engine) {
    static uint8_t pixels[SIDE * SIDE * 3];
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)(i * i / 97);
    const struct engine_info *model = engine_info(engine);
    struct image image = {.width = SIDE, .height = SIDE, .pixels = pixels};
    struct track_query track = {.box = {0.2f, 0.2f, 0.8f, 0.8f}};
    struct sitting sitting = {track.box, {0, 0, 1, 1}};
    struct study study;
    struct engine_job jobs[] = {{&image, .tracks = &track, .track_count = model->has_track_queries,
                                 .max_unknown = model->has_unknown},
                                {&image, .min_score = 1,
                                 .sitting = model->is_teachable ? &sitting : NULL,
                                 .study = &study}};
    engine_run(engine, (struct engine_job *[]){&jobs[0], &jobs[1]}, 2);
    engine_job_fini(&jobs[0]);
    engine_job_fini(&jobs[1]);
    return jobs[jobs[0].status.code == STATUS_OK].status;
}

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    struct engine_config config = {.model_name = "",
                                   .model_folder = argv[1],
                                   .adapter_path = argc > 2 ? argv[2] : NULL,
                                   .threads = 1};
    const char *every = getenv("EVERY");
    famine.every = every ? strtol(every, NULL, 10) : 0;
    for (; famine.every || famine.rounds < MAX_PLACES; famine.rounds++) {
        famine.struck = false;
        famine.allocations = 0;
        struct status status;
        struct engine *engine = engine_create(&config, &status);
        if (engine)
            status = run_jobs(engine);
        engine_destroy(engine);
        if (status.code != (famine.struck ? STATUS_NO_MEMORY : STATUS_OK)) {
            fprintf(stderr, "round %d: status %d: %s\n", famine.rounds, status.code, status.detail);
            return 1;
        }
        if (!famine.struck)
            return printf("%d\n", famine.rounds) < 0;
    }
    return 1;
}
