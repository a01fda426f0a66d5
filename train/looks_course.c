// Finds the whitening that makes looks, and exemplars of the set's classes. It takes no steps: the
// whitening is the main axes of the features' covariance, each scaled to a variance near 1.
#include <stdlib.h>
#include <string.h>

#include "base/progress.h"
#include "base/vector.h"
#include "engine/example.h"
#include "train/views.h"

enum {
    MAX_IMAGES = 120,
    MAX_EXEMPLARS = 160,
    MOST_OF_A_CLASS = 4,
    CELLS = 100, // that count, of each map
    ROUNDS = 4,  // of subspace iteration
};

static const float NOISE_SHARE = 0.1f; // of the mean variance; added to every axis's
static const float LEAST_EXEMPLAR_SIDE = 0.08f;

struct level {
    size_t width;
    float *covariance, *mean; // sums at first
    float *cells;             // [width, CELLS], of one image
    float *exemplars;         // [MAX_EXEMPLARS, width]
};

struct survey {
    struct classroom *classroom;
    struct program *program;
    struct workspace workspace, outputs;
    void *ports[PORT_COUNT];
    struct level levels[LOOK_LEVELS];
    int image_count, exemplar_count;
    int categories[MAX_EXEMPLARS];
};

static struct look_map map_of(const struct survey *survey, int level) {
    struct shape shape = graph_port(program_graph(survey->program), PORT_LOOKS + level)->shape;
    return (struct look_map){shape.width, shape.height, shape.channels,
                             survey->ports[PORT_LOOKS + level]};
}

static void count_cells(struct level *level, struct look_map map, struct random *random) {
    size_t width = level->width, stride = map.width * map.height / CELLS;
    for (size_t i = 0; i < CELLS; i++) {
        const float *cell = map.values + (i * stride + random_below(random, (int)stride)) * width;
        vector_add(level->mean, 1, cell, width);
        for (size_t c = 0; c < width; c++)
            level->cells[c * CELLS + i] = cell[c];
    }
#pragma omp parallel for schedule(dynamic, 16)
    for (size_t row = 0; row < width; row++)
        for (size_t c = 0; c <= row; c++)
            level->covariance[row * width + c] +=
                vector_dot(level->cells + row * CELLS, level->cells + c * CELLS, CELLS);
}

static bool keep_exemplar(struct survey *survey, const struct coco_annotation *object,
                          const int part[4]) {
    struct box box = rle_box(&object->mask);
    float x = (float)part[0], y = (float)part[1], side = (float)part[2];
    box = (struct box){(box.left - x) / side, (box.top - y) / side, (box.right - x) / side,
                       (box.bottom - y) / side};
    int alike = 0;
    for (int i = 0; i < survey->exemplar_count; i++)
        alike += survey->categories[i] == object->category_id;
    if (object->crowd || alike == MOST_OF_A_CLASS || survey->exemplar_count == MAX_EXEMPLARS ||
        box_share_in(box, (struct box){0, 0, 1, 1}) < 0.7f ||
        box_area(box) < LEAST_EXEMPLAR_SIDE * LEAST_EXEMPLAR_SIDE)
        return true;
    for (int i = 0; i < LOOK_LEVELS; i++) {
        struct level *level = &survey->levels[i];
        struct look_map map = map_of(survey, i);
        struct map_sums sums;
        if (!map_sums_init(&sums, &map))
            return false;
        map_sums_mean(&sums, look_part(box, 0),
                      level->exemplars + survey->exemplar_count * level->width);
        map_sums_fini(&sums);
    }
    survey->categories[survey->exemplar_count++] = object->category_id;
    return true;
}

// Sees a square in the middle of the image; of every other image, at about a frame's usual scale.
static bool see_image(struct survey *survey, const struct coco_image *labels,
                      struct status *status) {
    int side = MIN(labels->width, labels->height);
    side = survey->image_count++ % 2 ? (2 * side + 2) / 3 : side;
    int part[] = {(labels->width - side) / 2, (labels->height - side) / 2, side, side};
    struct image image = {0}, view = {0};
    bool ok = labelled_image_load(labels, &image, status) &&
              image_init(&view, EXAMPLE_VIEW_SIDE, EXAMPLE_VIEW_SIDE, status) &&
              image_cut(&image, part, &view, status);
    survey->ports[PORT_IMAGE] = view.pixels;
    ok =
        ok && program_run(survey->program, PASS_FORWARD, &survey->workspace, survey->ports, status);
    for (int i = 0; ok && i < LOOK_LEVELS; i++)
        count_cells(&survey->levels[i], map_of(survey, i), &survey->classroom->weights);
    for (int i = 0; ok && i < labels->annotation_count; i++)
        ok = keep_exemplar(survey, &labels->annotations[i], part) || FAIL_MEMORY(status);
    image_fini(&image);
    image_fini(&view);
    return ok;
}

static void finish_covariance(struct level *level, float count) {
    size_t width = level->width;
    float *covariance = level->covariance, total = 1e-3f;
    vector_scale(level->mean, 1 / count, width);
    for (size_t row = 0; row < width; row++) {
        for (size_t c = 0; c <= row; c++)
            covariance[c * width + row] = covariance[row * width + c] =
                covariance[row * width + c] / count - level->mean[row] * level->mean[c];
        total += covariance[row * width + row];
    }
    for (size_t row = 0; row < width; row++)
        covariance[row * width + row] += NOISE_SHARE * total / (float)width;
}

