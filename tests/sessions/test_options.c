#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/rig.h"

TestSuite(options, .timeout = 60);

static const struct engine_class classes[] = {
    {1, "person"}, {3, "car"}, {17, "cat"}, {18, "dog"}, {77, "cell phone"}};
static const struct engine_info model = {.classes = classes, .class_count = 5, .min_score = 0.6f};

static bool apply(struct options *options, const char *text, struct status *status) {
    json_t *changes = json_of(text);
    bool ok = options_apply(options, changes, OPTIONS_SESSION, &model, status);
    json_decref(changes);
    return ok;
}

static void expect_equal(json_t *actual, const char *text) {
    json_t *expected = json_of(text);
    cr_assert(json_equal(actual, expected), "%s", json_dumps(actual, 0));
    json_decref(expected);
    json_decref(actual);
}

Test(options, text_is_read_by_type_and_null_resets) {
    const char *pairs[][2] = {{"classes", "Cell Phone , dog"},
                              {"min_score", ".25"},
                              {"size", "320"},
                              {"fps", "29.97"},
                              {"tracker", "iou"},
                              {"mode", "live"}};
    struct options options;
    struct status status;
    json_t *changes = json_object();
    options_init(&options, &model);
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        cr_assert(options_parse(changes, pairs[i][0], pairs[i][1], OPTIONS_SESSION, &status));
    cr_assert(options_apply(&options, changes, OPTIONS_SESSION, &model, &status));
    expect_equal(options_save(&options, &model),
                 "{'classes': ['dog', 'cell phone'], 'min_score': 0.25, 'size': 320, "
                 "'fps': 29.97, 'tracker': 'iou', 'mode': 'live'}");
    cr_assert(!options_parse(changes, "size", "64", OPTIONS_SESSION, &status));
    cr_assert_str_eq(status.detail, "size is given twice");

    cr_assert(apply(&options, "{'classes': null, 'min_score': null, 'mode': null}", &status));
    cr_assert(options.classes[0]);
    expect_equal(options_describe(&options, &model),
                 "{'classes': null, 'min_score': 0.6, 'tracker': 'iou', 'fps': 29.97, "
                 "'lost_ms': 2000, 'max_tracks': 256, 'size': 320, 'keyframes': 'auto', "
                 "'mask': 'rle', 'mode': 'ordered', 'zones': [], 'lines': [], 'ttl_s': 86400, "
                 "'source': null, 'max_fps': 10, 'preset': 'default', 'track_nms': 'plain', "
                 "'joint_nms': 'plain', 'track_answers': 'adopted', 'unknown': false}");
    json_decref(changes);
}

Test(options, a_bad_value_is_named_and_changes_nothing) {
    const char *cases[][2] = {
        {"{'fps': 5, 'size': 31}", "size must be a whole number from 32 to 1280"},
        {"{'size': 64.5}", "size must be a whole"},
        {"{'size': 4294967360}", "size must be a whole"},
        {"{'ttl_s': '60'}", "ttl_s must be a whole number from 1 to 31536000"},
        {"{'min_score': true}", "min_score must be a number from 0 to 1"},
        {"{'fps': 0}", "fps must be"},
        {"{'mask': 'png'}", "mask must be one of: rle, polygon, none"},
        {"{'keyframes': 'some'}", "keyframes must be one of: all, auto"},
        {"{'classes': []}", "classes must be a list"},
        {"{'classes': 'dog'}", "classes must be a list"},
        {"{'classes': [18]}", "classes must be a list"},
        {"{'classes': ['dog', 'persn']}", "\"persn\"; the nearest are person, "},
        {"{'classes': ['phone']}", "the nearest are cell phone, "},
        {"{'zone': null}", "unknown option \"zone\"; the options are classes, "},
        {"[]", "must be a JSON object"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct options options;
        struct status status;
        options_init(&options, &model);
        cr_assert(!apply(&options, cases[i][0], &status), "%s", cases[i][0]);
        cr_assert(strstr(status.detail, cases[i][1]), "%s", status.detail);
        cr_assert(options.given == 0 && options.fps == 25 && options.classes[0]);
    }
}

Test(options, a_switch_takes_any_case_and_a_list_has_a_limit) {
    struct options options;
    struct status status;
    struct buffer labels = {0};
    json_t *changes = json_object();
    for (int i = 0; i < 10 * OPTIONS_MAX_CLASSES; i++)
        buffer_append(&labels, "dog,", 4);
    cr_assert(options_parse(changes, "unknown", "False", OPTIONS_IMAGE, &status) &&
              options_parse(changes, "classes", (char *)labels.data, OPTIONS_IMAGE, &status));
    cr_assert(json_is_false(json_object_get(changes, "unknown")));
    options_init(&options, &model);
    cr_assert(!options_apply(&options, changes, OPTIONS_IMAGE, &model, &status));
    cr_assert_str_eq(status.detail, "classes may list at most 2049 labels");
    json_decref(changes);
    buffer_fini(&labels);
}

Test(options, bad_text_is_named) {
    const char *pairs[][2] = {{"size", "big"},  {"size", NULL},   {"fps", "nan"},
                              {"fps", "1e999"}, {"mask", "\xff"}, {"classes", "\xff"},
                              {"sise", "64"}};
    json_t *changes = json_object();
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        struct status status;
        struct options options;
        options_init(&options, &model);
        json_object_clear(changes);
        cr_assert(!options_parse(changes, pairs[i][0], pairs[i][1], OPTIONS_SESSION, &status) ||
                  !options_apply(&options, changes, OPTIONS_SESSION, &model, &status));
        cr_assert(status.code == STATUS_INVALID && strstr(status.detail, pairs[i][0]));
    }
    json_decref(changes);
}

Test(options, another_model_drops_the_labels_that_it_lacks) {
    struct options options;
    struct status status;
    json_t *saved = json_of("{'classes': ['zebra', 'dog']}");
    cr_assert(options_restore(&options, saved, &model, &status));
    expect_equal(options_save(&options, &model), "{'classes': ['dog']}");
    json_decref(saved);
}
