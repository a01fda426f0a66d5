// What the parts of visd bench share. Each kind of timing makes a report: a JSON object of plain
// values, with a list of rows under "operators" if there is a profile.
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "cli/flags.h"

enum { CLIP_MAX_FRAMES = 300 };

// The start of an input, as the files that a camera would post.
struct clip {
    const char *name;
    struct buffer frames[CLIP_MAX_FRAMES];
    int count;
};

struct bench {
    const struct flags *flags;
    json_t *options; // from --set
    struct clip *clips;
    int clip_count;
};

// One timing, which lasts as long as the flags say.
struct timing {
    const struct flags *flags;
    double started_ms;
    int64_t begun;           // frames
    struct buffer latencies; // doubles, in milliseconds
};

void timing_init(struct timing *timing, const struct flags *flags);
void timing_fini(struct timing *timing);
// Whether to begin `count` more frames, which then count as begun. The first call says yes.
bool timing_admit(struct timing *timing, int count);
// Notes that a frame is done.
void timing_add(struct timing *timing, double latency_ms);
size_t timing_count(const struct timing *timing);
// From the start until now.
double timing_frames_per_s(const struct timing *timing);
// The latency that this share of the frames did not exceed; 0 if there are none.
double timing_percentile_ms(struct timing *timing, double share);

// These leave a report unless they fail early; one that counts errors comes with a failure.
bool bench_engine(const struct bench *bench, json_t **report, struct status *status);
bool bench_cameras(const struct bench *bench, json_t **report, struct status *status);
