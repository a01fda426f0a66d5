// ROVIS's track queries on a frozen DETR. They take a pass of their own through the last layers of
// the decoder, which the adapter changes by a low rank. They see the static queries and are not
// seen by them, so detection stays the checkpoint's.
//
// Each predicts its own class and box. It also says which static query, if any, has found its
// object, and may adopt that one's answer, which is the more exact.
#pragma once

#include "engine/models/detr_family.h"
#include "engine/models/scores.h"

bool detr_tracks_are_trained(const struct tensors *adapter);

// From the memory, the static queries and what detr_tracks_guide makes, to the tracks' own
// answers and their affinities. With `random`, it creates the weights that the adapter lacks.
void detr_tracks_graph(struct model *model, const struct detr_config *config, struct graph *graph,
                       const struct graph *encode, const struct graph *decode, int slots,
                       struct random *random);

// Works out from the boxes where each track should look, and points the graph's other inputs into
// one block, which the caller frees. NULL when out of memory. `found` is from scores_detect.
float *detr_tracks_guide(const struct model *model, const struct graph *graph,
                         const struct track_query *tracks, int track_count,
                         const struct detection *found, int found_count, void **ports);

// Writes the place in `found` of the detection that each track adopts, or -1.
bool detr_tracks_adopt(const struct model *model, const float *affinities, int track_count,
                       const struct detection *found, int found_count, int *adopted,
                       struct status *status);

// Marks the detections that tracks adopt, and appends the other tracks' own answers. Returns how
// many there are then, or -1 when out of memory.
int detr_tracks_answer(const struct model *model, const struct engine_job *job, void *const *ports,
                       struct detection *found, int found_count);
