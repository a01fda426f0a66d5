// OW-VISFormer's protocol: a file splits the classes of a YouTube-VIS set into two tasks, and each
// group of classes is scored apart. All the unknown ones count as one class.
#pragma once

#include "base/buffer.h"
#include "proto/video_set.h"

enum split_group { SPLIT_UNKNOWN, SPLIT_FIRST, SPLIT_SECOND };

// A zeroed one splits nothing.
struct split {
    int task;                 // 1 or 2
    enum split_group *groups; // by the set's category, as far as they are known in this task
};

bool split_load(struct split *split, const struct video_set *set, const char *path, int task,
                struct status *status);
void split_fini(struct split *split);

// Whether one of the set's class ids is not to be named in this task.
bool split_hides(const struct split *split, const struct video_set *set, int class_id);
// Whether the set has any such class.
bool split_hides_any(const struct split *split, const struct video_set *set);

// Appends a table of AP and AR-1. It merges the unknown classes of the set's tracks; a found track
// is unknown too if its class is none of the set's, and at most 0.
bool split_write_scores(const struct split *split, struct video_set *set, struct buffer *table,
                        struct status *status);
