// From --set to options.
#pragma once

#include <jansson.h>

#include "cli/flags.h"

// Gives a new object of changes, as in sessions/options.h. Ranges and labels are checked later.
json_t *settings_parse(const struct flags *flags, struct status *status);