// Gram-Schmidt, under the product of one axis with the image of another. The images follow suit.
static void make_orthonormal(float *axes, float *images, size_t count, size_t width) {
    for (size_t i = 0; i < count; i++) {
        float *axis = axes + i * width, *image = images + i * width;
        for (size_t k = 0; k < i; k++) {
            float along = vector_dot(axis, images + k * width, width);
            vector_add(axis, -along, axes + k * width, width);
            vector_add(image, -along, images + k * width, width);
        }
        float scale = 1 / sqrtf(fmaxf(vector_dot(axis, image, width), 1e-20f));
        vector_scale(axis, scale, width);
        vector_scale(image, scale, width);
    }
}

// To 5 bits after the first, which is plenty, and lets the file be compressed.
static float coarsen(float value) {
    int exponent;
    float fraction = frexpf(value, &exponent);
    return ldexpf(roundf(fraction * 64) / 64, exponent);
}

// Where a level has fewer channels than a look, the last axes stay zero.
static bool whiten(const struct level *level, struct tensor *weight, struct tensor *bias,
                   struct random *random) {
    size_t width = level->width, count = MIN(bias->count, width);
    float *axes = weight->data, *images = malloc(count * width * sizeof(float));
    if (!images)
        return false;
    for (size_t i = 0; i < count * width; i++)
        images[i] = random_normal(random);
    for (int round = 0; round < ROUNDS; round++) {
        memcpy(axes, images, count * width * sizeof(float));
#pragma omp parallel for
        for (size_t row = 0; row < width; row++)
            for (size_t i = 0; i < count; i++)
                images[i * width + row] =
                    vector_dot(level->covariance + row * width, axes + i * width, width);
        make_orthonormal(axes, images, count, width);
    }
    for (size_t i = 0; i < count * width; i++)
        axes[i] = coarsen(axes[i]);
    for (size_t i = 0; i < count; i++)
        bias->data[i] = -vector_dot(axes + i * width, level->mean, width);
    free(images);
    return true;
}

static bool write_looks(struct survey *survey) {
    struct tensors *adapter = &survey->classroom->model.adapter;
    tensors_remove(adapter, LOOKS_PREFIX);
    struct tensor *exemplars = NULL;
    if (survey->exemplar_count > 0 &&
        !(exemplars = tensors_add(adapter, LOOKS_EXEMPLARS_TENSOR, 2,
                                  (int[]){survey->exemplar_count, LOOK_SIZE})))
        return false;
    for (int i = 0; i < LOOK_LEVELS; i++) {
        struct level *level = &survey->levels[i];
        char name[32];
        int dims[] = {look_size(i), (int)level->width};
        snprintf(name, sizeof name, LOOKS_PREFIX "%d.weight", i);
        struct tensor *weight = tensors_add(adapter, name, 2, dims);
        snprintf(name, sizeof name, LOOKS_PREFIX "%d.bias", i);
        struct tensor *bias = tensors_add(adapter, name, 1, dims);
        finish_covariance(level, (float)(survey->image_count * CELLS));
        if (!weight || !bias || !whiten(level, weight, bias, &survey->classroom->weights))
            return false;
        for (ptrdiff_t k = 0; exemplars && k < survey->exemplar_count; k++)
            for (int c = 0; c < look_size(i); c++)
                exemplars->data[k * LOOK_SIZE + look_start(i) + c] =
                    bias->data[c] + vector_dot(weight->data + c * level->width,
                                               level->exemplars + k * level->width, level->width);
    }
    return true;
}

static bool make_room(struct level *level, size_t width) {
    *level = (struct level){width, calloc(width * width, sizeof(float)),
                            calloc(width, sizeof(float)), calloc(width * CELLS, sizeof(float)),
                            calloc(width * MAX_EXEMPLARS, sizeof(float))};
    return level->covariance && level->mean && level->cells && level->exemplars;
}

static bool begin(void *state, struct classroom *classroom, struct status *status) {
    struct survey *survey = state;
    const struct coco_set *set = classroom->config->set;
    if (tensors_find(&classroom->model.adapter, ADDED_CLASSES_TENSOR))
        return FAIL(status, STATUS_INVALID,
                    "this adapter's added classes would not fit new looks; start from the adapter "
                    "that they were added to");
    survey->classroom = classroom;
    survey->program =
        program_create(classroom->cpu, detr_look_inputs_graph(&classroom->model, EXAMPLE_VIEW_SIDE),
                       classroom->config->engine.threads, status);
    bool ok = survey->program && program_place_outputs((const struct program *[]){survey->program},
                                                       1, &survey->outputs, survey->ports, status);
    for (int i = 0; ok && i < LOOK_LEVELS; i++)
        ok = make_room(&survey->levels[i], map_of(survey, i).channels) || FAIL_MEMORY(status);
    int64_t count = MIN(set->image_count, MAX_IMAGES);
    struct progress progress;
    progress_init(&progress, "measuring", "images", 0, count);
    for (int64_t i = 0; ok && i < count; i++) {
        ok = course_goes_on(classroom, status) &&
             see_image(survey, &set->images[i * set->image_count / count], status);
        progress_update(&progress, i + 1);
    }
    progress_clear(&progress);
    return ok && (write_looks(survey) || FAIL_MEMORY(status));
}

static void end(void *state) {
    struct survey *survey = state;
    for (struct level *level = survey->levels; level < survey->levels + LOOK_LEVELS; level++) {
        free(level->covariance);
        free(level->mean);
        free(level->cells);
        free(level->exemplars);
    }
    workspace_fini(&survey->workspace);
    workspace_fini(&survey->outputs);
    program_destroy(survey->program);
}

const struct course looks_course = {
    .state_bytes = sizeof(struct survey), .begin = begin, .end = end};
