// The half of visd eval that scores tracks on labelled videos.
#pragma once

#include "cli/command.h"
#include "proto/video_set.h"

// Fills the set's `found` from --results or by tracking, and prints the scores.
enum exit_status eval_videos(const struct flags *flags, struct video_set *set,
                             struct status *status);
