// The result of a single image. Known masks may overlap, since there is no track to tell which is
// right. Unknown ones give way to them, as in a session.
#include <stdlib.h>

#include "sessions/tracking/tracker.h"
#include "sessions/tracking/unknown.h"
#include "sessions/values/catalog.h"

// An unknown instance with the first share of its mask on a better one is a copy, if it covers the
// second share of that. A smaller one stays: it may be a cup on a shelf.
static const float COPY_SHARE = 0.7f, COPIED_SHARE = 0.4f;

// Each array has room for every instance.
struct listing {
    const struct tracker_input *input;
    struct rle *rles;   // by instance; zeroed for one that is not listed
    struct mask *known; // those that unknown ones give way to
    int known_count;
    struct footprint *unknown; // of those listed
    int unknown_count;
};

static bool is_asked_for(const struct tracker_input *input, const struct instance *instance) {
    return options_want(input->options, instance->class_index) &&
           !class_is_gone(input->model, instance->class_index) &&
           instance->score >= (float)input->options->min_score;
}

static bool render_known(struct listing *listing, int index, struct status *status) {
    const struct tracker_input *input = listing->input;
    const struct instance *instance = &input->instances[index];
    bool listed = is_asked_for(input, instance);
    if (unknown_yields_to(instance, listed, input->model))
        listing->known[listing->known_count++] = instance->mask;
    return !listed ||
           mask_render(&instance->mask, input->width, input->height, &listing->rles[index], status);
}

static bool render_unknown(struct listing *listing, int index, struct status *status) {
    const struct tracker_input *input = listing->input;
    const struct instance *instance = &input->instances[index];
    struct footprint *footprint = &listing->unknown[listing->unknown_count];
    footprint_init(footprint, &instance->mask);
    bool listed = is_asked_for(input, instance) &&
                  unknown_is_free(footprint, listing->known, listing->known_count);
    for (int i = 0; listed && i < listing->unknown_count; i++)
        listed = !footprint_lies_on(footprint, &listing->unknown[i], COPY_SHARE) ||
                 !footprint_lies_on(&listing->unknown[i], footprint, COPIED_SHARE);
    if (!listed)
        return true;
    listing->unknown_count++;
    struct rle *rles = listing->rles;
    bool ok = mask_render(&instance->mask, input->width, input->height, &rles[index], status);
    for (int i = 0; ok && i < input->instance_count; i++)
        if (rles[i].runs && unknown_yields_to(&input->instances[i], true, input->model))
            ok = unknown_yield(&rles[index], &rles[i], status);
    return ok;
}

bool tracker_list_image(const struct tracker_input *input, struct result *result,
                        struct status *status) {
    const struct instance *instances = input->instances;
    size_t room = (size_t)input->instance_count + 1;
    *result = (struct result){.frame = -1,
                              .width = input->width,
                              .height = input->height,
                              .instances = calloc(room, sizeof *result->instances)};
    struct listing listing = {.input = input,
                              .rles = calloc(room, sizeof *listing.rles),
                              .known = calloc(room, sizeof *listing.known),
                              .unknown = calloc(room, sizeof *listing.unknown)};
    bool ok = (result->instances && listing.rles && listing.known && listing.unknown) ||
              FAIL_MEMORY(status);
    for (int i = 0; ok && i < input->instance_count; i++)
        ok = instances[i].class_index == ENGINE_UNKNOWN || render_known(&listing, i, status);
    for (int i = 0; ok && i < input->instance_count; i++)
        ok = instances[i].class_index != ENGINE_UNKNOWN || render_unknown(&listing, i, status);
    for (int i = 0; listing.rles && i < input->instance_count; i++) {
        if (ok && rle_area(&listing.rles[i]) > 0)
            result_add(result, 0, class_at(input->model, instances[i].class_index),
                       instances[i].score, &listing.rles[i]);
        rle_fini(&listing.rles[i]);
    }
    free(listing.rles);
    free(listing.known);
    free(listing.unknown);
    if (!ok)
        result_fini(result);
    return ok;
}
