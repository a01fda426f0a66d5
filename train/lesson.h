// One view's share of a training step: which of its queries the heads look at, what they should
// have answered, and the gradient of how far off they were. One thread works on a lesson at a time.
#pragma once

#include "train/losses.h"
#include "train/views.h"

enum { LESSON_SIZE = 8 }; // queries

// The training graph's ports, after the model's.
enum {
    PORT_BY_LOGITS = PORT_COUNT, // the loss's gradient by each output
    PORT_BY_QUALITY,
    PORT_BY_EMBEDDING,
    PORT_BY_WEIGHTS, // and by each of the adapter's tensors, in their order
};

struct lesson_scores {
    float mask_loss, quality_loss;
    float iou_sum; // over each object's best query
    int iou_count;
};

struct lesson {
    const struct program *program;
    void **ports;
    struct workspace workspace, outputs;

    const struct view *view;
    const struct example *examples[LESSON_SIZE]; // all NULL if the view has none
    float weights[LESSON_SIZE];
    struct box windows[LESSON_SIZE];
    float *queries; // LESSON_SIZE x query_size
    int query_size;

    float by_logits[LESSON_SIZE][HEADS_MASK_CELLS], by_quality[LESSON_SIZE];
    float by_embedding[LESSON_SIZE][ENGINE_EMBEDDING_SIZE];
    struct lesson_scores scores;
};

// The heads and their backward pass, for one view. It creates the weights that the adapter lacks.
struct program *lesson_program_create(struct cpu *cpu, struct model *model,
                                      const struct graph *encode, struct random *random,
                                      struct status *status);

// `lesson` is zeroed.
bool lesson_init(struct lesson *lesson, const struct program *program, const struct model *model,
                 struct status *status);
void lesson_fini(struct lesson *lesson);

// Chooses queries. Two views of a pair that get the same `pair_seed` choose the same objects.
void lesson_choose(struct lesson *lesson, const struct view *view, uint64_t pair_seed,
                   struct random *random);

// Runs the heads, and scores the masks and qualities.
bool lesson_forward(struct lesson *lesson, struct status *status);
// Lists the embeddings for loss_contrast, which fills in their gradients. Returns how many.
int lesson_list_sightings(struct lesson *lesson, struct sighting *sightings);
// Leaves the gradients at the ports from PORT_BY_WEIGHTS on.
bool lesson_backward(struct lesson *lesson, struct status *status);
