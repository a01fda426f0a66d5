#include "train/scenes.h"

#include <stdlib.h>

enum {
    HIDE_EVERY = 5, // categories
    TEST_EVERY = 4, // images that hold a hidden object
    MAX_TESTS = 200,
    LEAST_TESTED_AREA = 32 * 32,
    MANY_KINDS = 4, // an image with so many comes up twice an epoch
};

// An object of a category that is ten times as common counts about half.
static const float RARITY_POWER = 0.35f;

static void weigh_categories(struct scenes *scenes, const struct coco_set *set) {
    float *weights = scenes->weights, total = 0;
    for (const struct coco_image *image = set->images; image < set->images + set->image_count;
         image++) {
        for (int i = 0; i < image->annotation_count; i++)
            weights[coco_set_find_category(set, image->annotations[i].category_id)]++;
        total += (float)image->annotation_count;
    }
    float usual = total / (float)set->category_count / 2;
    for (int i = 0; i < set->category_count; i++)
        weights[i] = i % HIDE_EVERY == HIDE_EVERY - 1
                         ? 0
                         : powf(usual / fmaxf(weights[i], usual / 2), RARITY_POWER);
}

// Counts the categories that an image teaches.
static int survey(const struct scenes *scenes, const struct coco_image *image, bool *has_hidden) {
    int kinds = 0;
    for (int i = 0; i < image->annotation_count; i++) {
        const struct coco_annotation *object = &image->annotations[i];
        int category = coco_set_find_category(scenes->classroom->config->set, object->category_id);
        bool hidden = scenes->weights[category] == 0, first = !object->crowd;
        for (int k = 0; first && k < i; k++)
            first = image->annotations[k].crowd ||
                    image->annotations[k].category_id != object->category_id;
        kinds += first && !hidden;
        *has_hidden |= hidden && !object->crowd && object->area >= LEAST_TESTED_AREA;
    }
    return kinds;
}

bool scenes_init(struct scenes *scenes, const struct classroom *classroom, struct status *status) {
    const struct coco_set *set = classroom->config->set;
    *scenes = (struct scenes){.classroom = classroom,
                              .weights = calloc(set->category_count + 1, sizeof(float)),
                              .lessons = calloc(set->image_count + 1, 2 * sizeof(int)),
                              .tests = calloc(MAX_TESTS, sizeof(int))};
    if (!scenes->weights || !scenes->lessons || !scenes->tests)
        return FAIL_MEMORY(status);
    weigh_categories(scenes, set);
    struct random random = {classroom->example_seed};
    for (int i = 0, testable = 0; i < set->image_count; i++) {
        bool has_hidden = false;
        int kinds = survey(scenes, &set->images[i], &has_hidden);
        if (has_hidden && ++testable % TEST_EVERY == 0 && scenes->test_count < MAX_TESTS) {
            scenes->tests[scenes->test_count++] = i;
            continue;
        }
        for (int turns = (kinds > 0) + (kinds >= MANY_KINDS); turns > 0; turns--) {
            int place = random_below(&random, ++scenes->lesson_count);
            scenes->lessons[scenes->lesson_count - 1] = scenes->lessons[place];
            scenes->lessons[place] = i;
        }
    }
    return scenes->lesson_count > 0 ||
           FAIL(status, STATUS_INVALID, "the data set has no object with a mask to train on");
}

void scenes_fini(struct scenes *scenes) {
    free(scenes->weights);
    free(scenes->lessons);
    free(scenes->tests);
}

static void shift_colours(struct image *image, int shift) {
    uint8_t *end = image->pixels + (size_t)image->width * image->height * 3;
    for (uint8_t *pixel = image->pixels; pixel < end; pixel += 3) {
        const uint8_t was[] = {pixel[0], pixel[1], pixel[2], pixel[0], pixel[1]};
        for (int c = 0; c < 3; c++)
            pixel[c] = was[c + shift];
    }
}

bool scenes_make(const struct scenes *scenes, int image, int64_t number, int frame_count,
                 bool always_strange, struct clip *clip, struct status *status) {
    const struct classroom *classroom = scenes->classroom;
    struct random random = random_fork(classroom->example_seed, number);
    bool strange = random_below(&random, 2) || always_strange;
    int shift = random_below(&random, 3);
    if (!clip_film(clip, classroom, &classroom->config->set->images[image], frame_count, strange,
                   random_next(&random), status))
        return false;
    for (int i = 0; strange && i < frame_count; i++)
        shift_colours(&clip->frames[i].image, shift);
    return true;
}

float scenes_weight(const struct scenes *scenes, const struct clip *clip, int object) {
    const struct coco_set *set = scenes->classroom->config->set;
    int category = 0;
    while (set->categories[category].name != clip->labels[object])
        category++;
    return scenes->weights[category];
}
