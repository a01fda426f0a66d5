// The parts of a job that need no model.
#include <math.h>
#include <stdlib.h>

#include "engine/engine.h"

float engine_job_min_score(const struct engine_job *job, const struct instance *instance) {
    if (instance->class_index == ENGINE_UNKNOWN)
        return job->min_unknown_score;
    return instance->track ? job->min_track_score : job->min_score;
}

void engine_job_fini(struct engine_job *job) {
    free(job->instances);
    free(job->logits);
    job->instances = NULL;
    job->logits = NULL;
    job->instance_count = 0;
}

static int nearest_side(double length) {
    return MAX((int)lround(length / ENGINE_SIDE_STEP), 1) * ENGINE_SIDE_STEP;
}

void engine_input_size(int width, int height, int short_side, int *input_width, int *input_height) {
    double side = nearest_side(short_side);
    double scale = fmin(side / MIN(width, height), 2 * side / MAX(width, height));
    *input_width = nearest_side(width * scale);
    *input_height = nearest_side(height * scale);
}
