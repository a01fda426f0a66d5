#include "proto/json_file.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "proto/json_parse.h"

json_t *json_file_parse(const char *path, const char *text, bool may_quote, struct status *status) {
    json_t *root;
    json_error_t error;
    if (json_parse(&root, text, strlen(text), JSON_REJECT_DUPLICATES, &error, status) && !root)
        status_set(status, STATUS_INVALID, "%s:%d:%d: not JSON in UTF-8: %s", path, error.line,
                   error.column, may_quote ? error.text : json_error_unquoted(&error));
    return root;
}

json_t *json_file_load(const char *path, size_t max_bytes, struct status *status) {
    struct buffer contents = {0};
    const char *text = file_read_text(path, max_bytes, &contents, status);
    json_t *root = text ? json_file_parse(path, text, true, status) : NULL;
    buffer_fini(&contents);
    return root;
}

const char *json_error_unquoted(json_error_t *error) {
    char *quotation = strstr(error->text, " near '");
    if (quotation)
        *quotation = '\0';
    return error->text;
}

bool json_read_integer(const json_t *record, const char *key, int64_t min, int64_t max,
                       int64_t *integer, struct status *status) {
    const json_t *value = json_object_get(record, key);
    if (!value)
        return FAIL(status, STATUS_INVALID, "\"%s\" is missing", key);
    double real = json_real_value(value);
    bool whole_real = json_is_real(value) && real == floor(real) && fabs(real) < 0x1p53;
    *integer = whole_real ? (int64_t)real : json_integer_value(value);
    if ((whole_real || json_is_integer(value)) && *integer >= min && *integer <= max)
        return true;
    return FAIL(status, STATUS_INVALID, "\"%s\" must be an integer from %" PRId64 " to %" PRId64,
                key, min, max);
}
