// Trains the one query that the frozen heads get with every unknown object.
#pragma once

#include "train/scenes.h"

// Adds it to the adapter. It depends on the heads, and not on the network that proposes.
bool unknown_query_train(struct classroom *classroom, const struct scenes *scenes,
                         struct status *status);
