// YouTube-VIS, OVIS and UVO: COCO's format with videos for images. An annotation or a result is a
// whole track, with a mask or null for each frame.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/coco_mask.h"
#include "proto/image.h"
#include "proto/json_file.h"
#include "proto/video_layout.h"

// These sets label every fifth frame of 30 a second, and state no rate.
enum { YTVIS_FPS = 6 };

static bool read_paths(struct labelled_video *video, const json_t *names, const char *folder,
                       struct status *status) {
    bool ok = video_set_frames(video, (int64_t)json_array_size(names), status);
    for (int i = 0; ok && i < video->frame_count; i++) {
        const char *name = json_string_value(json_array_get(names, (size_t)i));
        ok = name ? (video->paths[i] = coco_image_path(folder, name)) || FAIL_MEMORY(status)
                  : FAIL(status, STATUS_INVALID, "file_names[%d] must be a string", i);
    }
    return ok;
}

static bool read_video(struct video_set *set, const json_t *record, const char *folder,
                       struct status *status) {
    int64_t id = 0, width = 0, height = 0;
    if (!json_read_integer(record, "id", 0, INT64_MAX, &id, status) ||
        !json_read_integer(record, "width", 1, IMAGE_MAX_SIDE, &width, status) ||
        !json_read_integer(record, "height", 1, IMAGE_MAX_SIDE, &height, status))
        return false;
    char name[24];
    snprintf(name, sizeof name, "%" PRId64, id);
    struct labelled_video *video = video_set_add(set, name, status);
    if (!video)
        return false;
    video->id = id;
    video->width = (int)width;
    video->height = (int)height;
    video->fps = YTVIS_FPS;
    return read_paths(video, json_object_get(record, "file_names"), folder, status);
}

static int compare_videos(const void *a, const void *b) {
    const struct labelled_video *first = a, *second = b;
    return (first->id > second->id) - (first->id < second->id);
}

static bool read_videos(struct video_set *set, const json_t *records, const char *folder,
                        struct status *status) {
    for (size_t i = 0; i < json_array_size(records); i++)
        if (!read_video(set, json_array_get(records, i), folder, status))
            return FAIL_AT(status, "videos[%zu]", i);
    qsort(set->videos, (size_t)set->video_count, sizeof *set->videos, compare_videos);
    for (int i = 1; i < set->video_count; i++)
        if (set->videos[i].id == set->videos[i - 1].id)
            return FAIL(status, STATUS_INVALID, "two videos have the id %s", set->videos[i].name);
    return true;
}

static bool read_masks(const struct labelled_video *video, struct tracing *tracing, int track,
                       const json_t *masks, struct status *status) {
    if (json_array_size(masks) != (size_t)video->frame_count)
        return FAIL(status, STATUS_INVALID,
                    "\"segmentations\" must list a mask or null for each of the video's %d frames",
                    video->frame_count);
    for (int frame = 0; frame < video->frame_count; frame++) {
        const json_t *mask = json_array_get(masks, (size_t)frame);
        struct mark mark = {.frame = frame, .track = track};
        if (json_is_null(mask) || (json_is_array(mask) && json_array_size(mask) == 0))
            continue;
        if (!coco_mask_read(&mark.mask, video->width, video->height, mask, status) ||
            !tracing_add(tracing, mark, status))
            return FAIL_AT(status, "segmentations[%d]", frame);
    }
    return true;
}

static bool read_result(const json_t *record, struct traced_track *track, struct status *status) {
    int64_t class_id = 0;
    if (!json_read_integer(record, "category_id", 0, INT_MAX, &class_id, status))
        return false;
    const json_t *score = json_object_get(record, "score");
    track->class_id = (int)class_id;
    track->score = json_number_value(score);
    return json_is_number(score) || FAIL(status, STATUS_INVALID, "\"score\" must be a number");
}

static bool read_track(struct video_set *set, const json_t *record, bool is_result,
                       struct status *status) {
    struct labelled_video key = {0};
    if (!json_read_integer(record, "video_id", 0, INT64_MAX, &key.id, status))
        return false;
    struct labelled_video *video =
        bsearch(&key, set->videos, (size_t)set->video_count, sizeof key, compare_videos);
    if (!video)
        return FAIL(status, STATUS_INVALID, "the set has no video with the id %" PRId64, key.id);

    struct tracing *tracing = is_result ? &video->found : &video->truth;
    struct traced_track track = {.id = tracing->track_count};
    bool ok = is_result
                  ? read_result(record, &track, status)
                  : coco_read_label(&set->catalog, record, &track.class_id, &track.crowd, status);
    int index = ok ? tracing_track(tracing, track.id, track.class_id, status) : -1;
    if (index < 0)
        return false;
    tracing->tracks[index] = track;
    return read_masks(video, tracing, index, json_object_get(record, "segmentations"), status);
}

bool ytvis_read(struct video_set *set, const json_t *root, const char *file,
                const char *image_folder, struct status *status) {
    const json_t *categories = json_object_get(root, "categories");
    const json_t *videos = json_object_get(root, "videos");
    const json_t *annotations = json_object_get(root, "annotations");
    if (json_array_size(videos) == 0 || json_array_size(categories) == 0 ||
        !json_is_array(annotations))
        return FAIL(status, STATUS_INVALID,
                    "a YouTube-VIS set needs the lists \"videos\" and \"categories\", not empty, "
                    "and \"annotations\"");

    set->kind = VIDEO_SET_YTVIS;
    const json_t *names = json_object_get(json_array_get(videos, 0), "file_names");
    const char *name = json_string_value(json_array_get(names, 0));
    char *folder = image_folder ? strdup(image_folder) : coco_find_images(file, name ? name : "");
    bool ok = (folder || FAIL_MEMORY(status)) &&
              coco_read_categories(&set->catalog, categories, status) &&
              read_videos(set, videos, folder, status);
    free(folder);
    for (size_t i = 0; ok && i < json_array_size(annotations); i++)
        ok = read_track(set, json_array_get(annotations, i), false, status) ||
             FAIL_AT(status, "annotations[%zu]", i);
    return ok;
}

bool ytvis_load_results(struct video_set *set, const char *path, struct status *status) {
    json_t *root = json_file_load(path, COCO_MAX_FILE_BYTES, status);
    bool ok = root && (json_is_array(root) ||
                       FAIL(status, STATUS_INVALID, "%s: results must be a list of tracks", path));
    for (size_t i = 0; ok && i < json_array_size(root); i++)
        ok = read_track(set, json_array_get(root, i), true, status) ||
             FAIL_AT(status, "%s: results[%zu]", path, i);
    json_decref(root);
    return ok;
}
