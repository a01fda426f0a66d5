// The engine: a model, the back end that it runs on, and a bounded cache of runners by input size.
// Frames of one size go to their runner together, as many as the back end gains from.
#include "engine/engine.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "engine/plugin.h"
#include "engine/runner.h"
#include "engine/self_check.h"

enum {
    MAX_RUNNERS = 16,
    MAX_PLAN_BYTES = 64 << 20, // of all runners together, unless there is only one
    LARGE_PIXELS = 1 << 20,    // a frame with more has the CPU's working memory to itself
    USUAL_WIDTH = 864,
    USUAL_HEIGHT = 480,
};

struct engine {
    struct engine_info info;
    char *name;
    char heads[2 * TENSORS_HASH_SIZE];
    struct status fault;
    struct model model;
    struct backend *backend;
    struct runner runners[MAX_RUNNERS + 1]; // the last used first
    int runner_count;
    struct rack *racks; // info.batch_size of them
};

static void clear_racks(struct engine *engine) {
    for (int i = 0; engine->racks && i < engine->info.batch_size; i++)
        rack_fini(&engine->racks[i], engine->backend);
}

static bool is_large(int width, int height) {
    return width * height > LARGE_PIXELS;
}

static void free_working_memory(struct engine *engine) {
    clear_racks(engine);
    if (engine->backend->shrink)
        engine->backend->shrink(engine->backend);
    malloc_trim(0);
}

// Drops the runners that no longer fit. That comes second, since they may hold the only packed copy
// of weights that the new plans need.
static void tidy_after_planning(struct engine *engine) {
    int kept = 1;
    size_t bytes = engine->runners[0].plan_bytes;
    while (kept < MIN(engine->runner_count, MAX_RUNNERS) &&
           (bytes += engine->runners[kept].plan_bytes) <= MAX_PLAN_BYTES)
        kept++;
    while (engine->runner_count > kept)
        runner_fini(&engine->runners[--engine->runner_count]);
    tensors_release_pages(&engine->model.base); // the packed copies serve from here on
    malloc_trim(0);
}

// The result holds until the next call.
static struct runner *runner_for(struct engine *engine, int width, int height,
                                 struct status *status) {
    struct runner *cache = engine->runners;
    int place = 0;
    while (place < engine->runner_count &&
           (cache[place].width != width || cache[place].height != height))
        place++;
    bool is_new = place == engine->runner_count;
    if (is_new || (place > 0 && (is_large(width, height) || is_large(cache->width, cache->height))))
        free_working_memory(engine);
    if (is_new && !runner_init(&cache[place], engine->backend, &engine->model, width, height,
                               engine->info.threads, status)) {
        runner_fini(&cache[place]);
        return NULL;
    }
    engine->runner_count += is_new;
    struct runner wanted = cache[place];
    memmove(cache + 1, cache, place * sizeof *cache);
    cache[0] = wanted;
    if (is_new)
        tidy_after_planning(engine);
    return cache;
}

// ---- Choosing the device ----

static void leave_backend(struct engine *engine) {
    while (engine->runner_count > 0)
        runner_fini(&engine->runners[--engine->runner_count]);
    clear_racks(engine);
    free(engine->racks);
    if (engine->backend)
        engine->backend->destroy(engine->backend);
    engine->racks = NULL;
    engine->backend = NULL;
    engine->info.fault = NULL;
}

// Takes over `backend`, which is NULL after a failure. The model has the precision to use on it.
static bool move_to(struct engine *engine, struct backend *backend, struct status *status) {
    leave_backend(engine);
    if (!(engine->backend = backend))
        return false;
    engine->info.device = backend->name;
    engine->info.precision =
        backend->precision ? backend->precision : model_precision_name(&engine->model);
    engine->info.batch_size = backend->batch_size;
    return (engine->racks = calloc(backend->batch_size, sizeof *engine->racks)) ||
           FAIL_MEMORY(status);
}

static bool move_to_cpu(struct engine *engine, enum precision precision,
                        const struct step_observer *observer, struct status *status) {
    return model_set_precision(&engine->model, precision, status) &&
           move_to(engine, backend_create_cpu(engine->info.threads, observer, status), status);
}

static bool rehearse(struct engine *engine, const struct self_check *check, struct status *status) {
    engine->backend->rehearsing = true;
    bool ok = self_check_rehearse(check, engine, USUAL_WIDTH, USUAL_HEIGHT, status);
    engine->backend->rehearsing = false;
    return ok;
}

static bool move_to_gpu(struct engine *engine, const struct engine_config *config,
                        struct status *status) {
    struct backend *gpu =
        plugin_open(config->cuda_plugin, config->device.ordinal, config->precision, status);
    if (!gpu)
        return false;
    struct self_check check = {0};
    bool ok = move_to_cpu(engine, PRECISION_FP32, NULL, status) &&
              self_check_record(&check, engine, status);
    if (ok) {
        // A graph has one 16-bit type, and the GPU stores it in its own way.
        engine->model.type = config->precision == PRECISION_FP32 ? TYPE_F32 : TYPE_BF16;
        ok = (move_to(engine, gpu, status) && self_check_verify(&check, engine, status) &&
              (!config->rehearse || rehearse(engine, &check, status))) ||
             FAIL_AT(status, "%s failed the self-check", gpu->name);
    } else {
        gpu->destroy(gpu);
    }
    self_check_fini(&check);
    return ok;
}

