// From the shared flags to a model.
#pragma once

#include <limits.h>

#include "cli/flags.h"
#include "engine/engine.h"

// Finds the folder of a model given by name, hub id or path, and downloads it if it is missing.
bool model_locate(const char *model, char folder[static PATH_MAX], struct status *status);

// What --model, --adapter, --precision and --threads ask for. It borrows `folder`.
struct engine_config model_config(const struct flags *flags, const char *folder);

// Locates the model and makes that engine.
struct engine *model_load(const struct flags *flags, struct status *status);
