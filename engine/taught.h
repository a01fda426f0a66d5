// Classes that are learnt from a few examples: how they are fitted, and how their instances get on
// with those of the model's own classes. Safe on any thread.
#pragma once

#include "engine/engine.h"
#include "engine/looks.h"

enum {
    TAUGHT_MAX_SEEN_AS = 6,
    TAUGHT_MAX_FOUND = 48, // in one frame
};

#define TAUGHT_NEEDS                                                                               \
    "this model cannot learn classes; that takes a DETR whose adapter has the parts of visd "      \
    "train --learn unknown and --learn looks"

// All floats, so that an adapter can hold it as a tensor.
struct taught_class {
    // A look's product with these says how much it is like that part: about 1 for an example's.
    float weights[LOOK_PARTS][LOOK_SIZE];
    float aspect, aspect_variance;
    float boxed;                       // the share of its studies that are
    float seen_as[TAUGHT_MAX_SEEN_AS]; // the classes that it refines, and then ENGINE_UNKNOWN
};

// A class that a job looks for.
struct sought {
    int class_index;
    const struct taught_class *class;
};

struct taught_sample {
    const struct study *study;
    int class; // into the classes that are fitted
};

// Fits classes that each have a sample, against each other, the rest of their pictures, and the
// model's exemplars.
bool taught_fit(struct taught_class *classes, int class_count, const struct taught_sample *samples,
                int sample_count, const struct engine_info *model, struct status *status);

// Of a job that studies an example, once it has its instances.
int taught_seen_as(const struct engine_job *job);

// Decides between each of a job's instances that was found by its look, and those of other classes
// that are the same object. It may change their number, and leaves them unsorted.
void taught_settle(struct engine_job *job, const struct sought *sought, int sought_count,
                   float sure_score);

// Changes the logits of a mask over `box`, whose object is worn by a larger one, or lies on it.
void taught_put_on_top(float *logits, const struct mask *mask, struct box box);
