// Measures what int8 needs to know of the base: for each value that may be stored in 8 bits, each
// channel's range and mean.
#pragma once

#include "engine/cpu/program.h"
#include "engine/models/model.h"
#include "proto/coco.h"

// Runs the base on some of the set's images, stretched to side x side, and adds the results to the
// model's adapter.
bool ranges_measure(struct cpu *cpu, struct model *model, const struct coco_set *set, int side,
                    int threads, struct status *status);
