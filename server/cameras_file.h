// The file that --cameras names: a JSON object from session ids to their options, each with a
// `source` and perhaps an `owner`. In any text among the options, ${NAME} stands for that variable
// of the environment.
#pragma once

#include "sessions/values/options.h"

// Returns the object with the variables filled in, if a PUT would take each of its members, given
// that their labels have been taught. A failure names the path and the line, and quotes no
// password.
json_t *cameras_file_load(const char *path, const struct engine_info *model, struct status *status);

// Whose session one member of that object is.
const char *cameras_file_owner(const json_t *camera);
