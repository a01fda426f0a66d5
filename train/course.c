#include "train/course.h"

#include <stdlib.h>

#include "base/vector.h"

bool course_goes_on(const struct classroom *classroom, struct status *status) {
    return !*classroom->config->stop || FAIL(status, STATUS_UNAVAILABLE, "stopped");
}

bool course_side_by_side(int64_t count,
                         bool (*work)(void *context, int64_t index, struct status *status),
                         void *context, struct status *status) {
    atomic_bool ok = true;
#pragma omp parallel for schedule(dynamic)
    for (int64_t i = 0; i < count; i++) {
        struct status cause;
        if (ok && !work(context, i, &cause) && atomic_exchange(&ok, false))
            *status = cause;
    }
    return ok;
}

void course_add_gradients(const struct tensors *weights, void *const *sums, void *const *more) {
    for (int i = 0; i < weights->count; i++)
        if (sums[i])
            vector_add(sums[i], 1, more[i], weights->items[i]->count);
}

bool shelf_init(struct shelf *shelf, const struct train_config *config, struct status *status) {
    int64_t all = config->steps * config->batch / shelf->uses;
    shelf->batch = config->batch;
    shelf->kept = (int)MAX(MIN(all / (shelf->lingers ? 2 : 8), shelf->most), config->batch);
    shelf->room = shelf->kept + 2 * config->engine.threads;
    shelf->examples = calloc(shelf->room, shelf->example_bytes);
    return shelf->examples || FAIL_MEMORY(status);
}

static void *place_of(const struct shelf *shelf, int64_t number) {
    return shelf->examples + number % shelf->room * shelf->example_bytes;
}

void shelf_fini(struct shelf *shelf, void (*example_fini)(void *example)) {
    for (int i = 0; shelf->examples && i < shelf->room; i++)
        example_fini(place_of(shelf, i));
    free(shelf->examples);
}

static bool make_next(void *context, int64_t index, struct status *status) {
    const struct shelf *shelf = context;
    int64_t number = shelf->made + index;
    return shelf->make(shelf->context, number, place_of(shelf, number), status);
}

bool shelf_advance(struct shelf *shelf, int64_t step, struct status *status) {
    shelf->oldest = step * shelf->batch / shelf->uses;
    if (shelf->made >= shelf->oldest + shelf->kept)
        return true;
    shelf->made = MAX(shelf->made, shelf->oldest);
    int64_t end = shelf->oldest + shelf->room;
    bool ok = course_side_by_side(end - shelf->made, make_next, shelf, status);
    shelf->made = end;
    return ok;
}

const void *shelf_draw(const struct shelf *shelf, struct random *random) {
    return place_of(shelf, shelf->oldest + random_below(random, shelf->kept));
}
