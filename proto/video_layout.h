// What the files behind proto/video_set.h share. Nothing else includes this.
#pragma once

#include "proto/folder.h"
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
