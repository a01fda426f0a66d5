// Adds the set's classes that the model lacks, fitted as taught ones are. Nothing that was learnt
// before changes. Exemplars of all earlier classes are replayed as what the new ones are not, and
// the new ones leave exemplars of their own for the next time.
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/progress.h"
#include "engine/example.h"
#include "proto/json_parse.h"
#include "train/views.h"

enum { MAX_EXAMPLES = 64, KEPT_EXEMPLARS = 8 }; // of each class

struct intake {
    struct classroom *classroom;
    struct engine *engine;
    json_t *labels; // of the classes that were added before, and then of these
    int category_ids[TEACHABLE_MAX_ADDED];
    int offered[TEACHABLE_MAX_ADDED], met[TEACHABLE_MAX_ADDED], taken[TEACHABLE_MAX_ADDED];
    int class_count;
    struct study *studies;
    struct taught_sample *samples; // one for each study
    int study_count;
};

static bool is_new(const struct intake *intake, const char *label) {
    const struct engine_info *model = engine_info(intake->engine);
    bool known = strcasecmp(label, "unknown") == 0;
    for (int i = 0; i < model->class_count; i++)
        known |= strcasecmp(label, model->classes[i].label) == 0;
    for (size_t i = 0; i < json_array_size(intake->labels); i++)
        known |= strcasecmp(label, json_string_value(json_array_get(intake->labels, i))) == 0;
    return !known;
}

static int count_objects(const struct coco_set *set, int category_id) {
    int count = 0;
    for (const struct coco_image *image = set->images; image < set->images + set->image_count;
         image++)
        for (int i = 0; i < image->annotation_count; i++)
            count +=
                image->annotations[i].category_id == category_id && !image->annotations[i].crowd;
    return count;
}

static bool list_classes(struct intake *intake, struct status *status) {
    const struct coco_set *set = intake->classroom->config->set;
    for (int i = 0; i < set->category_count; i++) {
        const struct coco_category *category = &set->categories[i];
        int count = is_new(intake, category->name) ? count_objects(set, category->id) : 0;
        if (count == 0)
            continue;
        if (json_array_size(intake->labels) == TEACHABLE_MAX_ADDED)
            return FAIL(status, STATUS_TOO_LARGE, "an adapter may have %d added classes",
                        TEACHABLE_MAX_ADDED);
        if (json_array_append_new(intake->labels, json_string(category->name)) != 0)
            return FAIL_MEMORY(status);
        intake->offered[intake->class_count] = count;
        intake->category_ids[intake->class_count++] = category->id;
    }
    return intake->class_count > 0 ||
           FAIL(status, STATUS_INVALID, "%s has no object of a class that the model lacks",
                set->path);
}

// An object that is too small is passed over.
static bool study(struct intake *intake, const struct image *image, struct box box, int class,
                  struct status *status) {
    float width = (float)image->width, height = (float)image->height;
    box = (struct box){box.left / width, box.top / height, box.right / width, box.bottom / height};
    struct image picture = {0};
    struct example_views views = {0};
    struct study *studies = intake->studies + intake->study_count;
    if (!example_cut(image, image->width, image->height, &box, &picture, status)) {
        image_fini(&picture);
        return status->code == STATUS_INVALID;
    }
    bool ok =
        example_views_init(&views, &picture, box, engine_info(intake->engine), studies, status);
    struct engine_job *jobs[EXAMPLE_VIEWS];
    for (int i = 0; i < EXAMPLE_VIEWS; i++) {
        jobs[i] = &views.jobs[i];
        intake->samples[intake->study_count++] = (struct taught_sample){&studies[i], class};
    }
    if (ok)
        engine_run(intake->engine, jobs, EXAMPLE_VIEWS);
    intake->taken[class]++;
    ok = ok && example_views_check(&views, status);
    example_views_fini(&views);
    image_fini(&picture);
    return ok;
}

// Of a class with too many objects, it takes some from all through the set.
static bool study_image(struct intake *intake, const struct coco_image *labels,
                        struct status *status) {
    struct image image = {0};
    bool ok = course_goes_on(intake->classroom, status);
    for (int i = 0; ok && i < labels->annotation_count; i++) {
        const struct coco_annotation *object = &labels->annotations[i];
        int class = 0;
        while (class < intake->class_count && intake->category_ids[class] != object->category_id)
            class ++;
        if (class < intake->class_count && !object->crowd &&
            (int64_t)intake->taken[class] * intake->offered[class] <=
                (int64_t)intake->met[class]++ * MAX_EXAMPLES)
            ok = (image.pixels || labelled_image_load(labels, &image, status)) &&
                 study(intake, &image, rle_box(&object->mask), class, status);
    }
    image_fini(&image);
    return ok;
}

