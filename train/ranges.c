#include "train/ranges.h"

#include <stdlib.h>

#include "base/progress.h"
#include "train/views.h"

enum { MAX_IMAGES = 64 };

struct survey {
    struct int8_probes probes;
    struct program *encode, *decode;
    struct workspace workspace, outputs;
    void *ports[PORT_COUNT + INT8_MAX_PROBES];
    int image_count, done;
};

static void tally(struct survey *survey, int index) {
    const struct int8_probe *probe = &survey->probes.items[index];
    const float *values = survey->ports[PORT_COUNT + index];
    size_t channels = probe->shape.channels, positions = shape_positions(probe->shape);
    float *range = probe->range->data, *means = range + INT8_MEAN * channels;
    float *lowest = range + INT8_LOWEST * channels, *highest = range + INT8_HIGHEST * channels;
    if (survey->done == 0)
        for (size_t c = 0; c < channels; c++)
            lowest[c] = highest[c] = values[c];
    float share = 1 / (float)(positions * survey->image_count);
    for (size_t position = 0; position < positions; position++, values += channels) {
#pragma omp simd
        for (size_t c = 0; c < channels; c++) {
            lowest[c] = values[c] < lowest[c] ? values[c] : lowest[c];
            highest[c] = values[c] > highest[c] ? values[c] : highest[c];
            means[c] += values[c] * share;
        }
    }
}

static bool survey_image(struct survey *survey, const struct coco_image *labels, int side,
                         struct status *status) {
    struct image image = {0}, input = {0};
    bool ok = labelled_image_load(labels, &image, status) &&
              image_init(&input, side, side, status) && image_resize(&image, &input, status);
    survey->ports[PORT_IMAGE] = input.pixels;
    ok = ok &&
         program_run(survey->encode, PASS_FORWARD, &survey->workspace, survey->ports, status) &&
         program_run(survey->decode, PASS_FORWARD, &survey->workspace, survey->ports, status);
    if (ok) {
#pragma omp parallel for schedule(dynamic)
        for (int i = 0; i < survey->probes.count; i++)
            tally(survey, i);
    }
    image_fini(&input);
    image_fini(&image);
    return ok;
}

bool ranges_measure(struct cpu *cpu, struct model *model, const struct coco_set *set, int side,
                    int threads, struct status *status) {
    struct survey *survey = calloc(1, sizeof *survey);
    if (!survey)
        return FAIL_MEMORY(status);
    survey->probes.first_port = PORT_COUNT;
    model->probes = &survey->probes;
    struct graph *encode = model_encode_graph(model, side, side, true);
    bool ok = (survey->encode = program_create(cpu, encode, threads, status)) &&
              (survey->decode =
                   program_create(cpu, model_decode_graph(model, encode, 0), threads, status)) &&
              program_place_outputs((const struct program *[]){survey->encode, survey->decode}, 2,
                                    &survey->outputs, survey->ports, status);
    model->probes = NULL;

    int count = survey->image_count = MIN(set->image_count, MAX_IMAGES);
    struct progress progress;
    progress_init(&progress, "measuring ranges", "images", 0, count);
    for (int64_t i = 0; ok && i < count; i++) {
        ok = survey_image(survey, &set->images[i * set->image_count / count], side, status);
        progress_update(&progress, ++survey->done);
    }
    progress_clear(&progress);

    workspace_fini(&survey->workspace);
    workspace_fini(&survey->outputs);
    program_destroy(survey->decode);
    program_destroy(survey->encode);
    free(survey);
    return ok;
}
