#include "sessions/tracking/unknown.h"

#include <math.h>

// How many proposals may get a mask: the first number at the model's own min_score, which keeps
// their cost under 15% of a frame's, and more at a lower one.
static const float USUAL_PROPOSALS = 12, MOST_PROPOSALS = 64;

static const float KEEPING_SHARE = 0.5f; // of min_score
// Under this share of the model's min_score, a known instance is a mere guess.
static const float GUESS_SHARE = 0.5f;
static const float MOST_SHARE_ON_KNOWN = 0.4f;

float unknown_min_score(const struct options *options) {
    return KEEPING_SHARE * (float)options->min_score;
}

void unknown_aim(struct engine_job *job, const struct options *options,
                 const struct engine_info *model, bool is_frame) {
    if (!options->unknown)
        return;
    float eagerness = fmaxf(model->min_score / fmaxf((float)options->min_score, 1e-3f), 1);
    job->max_unknown = (int)roundf(fminf(USUAL_PROPOSALS * eagerness, MOST_PROPOSALS));
    job->min_unknown_score = is_frame ? unknown_min_score(options) : (float)options->min_score;
    bool wants_known = false;
    for (int i = 0; i < model->class_count; i++)
        wants_known |= options->classes[i];
    job->min_score = wants_known ? MIN(job->min_score, model->min_score) : model->min_score;
    job->wanted = NULL;
}

bool unknown_yields_to(const struct instance *instance, bool is_listed,
                       const struct engine_info *model) {
    return instance->class_index != ENGINE_UNKNOWN &&
           instance->score >= (is_listed ? GUESS_SHARE : 1) * model->min_score;
}

bool unknown_is_free(const struct footprint *footprint, const struct mask *known, int known_count) {
    return footprint_share_on(footprint, known, known_count) < MOST_SHARE_ON_KNOWN;
}

bool unknown_yield(struct rle *mask, const struct rle *known, struct status *status) {
    if (rle_overlap(mask, known) == 0)
        return true;
    struct rle whole = *mask;
    bool ok = rle_subtract(mask, &whole, known, status);
    rle_fini(&whole);
    return ok;
}
