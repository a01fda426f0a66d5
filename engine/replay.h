// A folder of what the engine found in pictures that it has seen before, so that a tracker can be
// tried on the same videos again and again without the network. Processes may share a folder.
#pragma once

#include "engine/engine.h"

// Like engine_run, but runs the engine only on the pictures that `folder` lacks for these heads and
// this precision, and adds those. The folder is made if it is missing. A job with track queries,
// or for unknown objects or taught classes, always runs, and is not added.
void replay_run(const char *folder, struct engine *engine, struct engine_job *const *jobs,
                int count);
