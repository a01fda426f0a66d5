#include "engine/models/settings.h"

#include <stdlib.h>
#include <string.h>

#include "proto/json_parse.h"

static bool read_size(json_t *json, const char *key, int *size, struct status *status) {
    json_int_t value = json_integer_value(json);
    if (value < 1 || value > SETTINGS_MAX_SIZE)
        return FAIL(status, STATUS_INVALID, "%s must be a whole number from 1 to %d", key,
                    SETTINGS_MAX_SIZE);
    *size = (int)value;
    return true;
}

bool settings_read_sizes(json_t *json, const struct size_setting *sizes, size_t count,
                         struct status *status) {
    for (const struct size_setting *size = sizes; size < sizes + count; size++) {
        json_t *value = json_object_get(json, size->key);
        *size->value = size->usual;
        if ((value || !size->usual) && !read_size(value, size->key, size->value, status))
            return false;
    }
    return true;
}

bool settings_read_list(json_t *json, const char *key, int *values, size_t count,
                        struct status *status) {
    json_t *list = json_object_get(json, key);
    if (list && json_array_size(list) != count)
        return FAIL(status, STATUS_UNSUPPORTED, "%s must be a list of %zu numbers", key, count);
    for (size_t i = 0; list && i < count; i++)
        if (!read_size(json_array_get(list, i), key, &values[i], status))
            return false;
    return true;
}

static bool refuse(const char *key, json_t *given, json_t *wanted, struct status *status) {
    const size_t style = JSON_ENCODE_ANY | JSON_REAL_PRECISION(6);
    char *texts[] = {json_dumps(given, style), json_dumps(wanted, style)};
    if (texts[0] && texts[1])
        FAIL(status, STATUS_UNSUPPORTED, "%s is %.80s, and only %s is supported", key, texts[0],
             texts[1]);
    else
        FAIL_MEMORY(status);
    free(texts[0]);
    free(texts[1]);
    return false;
}

bool settings_expect(json_t *json, const char *wanted, struct status *status) {
    json_t *settings = NULL, *value;
    bool ok = json_parse(&settings, wanted, strlen(wanted), 0, NULL, status);
    const char *key;
    json_object_foreach (settings, key, value) {
        json_t *given = json_object_get(json, key);
        if (ok && given && !json_is_null(given) && !json_equal(given, value))
            ok = refuse(key, given, value, status);
    }
    json_decref(settings);
    return ok;
}