static bool choose_device(struct engine *engine, const struct engine_config *config,
                          struct status *status) {
    if (config->device.kind == DEVICE_CUDA)
        return move_to_gpu(engine, config, status) || FAIL_AT(status, "--device cuda");
    if (config->device.kind == DEVICE_AUTO) {
        struct status reason;
        if (move_to_gpu(engine, config, &reason))
            return true;
        log_write(reason.code == STATUS_NOT_FOUND ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, NULL,
                  "using the CPU: %s", reason.detail);
    }
    return move_to_cpu(engine, config->precision, config->observer, status);
}

static bool load(struct engine *engine, const struct engine_config *config, struct status *status) {
    struct model *model = &engine->model;
    if (!model_load_base(model, config->model_folder, status) ||
        !model_load_adapter(model, config->adapter_path, status))
        return false;
    struct teachable *teachable = &model->teachable;
    if (!teachable_init(teachable, &model->adapter, model->classes, model->class_count, status))
        return FAIL_AT(status, "%s", model->adapter_file);
    if (teachable->added_count > 0 && !model_is_teachable(model))
        return FAIL(status, STATUS_INVALID,
                    "%s has added classes, but not the parts that find them", model->adapter_file);

    char adapter_hash[TENSORS_HASH_SIZE];
    engine->name = strdup(config->model_name);
    if (!engine->name || !tensors_hash(&model->adapter, adapter_hash))
        return FAIL_MEMORY(status);
    snprintf(engine->heads, sizeof engine->heads, "%s%s", model->base_hash, adapter_hash);
    engine->info = (struct engine_info){.model = engine->name,
                                        .heads = engine->heads,
                                        .threads = config->threads,
                                        .classes = teachable->classes,
                                        .class_count = model->class_count + teachable->added_count,
                                        .min_score = model->family->min_score,
                                        .has_track_queries = model->has_track_queries,
                                        .has_unknown = model->unknown_query != NULL,
                                        .is_teachable = model_is_teachable(model),
                                        .exemplars = teachable->exemplars,
                                        .exemplar_count = teachable->exemplar_count};

    // The runner checks every tensor, packs the weights, and spares 16:9 video a slow first frame.
    return choose_device(engine, config, status) &&
           runner_for(engine, USUAL_WIDTH, USUAL_HEIGHT, status) &&
           runner_check(engine->runners, status);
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
    leave_backend(engine);
    model_fini(&engine->model);
    free(engine->name);
    free(engine);
}

const struct engine_info *engine_info(const struct engine *engine) {
    return &engine->info;
}

// ---- Running ----

// Moves the jobs that are best run with the first to its side, and returns how many they all are.
// A CPU gains only from a batch that keeps most of its threads busy, and a large frame does
// that alone.
static int gather_batch(const struct backend *backend, struct engine_job **jobs, int count) {
    const struct image *first = jobs[0]->image;
    int alike = 1;
    for (int i = 1; i < count && alike < backend->batch_size; i++) {
        struct engine_job *job = jobs[i];
        if (job->image->width == first->width && job->image->height == first->height) {
            jobs[i] = jobs[alike];
            jobs[alike++] = job;
        }
    }
    bool gains = 4 * alike >= 3 * backend->batch_size && !is_large(first->width, first->height);
    return backend->stacks || gains ? alike : 1;
}

static void run_batch(struct engine *engine, struct engine_job *const *jobs, int count) {
    struct status failure = engine->fault;
    const struct image *image = jobs[0]->image;
    struct runner *runner =
        engine->info.fault ? NULL : runner_for(engine, image->width, image->height, &failure);
    if (runner) {
        size_t planned = runner->plan_bytes;
        runner_run(runner, engine->racks, jobs, count);
        if (runner->plan_bytes > planned)
            tidy_after_planning(engine);
    }
    for (int i = 0; i < count; i++) {
        if (!runner)
            jobs[i]->status = failure;
        if (engine->backend->lost && !engine->info.fault && jobs[i]->status.code != STATUS_OK) {
            status_set(&engine->fault, STATUS_DEVICE, "%s is lost until visd is restarted: %s",
                       engine->backend->name, jobs[i]->status.detail);
            engine->info.fault = engine->fault.detail;
            log_error("%s", engine->fault.detail);
        }
    }
}

static void resize_batch(struct engine *engine, int batch_size) {
    clear_racks(engine);
    engine->backend->resize(engine->backend, batch_size);
}

// Frames for which a GPU has no memory are tried again, in batches of half the size. The size stays
// so, unless it was in vain: one frame that is too large must not slow all the others.
void engine_run(struct engine *engine, struct engine_job *const *jobs, int count) {
    struct backend *backend = engine->backend;
    int size_before = backend->batch_size;
    struct engine_job *waiting[count + 1];
    memcpy(waiting, jobs, count * sizeof(void *));
    for (int done = 0; done < count;) {
        int end = done + gather_batch(backend, waiting + done, count - done);
        run_batch(engine, waiting + done, end - done);

        bool can_shrink = backend->resize && backend->batch_size > 1, was_full = false;
        for (int i = done; i < end; i++) {
            struct engine_job *job = waiting[i];
            was_full |= job->status.code == STATUS_NO_MEMORY;
            if (job->status.code == STATUS_NO_MEMORY && can_shrink) {
                job->status = (struct status){0};
            } else {
                waiting[i] = waiting[done];
                waiting[done++] = job;
            }
        }
        if (was_full && backend->resize)
            resize_batch(engine, can_shrink ? backend->batch_size / 2 : size_before);
    }
    if (backend->batch_size < size_before)
        log_warning("%s ran out of memory; batches now have at most %d frames", backend->name,
                    backend->batch_size);
}
