// A set is read whole and checked whole, so that a bad record stops a run before it starts. An
// error names the file and the record, as in "instances.json: annotations[12]: ...".
#include "proto/coco.h"

#include <inttypes.h>
#include <libavutil/base64.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "proto/coco_mask.h"
#include "proto/folder.h"
#include "proto/image.h"
#include "proto/json_file.h"

// Counts the JSON files in a folder, and leaves the path of one of them in `file`.
static int count_json_files(const char *path, char file[static PATH_MAX]) {
    struct folder folder;
    struct status ignored;
    int count = folder_init(&folder, path, "json", &ignored) ? folder.count : 0;
    if (count > 0)
        memcpy(file, path_join(path, folder.entries[count - 1]->d_name).text, PATH_MAX);
    folder_fini(&folder);
    return count;
}

static bool find_file(const char *path, char file[static PATH_MAX], struct status *status) {
    struct stat about;
    if (stat(path, &about) != 0)
        return FAIL_FILE(status, path);
    snprintf(file, PATH_MAX, "%s", path);
    if (!S_ISDIR(about.st_mode))
        return true;

    int count = count_json_files(path_join(path, "annotations").text, file);
    if (count == 0)
        count = count_json_files(path, file);
    if (count == 0)
        return FAIL(status, STATUS_NOT_FOUND, "%s: no .json file here or in annotations/", path);
    return count == 1 || FAIL(status, STATUS_INVALID, "%s holds %d .json files; name one, as in %s",
                              path, count, file);
}

char *coco_image_path(const char *folder, const char *name) {
    char *path = NULL;
    bool is_absolute = name[0] == '/';
    if (asprintf(&path, "%s%s%s", is_absolute ? "" : folder, is_absolute ? "" : "/", name) < 0)
        return NULL;
    for (char *c = path + strlen(path) - strlen(name); *c; c++)
        if (*c == '\\')
            *c = '/';
    return path;
}

// A file called instances_val2017.json also points to folders called val2017.
char *coco_find_images(const char *file, const char *name) {
    static const struct {
        const char *place;
        bool by_split;
        const char *below;
    } candidates[] = {
        {"/", true, ""},
        {"/images/", true, ""},
        {"/../", true, ""},
        {"/../images/", true, ""},
        {"/images", false, ""},
        {"", false, ""},
        {"/../images", false, ""},
        {"/..", false, ""},
        {"/JPEGImages", false, ""},
        {"/", true, "/JPEGImages"},
    };
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", file);
    const char *base = dirname(copy), *split = file + strlen(file);
    while (split > file && split[-1] != '_' && split[-1] != '/')
        split--;

    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        struct buffer folder = {0};
        int split_length = candidates[i].by_split ? (int)strcspn(split, ".") : 0;
        buffer_printf(&folder, "%s%s%.*s%s", base, candidates[i].place, split_length, split,
                      candidates[i].below);
        char *path = folder.failed ? NULL : coco_image_path((char *)folder.data, name);
        bool found = path && access(path, F_OK) == 0;
        free(path);
        if (found)
            return (char *)folder.data;
        buffer_fini(&folder);
    }
    return strdup(base);
}

static const char *read_text(const json_t *record, const char *key, struct status *status) {
    const char *text = json_string_value(json_object_get(record, key));
    if (!text)
        status_set(status, STATUS_INVALID, "\"%s\" must be a string", key);
    return text;
}

static int compare_categories(const void *a, const void *b) {
    const struct coco_category *first = a, *second = b;
    return (first->id > second->id) - (first->id < second->id);
}

static int compare_images(const void *a, const void *b) {
    const struct coco_image *first = a, *second = b;
    return (first->id > second->id) - (first->id < second->id);
}

int coco_set_find_category(const struct coco_set *set, int64_t id) {
    if (set->category_count == 0) // and so there is no array, which bsearch must have
        return -1;
    struct coco_category key = {.id = (int)id};
    const struct coco_category *found =
        bsearch(&key, set->categories, (size_t)set->category_count, sizeof key, compare_categories);
    return found && found->id == id ? (int)(found - set->categories) : -1;
}

// The image that an annotation or a result belongs to.
static struct coco_image *read_owner(const struct coco_set *set, const json_t *record,
                                     struct status *status) {
    struct coco_image key = {0};
    if (!json_read_integer(record, "image_id", 0, INT64_MAX, &key.id, status))
        return NULL;
    struct coco_image *image =
        bsearch(&key, set->images, (size_t)set->image_count, sizeof key, compare_images);
    if (!image)
        status_set(status, STATUS_INVALID, "the set has no image with the id %" PRId64, key.id);
    return image;
}

static bool read_category(struct coco_category *category, const json_t *record,
                          struct status *status) {
    int64_t id = 0;
    const char *name = read_text(record, "name", status);
    if (!name || !json_read_integer(record, "id", 0, INT_MAX, &id, status))
        return false;
    *category = (struct coco_category){(int)id, strdup(name)};
    return category->name || FAIL_MEMORY(status);
}

