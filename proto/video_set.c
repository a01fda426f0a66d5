// What the layouts have in common. Each has a file of its own.
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/video_layout.h"

struct labelled_video *video_set_add(struct video_set *set, const char *name,
                                     struct status *status) {
    struct labelled_video *videos =
        reallocarray(set->videos, (size_t)set->video_count + 1, sizeof *videos);
    if (videos) {
        set->videos = videos;
        struct labelled_video *video = &videos[set->video_count++];
        *video = (struct labelled_video){.name = strdup(name)};
        if (video->name)
            return video;
    }
    FAIL_MEMORY(status);
    return NULL;
}

bool video_set_frames(struct labelled_video *video, int64_t count, struct status *status) {
    if (count < 1 || count > TRACING_MAX_FRAMES)
        return FAIL(status, STATUS_INVALID, "a video must have from 1 to %d frames",
                    TRACING_MAX_FRAMES);
    video->paths = calloc((size_t)count, sizeof *video->paths);
    video->frame_count = video->paths ? (int)count : 0;
    return video->paths || FAIL_MEMORY(status);
}

bool video_set_path(struct labelled_video *video, int frame, struct status *status,
                    const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&video->paths[frame], format, arguments) < 0)
        video->paths[frame] = NULL;
    va_end(arguments);
    return video->paths[frame] || FAIL_MEMORY(status);
}

static bool finish(struct video_set *set, bool ok) {
    for (int i = 0; i < set->video_count; i++) {
        tracing_sort(&set->videos[i].truth);
        tracing_sort(&set->videos[i].found);
    }
    if (!ok)
        video_set_fini(set);
    return ok;
}

bool video_set_load_folder(struct video_set *set, const char *path, struct status *status) {
    *set = (struct video_set){0};
    return !folder_exists(path) ||
           finish(set, davis_load(set, path, status) &&
                           (set->kind != VIDEO_SET_NONE || mot_load(set, path, status)));
}

bool video_set_read_json(struct video_set *set, const json_t *root, const char *file,
                         const char *image_folder, struct status *status) {
    *set = (struct video_set){0};
    return !json_object_get(root, "videos") || json_array_size(json_object_get(root, "images")) ||
           finish(set,
                  ytvis_read(set, root, file, image_folder, status) || FAIL_AT(status, "%s", file));
}

bool video_set_load_results(struct video_set *set, const char *path, struct status *status) {
    if (set->kind == VIDEO_SET_YTVIS)
        return finish(set, ytvis_load_results(set, path, status));
    bool ok = true;
    for (int i = 0; ok && i < set->video_count; i++)
        ok = set->kind == VIDEO_SET_DAVIS ? davis_load_results(&set->videos[i], path, status)
                                          : mot_load_results(set, &set->videos[i], path, status);
    return finish(set, ok);
}

void video_set_thin(struct video_set *set, int every) {
    for (struct labelled_video *video = set->videos; video < set->videos + set->video_count;
         video++) {
        int kept = 0;
        for (int frame = 0; frame < video->frame_count; frame++) {
            if (frame % every == 0)
                video->paths[kept++] = video->paths[frame];
            else
                free(video->paths[frame]);
        }
        video->frame_count = kept;
        tracing_thin(&video->truth, every);
        tracing_thin(&video->found, every);
    }
}

// Sets write "tennis_racket" and "Tennis racket".
static bool is_same_name(const char *a, const char *b) {
    for (; *a && *b; a++, b++)
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b) &&
            !(strchr(" _", *a) && strchr(" _", *b)))
            return false;
    return *a == *b;
}

static int find_category(const struct coco_set *catalog, const char *name) {
    for (int i = 0; i < catalog->category_count; i++)
        if (is_same_name(catalog->categories[i].name, name))
            return catalog->categories[i].id;
    return -1;
}

static int ytvis_class_of(const struct coco_set *catalog, const char *label) {
    // COCO's names, and what YouTube-VIS and OVIS call them. UVO has the one class "object".
    static const char *const synonyms[][2] = {
        {"car", "sedan"},   {"car", "vehical"},          {"truck", "vehical"},
        {"bus", "vehical"}, {"motorcycle", "motorbike"}, {"frisbee", "flying_disc"},
    };
    int id = find_category(catalog, label);
    for (size_t i = 0; id < 0 && i < COUNT_OF(synonyms); i++)
        if (is_same_name(label, synonyms[i][0]))
            id = find_category(catalog, synonyms[i][1]);
    return id < 0 && catalog->category_count == 1 ? find_category(catalog, "object") : id;
}

static bool labels_cars(const struct video_set *set) {
    for (int i = 0; i < set->video_count; i++)
        for (int k = 0; k < set->videos[i].truth.track_count; k++)
            if (set->videos[i].truth.tracks[k].class_id == VIDEO_CLASS_CAR)
                return true;
    return false;
}

int video_set_class_of(const struct video_set *set, const char *label) {
    if (set->kind == VIDEO_SET_YTVIS)
        return ytvis_class_of(&set->catalog, label);
    if (set->kind == VIDEO_SET_DAVIS)
        return VIDEO_CLASS_ANY;
    if (is_same_name(label, "person") || is_same_name(label, "pedestrian"))
        return VIDEO_CLASS_PERSON;
    return is_same_name(label, "car") && labels_cars(set) ? VIDEO_CLASS_CAR : -1;
}

const char *video_set_label_of(const struct video_set *set, int class_id) {
    if (set->kind == VIDEO_SET_YTVIS)
        return set->catalog.categories[coco_set_find_category(&set->catalog, class_id)].name;
    return class_id == VIDEO_CLASS_PERSON ? "person" : class_id == VIDEO_CLASS_CAR ? "car" : NULL;
}

bool video_set_or_stills_load(struct video_set *videos, struct coco_set *stills, const char *path,
                              const char *image_folder, struct status *status) {
    if (!video_set_load_folder(videos, path, status))
        return false;
    if (videos->kind != VIDEO_SET_NONE)
        return true;
    char file[PATH_MAX];
    json_t *root = coco_file_load(path, file, status);
    bool ok =
        root && video_set_read_json(videos, root, file, image_folder, status) &&
        (videos->kind != VIDEO_SET_NONE || coco_set_read(stills, root, file, image_folder, status));
    json_decref(root);
    return ok;
}

void video_set_fini(struct video_set *set) {
    for (int i = 0; i < set->video_count; i++) {
        struct labelled_video *video = &set->videos[i];
        for (int frame = 0; frame < video->frame_count; frame++)
            free(video->paths[frame]);
        free(video->paths);
        free(video->name);
        tracing_fini(&video->truth);
        tracing_fini(&video->found);
    }
    free(set->videos);
    coco_set_fini(&set->catalog);
    *set = (struct video_set){0};
}
