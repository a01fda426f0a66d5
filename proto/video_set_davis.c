// DAVIS: Annotations/[480p/]<video>/<frame>.png, whose palette index is an object's id, beside
// JPEGImages/[480p/]<video>/<frame>.jpg. Results are such PNGs, in <video>/<frame>.png.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "proto/image.h"
#include "proto/video_layout.h"

enum { DAVIS_FPS = 24, VOID_INDEX = 255, INDEX_COUNT = 256 };

// Makes a mask for each index but 0, in one walk down the columns.
static bool split_indices(const struct index_map *map, struct rle masks[INDEX_COUNT],
                          struct status *status) {
    for (int x = 0; x < map->width; x++) {
        const uint8_t *column = map->indices + x;
        for (int top = 0, bottom = 0; top < map->height; top = bottom) {
            uint8_t index = column[(size_t)top * map->width];
            while (bottom < map->height && column[(size_t)bottom * map->width] == index)
                bottom++;
            uint32_t start = (uint32_t)x * (uint32_t)map->height;
            struct rle *mask = &masks[index];
            if (index > 0 && !((mask->runs || rle_init(mask, map->width, map->height, status)) &&
                               rle_add_span(mask, start + top, start + bottom, status)))
                return false;
        }
    }
    return true;
}

static bool add_masks(struct labelled_video *video, struct tracing *tracing, int frame,
                      const struct index_map *map, struct status *status) {
    if (video->width == 0) {
        video->width = map->width;
        video->height = map->height;
    }
    if (map->width != video->width || map->height != video->height)
        return FAIL(status, STATUS_INVALID, "it is %dx%d, but the video is %dx%d", map->width,
                    map->height, video->width, video->height);

    struct rle masks[INDEX_COUNT] = {0};
    bool ok = split_indices(map, masks, status);
    for (int index = 1; index < INDEX_COUNT; index++) {
        struct mark mark = {.frame = frame, .mask = masks[index]};
        if (index == VOID_INDEX && tracing == &video->truth)
            mark.role = MARK_REGION;
        if (ok && mark.mask.runs)
            ok = (mark.track = tracing_track(tracing, index, VIDEO_CLASS_ANY, status)) >= 0;
        if (ok && mark.mask.runs)
            ok = tracing_add(tracing, mark, status);
        else
            rle_fini(&mark.mask);
    }
    return ok;
}

static bool load_frame(struct labelled_video *video, struct tracing *tracing, int frame,
                       const char *path, struct status *status) {
    struct buffer file = {0};
    struct index_map map = {0};
    bool ok = file_read(path, IMAGE_MAX_FILE_BYTES, &file, status) &&
              ((image_decode_indices(file.data, file.size, &map, status) &&
                add_masks(video, tracing, frame, &map, status)) ||
               FAIL_AT(status, "%s", path));
    free(map.indices);
    buffer_fini(&file);
    return ok;
}

static int stem_length(const char *name) {
    return (int)(strrchr(name, '.') - name);
}

static bool load_video(struct video_set *set, const char *labels, const char *images,
                       const char *name, struct status *status) {
    struct path folder = path_join(labels, name);
    struct folder frames = {0};
    struct labelled_video *video = video_set_add(set, name, status);
    bool ok = video && folder_init(&frames, folder.text, "png", status) &&
              (video_set_frames(video, frames.count, status) || FAIL_AT(status, "%s", folder.text));
    for (int i = 0; ok && i < frames.count; i++) {
        const char *file = frames.entries[i]->d_name;
        video->fps = DAVIS_FPS;
        ok = video_set_path(video, i, status, "%s/%s/%.*s.jpg", images, name, stem_length(file),
                            file) &&
             load_frame(video, &video->truth, i, path_join(folder.text, file).text, status);
    }
    folder_fini(&frames);
    return ok;
}

// The part of the set in the usual resolution.
static struct path find_part(const char *folder, const char *part) {
    static const char *const resolutions[] = {"480p", "Full-Resolution"};
    struct path place = path_join(folder, part);
    for (size_t i = 0; i < COUNT_OF(resolutions); i++)
        if (folder_exists(path_join(place.text, resolutions[i]).text))
            return path_join(place.text, resolutions[i]);
    return place;
}

bool davis_load(struct video_set *set, const char *folder, struct status *status) {
    struct path labels = find_part(folder, "Annotations_unsupervised");
    struct path images = find_part(folder, "JPEGImages");
    if (!folder_exists(labels.text))
        labels = find_part(folder, "Annotations");
    if (!folder_exists(labels.text))
        return true;

    struct folder names;
    bool ok = folder_init(&names, labels.text, NULL, status);
    for (int i = 0; ok && i < names.count; i++) {
        const char *name = names.entries[i]->d_name;
        if (folder_exists(path_join(labels.text, name).text)) {
            set->kind = VIDEO_SET_DAVIS;
            ok = load_video(set, labels.text, images.text, name, status);
        }
    }
    folder_fini(&names);
    return ok;
}

bool davis_load_results(struct labelled_video *video, const char *folder, struct status *status) {
    bool ok = true;
    for (int i = 0; ok && i < video->frame_count; i++) {
        const char *image = strrchr(video->paths[i], '/') + 1;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s/%.*s.png", folder, video->name, stem_length(image),
                 image);
        ok = load_frame(video, &video->found, i, path, status);
    }
    return ok;
}
