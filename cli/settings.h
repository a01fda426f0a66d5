// From --set and --preset to options.
#pragma once

#include <jansson.h>

#include "cli/flags.h"
#include "sessions/values/options.h"

// Gives a new object of changes, as in sessions/values/options.h. Ranges and labels are checked
// later.
json_t *settings_parse(const struct flags *flags, struct status *status);

// Gives the options of a session that is to answer every frame of a file.
bool settings_check_session(const json_t *changes, const struct engine_info *model,
                            struct options *options, struct status *status);