bool coco_read_categories(struct coco_set *set, const json_t *records, struct status *status) {
    size_t count = json_array_size(records);
    set->categories = calloc(count, sizeof *set->categories);
    if (!set->categories)
        return FAIL_MEMORY(status);
    set->category_count = (int)count;
    for (size_t i = 0; i < count; i++)
        if (!read_category(&set->categories[i], json_array_get(records, i), status))
            return FAIL_AT(status, "categories[%zu]", i);

    qsort(set->categories, count, sizeof *set->categories, compare_categories);
    for (size_t i = 1; i < count; i++)
        if (set->categories[i].id == set->categories[i - 1].id)
            return FAIL(status, STATUS_INVALID, "two categories have the id %d",
                        set->categories[i].id);
    return true;
}

static bool read_data(struct buffer *bytes, const json_t *data, struct status *status) {
    size_t room = AV_BASE64_DECODE_SIZE(json_string_length(data)) + 3;
    if (!buffer_reserve(bytes, room))
        return FAIL_MEMORY(status);
    int size = json_is_string(data)
                   ? av_base64_decode(bytes->data, json_string_value(data), (int)room)
                   : -1;
    bytes->size = MAX(size, 0);
    return size > 0 || FAIL(status, STATUS_INVALID, "\"data\" must be a picture's file in base64");
}

static bool read_image(struct coco_image *image, const json_t *record, const char *folder,
                       struct status *status) {
    int64_t width = 0, height = 0;
    const char *name = read_text(record, "file_name", status);
    if (!name || !json_read_integer(record, "id", 0, INT64_MAX, &image->id, status) ||
        !json_read_integer(record, "width", 1, IMAGE_MAX_SIDE, &width, status) ||
        !json_read_integer(record, "height", 1, IMAGE_MAX_SIDE, &height, status))
        return false;
    image->width = (int)width;
    image->height = (int)height;

    image->path = coco_image_path(folder, name);
    const json_t *data = json_object_get(record, "data");
    return (image->path || FAIL_MEMORY(status)) &&
           (!data || read_data(&image->bytes, data, status));
}

static bool read_images(struct coco_set *set, const json_t *records, const char *folder,
                        struct status *status) {
    size_t count = json_array_size(records);
    set->images = calloc(count, sizeof *set->images);
    if (!set->images)
        return FAIL_MEMORY(status);
    set->image_count = (int)count;
    for (size_t i = 0; i < count; i++)
        if (!read_image(&set->images[i], json_array_get(records, i), folder, status))
            return FAIL_AT(status, "images[%zu]", i);

    qsort(set->images, count, sizeof *set->images, compare_images);
    for (size_t i = 1; i < count; i++)
        if (set->images[i].id == set->images[i - 1].id)
            return FAIL(status, STATUS_INVALID, "two images have the id %" PRId64,
                        set->images[i].id);
    return true;
}

// The list is full whenever its length is a power of two, or zero.
static struct coco_annotation *append_annotation(struct coco_image *image) {
    size_t count = (size_t)image->annotation_count;
    if ((count & (count - 1)) == 0) {
        void *grown =
            reallocarray(image->annotations, MAX(2 * count, 1), sizeof *image->annotations);
        if (!grown)
            return NULL;
        image->annotations = grown;
    }
    return &image->annotations[image->annotation_count++];
}

bool coco_read_label(const struct coco_set *set, const json_t *record, int *category_id,
                     bool *crowd, struct status *status) {
    int64_t id = 0, mark = 0;
    if (!json_read_integer(record, "category_id", 0, INT_MAX, &id, status))
        return false;
    if (coco_set_find_category(set, id) < 0)
        return FAIL(status, STATUS_INVALID, "the set has no category with the id %" PRId64, id);
    const json_t *given = json_object_get(record, "iscrowd");
    bool ok = !given || json_is_null(given) || json_is_boolean(given) ||
              json_read_integer(record, "iscrowd", 0, 1, &mark, status);
    *category_id = (int)id;
    *crowd = mark || json_is_true(given);
    return ok;
}

static bool read_annotation(struct coco_set *set, const json_t *record, struct status *status) {
    struct coco_annotation label = {0};
    struct coco_image *image = read_owner(set, record, status);
    if (!image || !coco_read_label(set, record, &label.category_id, &label.crowd, status))
        return false;
    struct coco_annotation *annotation = append_annotation(image);
    if (!annotation)
        return FAIL_MEMORY(status);
    *annotation = label;
    if (!coco_mask_read(&annotation->mask, image->width, image->height,
                        json_object_get(record, "segmentation"), status))
        return false;
    const json_t *area = json_object_get(record, "area");
    annotation->area =
        json_is_number(area) ? json_number_value(area) : (double)rle_area(&annotation->mask);
    return !area || json_is_null(area) || json_is_number(area) ||
           FAIL(status, STATUS_INVALID, "\"area\" must be a number");
}

