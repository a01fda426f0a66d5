// The cases of test_operators.c, for another back end. Every operator has one.
#pragma once

#include "engine/graph/graph.h"

// The channels of the small map must be a multiple of 19, and those of the large one of 5.
void operator_cases_set_maps(struct shape small, struct shape large);

// Adds case `i` to the graph, and returns its result, or NULL past the last case. Its values are
// `weights`, which are named "0", "1" and so on, and are the same in a graph of any type.
struct node *operator_case(size_t i, struct graph *graph, struct tensors *weights,
                           const char **name);
