#include "sessions/values/catalog.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "sessions/values/options.h"

struct catalog *catalog_hold(struct catalog *catalog) {
    if (catalog)
        catalog->holders++;
    return catalog;
}

void catalog_let_go(struct catalog *catalog) {
    if (!catalog || --catalog->holders > 0)
        return;
    free(catalog->sought);
    free(catalog->classes);
    free(catalog->forgotten);
    free(catalog->fitted);
    free(catalog);
}

// The place of a class among the sought ones, to which it is added if it is not there.
static int seek(struct catalog *catalog, int class_index) {
    for (int i = 0; i < catalog->sought_count; i++)
        if (catalog->sought[i].class_index == class_index)
            return i;
    catalog->sought[catalog->sought_count].class_index = class_index;
    return catalog->sought_count++;
}

static bool fit(struct catalog *catalog, const struct engine_info *model,
                struct specimen *const *specimens, int count, struct status *status) {
    struct taught_sample *samples = calloc((size_t)count * EXAMPLE_VIEWS + 1, sizeof *samples);
    int sample_count = 0;
    for (int i = 0; samples && i < count; i++) {
        int index = model->class_count + specimens[i]->facts.class_id - CATALOG_FIRST_ID;
        catalog->forgotten[index] = false;
        for (int view = 0; view < EXAMPLE_VIEWS && specimen_is_studied(specimens[i], model); view++)
            samples[sample_count++] =
                (struct taught_sample){&specimens[i]->studies[view], seek(catalog, index)};
    }
    catalog->fitted = calloc(catalog->sought_count + 1, sizeof *catalog->fitted);
    bool ok = (samples && catalog->fitted) || FAIL_MEMORY(status);
    for (int i = 0; ok && i < catalog->sought_count; i++)
        catalog->sought[i].class = &catalog->fitted[i];
    ok = ok &&
         taught_fit(catalog->fitted, catalog->sought_count, samples, sample_count, model, status);
    free(samples);
    return ok;
}

struct catalog *catalog_create(const struct engine_info *model, const char *const *labels,
                               int label_count, struct specimen *const *specimens,
                               int specimen_count, struct status *status) {
    struct catalog *catalog = malloc(sizeof *catalog);
    int count = model->class_count + label_count;
    if (catalog)
        *catalog = (struct catalog){.model = *model,
                                    .holders = 1,
                                    .sought = calloc(label_count + 1, sizeof *catalog->sought),
                                    .classes = calloc(count, sizeof *catalog->classes),
                                    .forgotten = calloc(count, sizeof(bool))};
    if (catalog && catalog->sought && catalog->classes && catalog->forgotten) {
        memcpy(catalog->classes, model->classes, model->class_count * sizeof *model->classes);
        for (int i = 0; i < label_count; i++) {
            catalog->classes[model->class_count + i] =
                (struct engine_class){CATALOG_FIRST_ID + i, labels[i]};
            catalog->forgotten[model->class_count + i] = true;
        }
        catalog->model.classes = catalog->classes;
        catalog->model.class_count = count;
        catalog->model.forgotten = label_count > 0 ? catalog->forgotten : NULL;
        if (fit(catalog, model, specimens, specimen_count, status))
            return catalog;
    } else {
        FAIL_MEMORY(status);
    }
    catalog_let_go(catalog);
    return NULL;
}

int class_find(const struct engine_info *model, int class_id) {
    int low = 0, high = model->class_count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (model->classes[middle].id < class_id)
            low = middle + 1;
        else
            high = middle;
    }
    return low < model->class_count && model->classes[low].id == class_id ? low : ENGINE_UNKNOWN;
}

int class_find_label(const struct engine_info *model, const char *label) {
    for (int i = model->class_count - 1; i >= 0; i--)
        if (strcasecmp(model->classes[i].label, label) == 0)
            return i;
    return ENGINE_UNKNOWN;
}

const struct engine_class *class_at(const struct engine_info *model, int class_index) {
    static const struct engine_class unknown = {ENGINE_UNKNOWN, OPTIONS_UNKNOWN_LABEL};
    return class_index == ENGINE_UNKNOWN ? &unknown : &model->classes[class_index];
}