static bool read_set(struct coco_set *set, const json_t *root, const char *file,
                     const char *image_folder, struct status *status) {
    const json_t *categories = json_object_get(root, "categories");
    const json_t *images = json_object_get(root, "images");
    const json_t *annotations = json_object_get(root, "annotations");
    if (json_array_size(images) == 0 || json_array_size(categories) == 0 ||
        !json_is_array(annotations))
        return FAIL(status, STATUS_INVALID,
                    "a COCO set needs the lists \"images\" and \"categories\", not empty, and "
                    "\"annotations\"");

    const char *name = json_string_value(json_object_get(json_array_get(images, 0), "file_name"));
    char *folder = image_folder ? strdup(image_folder) : coco_find_images(file, name ? name : "");
    set->path = strdup(file);
    bool ok = ((folder && set->path) || FAIL_MEMORY(status)) &&
              coco_read_categories(set, categories, status) &&
              read_images(set, images, folder, status);
    free(folder);
    for (size_t i = 0; ok && i < json_array_size(annotations); i++)
        ok = read_annotation(set, json_array_get(annotations, i), status) ||
             FAIL_AT(status, "annotations[%zu]", i);
    return ok;
}

json_t *coco_file_load(const char *path, char file[static PATH_MAX], struct status *status) {
    return find_file(path, file, status) ? json_file_load(file, COCO_MAX_FILE_BYTES, status) : NULL;
}

bool coco_set_read(struct coco_set *set, const json_t *root, const char *file,
                   const char *image_folder, struct status *status) {
    *set = (struct coco_set){0};
    if (read_set(set, root, file, image_folder, status))
        return true;
    coco_set_fini(set);
    return FAIL_AT(status, "%s", file);
}

void coco_set_fini(struct coco_set *set) {
    for (int i = 0; i < set->image_count; i++) {
        struct coco_image *image = &set->images[i];
        for (int j = 0; j < image->annotation_count; j++)
            rle_fini(&image->annotations[j].mask);
        free(image->annotations);
        free(image->path);
        buffer_fini(&image->bytes);
    }
    for (int i = 0; i < set->category_count; i++)
        free(set->categories[i].name);
    free(set->path);
    free(set->images);
    free(set->categories);
    *set = (struct coco_set){0};
}

static const json_t *box_of(const json_t *record) {
    const json_t *box = json_object_get(record, "bbox");
    return json_array_size(box) == 4 ? box : NULL;
}

static bool read_detection(struct coco_detection *detection, const struct coco_set *set,
                           const json_t *record, bool by_box, struct status *status) {
    int64_t category_id = 0;
    const struct coco_image *image = read_owner(set, record, status);
    if (!image || !json_read_integer(record, "category_id", 0, INT_MAX, &category_id, status))
        return false;
    const json_t *score = json_object_get(record, "score");
    if (!json_is_number(score))
        return FAIL(status, STATUS_INVALID, "\"score\" must be a number");

    *detection = (struct coco_detection){.image_index = (int)(image - set->images),
                                         .category_id = (int)category_id,
                                         .score = json_number_value(score)};
    if (!coco_mask_read(&detection->mask, image->width, image->height,
                        json_object_get(record, "segmentation"), status))
        return false;
    const json_t *box = by_box ? box_of(record) : NULL;
    detection->area =
        box ? json_number_value(json_array_get(box, 2)) * json_number_value(json_array_get(box, 3))
            : (double)rle_area(&detection->mask);
    return true;
}

static bool read_results(struct coco_results *results, const struct coco_set *set,
                         const json_t *records, struct status *status) {
    if (!json_is_array(records))
        return FAIL(status, STATUS_INVALID, "a results file must be a list of detections");
    results->detections = calloc(json_array_size(records) + 1, sizeof *results->detections);
    if (!results->detections)
        return FAIL_MEMORY(status);
    results->count = json_array_size(records);

    bool by_box = box_of(json_array_get(records, 0));
    for (size_t i = 0; i < results->count; i++)
        if (!read_detection(&results->detections[i], set, json_array_get(records, i), by_box,
                            status))
            return FAIL_AT(status, "results[%zu]", i);
    return true;
}

bool coco_results_load(struct coco_results *results, const struct coco_set *set, const char *path,
                       struct status *status) {
    *results = (struct coco_results){0};
    json_t *root = json_file_load(path, COCO_MAX_FILE_BYTES, status);
    bool ok = root && (read_results(results, set, root, status) || FAIL_AT(status, "%s", path));
    json_decref(root);
    if (!ok)
        coco_results_fini(results);
    return ok;
}

void coco_results_fini(struct coco_results *results) {
    for (size_t i = 0; i < results->count; i++)
        rle_fini(&results->detections[i].mask);
    free(results->detections);
    *results = (struct coco_results){0};
}
