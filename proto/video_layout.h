// What the files behind proto/video_set.h share. Nothing else includes this.
#pragma once

#include <dirent.h>

#include "proto/video_set.h"

// The first two leave the set's kind alone if the folder is not theirs.
bool davis_load(struct video_set *set, const char *folder, struct status *status);
bool mot_load(struct video_set *set, const char *folder, struct status *status);
bool ytvis_read(struct video_set *set, const json_t *root, const char *file,
                const char *image_folder, struct status *status);

bool davis_load_results(struct labelled_video *video, const char *folder, struct status *status);
bool mot_load_results(const struct video_set *set, struct labelled_video *video, const char *path,
                      struct status *status);
bool ytvis_load_results(struct video_set *set, const char *path, struct status *status);

// Appends a zeroed video with a copy of `name`. The pointer holds until the next call.
struct labelled_video *video_set_add(struct video_set *set, const char *name,
                                     struct status *status);

// Makes room for the paths, which are NULL until video_set_path gives them.
bool video_set_frames(struct labelled_video *video, int64_t count, struct status *status);
bool video_set_path(struct labelled_video *video, int frame, struct status *status,
                    const char *format, ...) __attribute__((format(printf, 4, 5)));

// The names in a folder that end in `suffix` and are not hidden, in natural order.
struct listing {
    struct dirent **entries;
    int count;
};

bool listing_init(struct listing *listing, const char *folder, const char *suffix,
                  struct status *status);
void listing_fini(struct listing *listing);

// A path that is too long is cut, and then names nothing.
struct place {
    char text[PATH_MAX];
};

struct place place_in(const char *folder, const char *name);
bool is_folder(const char *path);