// Adds rows to a tensor, which may be new, and returns the first of them, or NULL.
static float *lengthen(struct tensors *adapter, const char *name, int rows, int width) {
    const struct tensor *old = tensors_find(adapter, name);
    size_t count = old ? old->count : 0;
    struct buffer kept = {0};
    buffer_append(&kept, old ? old->data : (float[]){0}, count * sizeof(float));
    tensors_remove(adapter, name);
    struct tensor *longer =
        kept.failed ? NULL
                    : tensors_add(adapter, name, 2, (int[]){(int)count / width + rows, width});
    if (longer && count > 0)
        memcpy(longer->data, kept.data, kept.size);
    buffer_fini(&kept);
    return longer ? longer->data + count : NULL;
}

static bool write_classes(struct intake *intake, struct status *status) {
    struct tensors *adapter = &intake->classroom->model.adapter;
    size_t earlier = json_array_size(intake->labels) - intake->class_count;
    int exemplar_count = 0;
    for (int i = 0; i < intake->class_count; i++) {
        const char *label = json_string_value(json_array_get(intake->labels, earlier + i));
        if (intake->taken[i] == 0)
            return FAIL(status, STATUS_INVALID, "every \"%s\" is too small to learn from", label);
        log_info("%s: learnt from %d of %d objects", label, intake->taken[i], intake->offered[i]);
        exemplar_count += MIN(intake->taken[i], KEPT_EXEMPLARS);
    }
    float *classes = lengthen(adapter, ADDED_CLASSES_TENSOR, intake->class_count,
                              sizeof(struct taught_class) / sizeof(float));
    float *exemplar = lengthen(adapter, ADDED_EXEMPLARS_TENSOR, exemplar_count, LOOK_SIZE);
    char *labels = json_dumps(intake->labels, 0);
    bool ok = classes && exemplar && labels && tensors_set_note(adapter, ADDED_LABELS_NOTE, labels);
    free(labels);
    int kept[TEACHABLE_MAX_ADDED] = {0};
    for (int i = 0; ok && i < intake->study_count; i += EXAMPLE_VIEWS)
        if (kept[intake->samples[i].class]++ < KEPT_EXEMPLARS)
            for (int c = 0; c < LOOK_SIZE; c++)
                *exemplar++ = intake->studies[i].parts[0].values[c];
    return (ok || FAIL_MEMORY(status)) &&
           taught_fit((struct taught_class *)classes, intake->class_count, intake->samples,
                      intake->study_count, engine_info(intake->engine), status);
}

static bool study_set(struct intake *intake, struct status *status) {
    const struct coco_set *set = intake->classroom->config->set;
    size_t room = (size_t)intake->class_count * MAX_EXAMPLES * EXAMPLE_VIEWS;
    intake->studies = calloc(room + 1, sizeof *intake->studies);
    intake->samples = calloc(room + 1, sizeof *intake->samples);
    bool ok = (intake->studies && intake->samples) || FAIL_MEMORY(status);
    struct progress progress;
    progress_init(&progress, "studying", "images", 0, set->image_count);
    for (int i = 0; ok && i < set->image_count; i++) {
        ok = study_image(intake, &set->images[i], status);
        progress_update(&progress, i + 1);
    }
    progress_clear(&progress);
    return ok;
}

static bool add_classes(struct classroom *classroom, struct engine *engine, struct status *status) {
    if (!engine_info(engine)->is_teachable)
        return FAIL(status, STATUS_UNSUPPORTED, "%s", TAUGHT_NEEDS);
    const char *note = tensors_note(&classroom->model.adapter, ADDED_LABELS_NOTE);
    json_t *earlier;
    if (!json_parse(&earlier, note, strlen(note), 0, NULL, status))
        return false;
    struct intake intake = {classroom, engine, .labels = earlier ? earlier : json_array()};
    bool ok = list_classes(&intake, status) && study_set(&intake, status) &&
              write_classes(&intake, status);
    json_decref(intake.labels);
    free(intake.studies);
    free(intake.samples);
    return ok;
}

const struct course classes_course = {.calibrate = add_classes};
