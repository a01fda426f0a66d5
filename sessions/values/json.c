#include "sessions/values/json.h"

#include <math.h>

// At 15 digits a rounded number prints as it was meant: 0.98, not 0.97999999999999998.
enum { DUMP_FLAGS = JSON_COMPACT | JSON_REAL_PRECISION(15) };

json_t *json_push(json_t *array, json_t *value) {
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *json_put(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *json_join(json_t *object, json_t *more_members) {
    if (json_object_update_new(object, more_members) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *json_plain_number(double number) {
    bool whole = fabs(number) <= 0x1p53 && number == floor(number);
    return whole ? json_integer((json_int_t)number) : json_real(number);
}

json_t *json_frame_number(int64_t frame) {
    return frame < 0 ? json_null() : json_integer(frame);
}

json_t *json_class_id(int class_id) {
    return class_id < 0 ? json_null() : json_integer(class_id);
}

const char *json_member_as_text(json_t *object, void *member, struct status *status) {
    json_t *value = json_object_iter_value(member);
    if (json_is_boolean(value))
        return json_is_true(value) ? "true" : "false";
    if (json_is_number(value)) {
        value = json_sprintf("%.17g", json_number_value(value));
        if (json_object_iter_set_new(object, member, value) != 0) {
            FAIL_MEMORY(status);
            return NULL;
        }
    }
    if (!json_is_string(value))
        FAIL(status, STATUS_INVALID, "%.100s must be a number or a string",
             json_object_iter_key(member));
    return json_string_value(value);
}

double round_to(double number, int decimals) {
    double scale = pow(10, decimals), whole = trunc(number);
    return whole + round((number - whole) * scale) / scale;
}

static int append(const char *bytes, size_t size, void *text) {
    buffer_append(text, bytes, size);
    return 0;
}

bool json_write(json_t *document, struct buffer *text, struct status *status) {
    bool ok = document && json_dump_callback(document, append, text, DUMP_FLAGS) == 0;
    json_decref(document);
    return (ok && !text->failed) || FAIL_MEMORY(status);
}
