// Reading an object of config.json. transformers may leave out a setting that has its default.
#pragma once

#include <jansson.h>

#include "base/status.h"

enum { SETTINGS_MAX_SIZE = 1 << 14 };

struct size_setting {
    const char *key;
    int *value;
    int usual; // 0 if it must be there
};

bool settings_read_sizes(json_t *json, const struct size_setting *sizes, size_t count,
                         struct status *status);
// A list of `count` sizes. Where it is absent, `values` stay as they are.
bool settings_read_list(json_t *json, const char *key, int *values, size_t count,
                        struct status *status);

// Fails unless each setting of `wanted`, a JSON object's text, is absent or has that value.
bool settings_expect(json_t *json, const char *wanted, struct status *status);
