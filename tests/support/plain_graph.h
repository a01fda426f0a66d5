// What each operator means, written as plainly as possible, to hold a back end against.
#pragma once

#include "base/random.h"
#include "engine/graph/graph.h"

// A new weight in `weights`, of normal values.
struct node *plain_weight(struct graph *graph, struct tensors *weights, struct random *random,
                          struct shape shape, float deviation);

// Evaluates the graph node by node, in double precision and unfused, on random inputs. Then runs
// it as a program, and asserts that:
// - each output is within `tolerance` of that, as a share of the output's largest value;
// - a second run in the same workspace, inside a parallel region, gives the same bits.
// It takes over the graph. `name` goes into a failure's message.
void plain_graph_check(struct graph *graph, double tolerance, const char *name);
