// Variables are filled in after parsing, so their values need no escaping and cannot add options.
// jansson keeps no positions, but it keeps members in order, so the nth is found again by counting.
#include "server/cameras_file.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "proto/json_file.h"
#include "sessions/service.h"

enum { MAX_FILE_BYTES = 16 << 20 };

// Counted from 1; an `option` of 0 is the camera's own name.
struct place {
    int camera, option;
};

// `text` is valid JSON, where each colon outside a string follows a member's name.
static int line_of(const char *text, struct place wanted) {
    struct place place = {0};
    int line = 1, depth = 0;
    for (bool quoted = false; *text && memcmp(&place, &wanted, sizeof place) != 0; text++) {
        line += *text == '\n';
        quoted ^= *text == '"';
        if (quoted)
            text += *text == '\\';
        else if (*text == ':' && depth == 1)
            place = (struct place){place.camera + 1, 0};
        else if (*text == ':' && depth == 2)
            place.option++;
        else
            depth += (*text == '{' || *text == '[') - (*text == '}' || *text == ']');
    }
    return line;
}

static bool append_variable(struct buffer *expanded, const char *name, size_t length,
                            struct status *status) {
    char copy[128];
    snprintf(copy, sizeof copy, "%.*s", (int)length, name);
    const char *value = getenv(copy);
    if (!value)
        return FAIL(status, STATUS_INVALID, "the variable %s is not set", copy);
    buffer_printf(expanded, "%s", value);
    return true;
}

static bool expand_string(json_t *string, struct status *status) {
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    struct buffer expanded = {0};
    const char *text = json_string_value(string);
    bool ok = true;
    for (const char *mark = strstr(text, "${"); ok && mark; mark = strstr(text, "${")) {
        size_t length = strspn(mark + 2, letters);
        buffer_append(&expanded, text, (size_t)(mark - text));
        ok = length > 0 && mark[2 + length] == '}'
                 ? append_variable(&expanded, mark + 2, length, status)
                 : FAIL(status, STATUS_INVALID, "${ must be followed by a variable's name and }");
        text = mark + 2 + length + ok;
    }
    buffer_printf(&expanded, "%s", text);
    ok = ok && (!expanded.failed || FAIL_MEMORY(status)) &&
         (json_string_set(string, expanded.size > 0 ? (const char *)expanded.data : "") == 0 ||
          FAIL(status, STATUS_INVALID, "a variable's value is not UTF-8"));
    buffer_fini(&expanded);
    return ok;
}

// NOLINTNEXTLINE(misc-no-recursion): jansson limits the depth
static bool expand(json_t *value, struct status *status) {
    const char *name;
    json_t *member;
    json_object_foreach (value, name, member)
        if (!expand(member, status))
            return false;
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!expand(json_array_get(value, i), status))
            return false;
    return !json_is_string(value) || expand_string(value, status);
}

const char *cameras_file_owner(const json_t *camera) {
    const char *owner = json_string_value(json_object_get(camera, "owner"));
    return owner ? owner : SERVICE_DEFAULT_OWNER;
}

static bool check_owner(const json_t *owner, struct status *status) {
    return (json_is_string(owner) && service_is_id(json_string_value(owner))) ||
           FAIL(status, STATUS_INVALID, "owner must be the name of a key");
}

// Only the store knows the taught labels, so of such a list this checks the form, and the PUT the
// rest.
static bool check_option(struct options *options, const json_t *change,
                         const struct engine_info *model, struct status *status) {
    struct options unused;
    if (model->is_teachable && json_array_size(json_object_get(change, "classes")) > 0)
        return options_restore(&unused, change, model, status);
    return options_apply(options, change, OPTIONS_SESSION, model, status);
}

// Applies the options one at a time, to learn which is wrong.
static bool check_camera(json_t *camera, const struct engine_info *model, struct place *place,
                         struct status *status) {
    struct options options;
    options_init(&options, model);
    const char *name;
    json_t *value;
    json_object_foreach (camera, name, value) {
        place->option++;
        json_t *change = json_pack("{s:O}", name, value);
        bool ok = (change || FAIL_MEMORY(status)) && expand(value, status) &&
                  (strcmp(name, "owner") == 0 ? check_owner(value, status)
                                              : check_option(&options, change, model, status));
        json_decref(change);
        if (!ok)
            return false;
    }
    place->option = 0;
    return options.source[0] ||
           FAIL(status, STATUS_INVALID, "a camera is an object of options with a \"source\"");
}

static bool check_cameras(json_t *cameras, const struct engine_info *model, struct place *place,
                          struct status *status) {
    if (!json_is_object(cameras))
        return FAIL(status, STATUS_INVALID,
                    "it must be an object from session ids to options, such as {\"door\": "
                    "{\"source\": \"rtsp://10.0.0.7/main\"}}");
    const char *id;
    json_t *camera;
    json_object_foreach (cameras, id, camera) {
        *place = (struct place){place->camera + 1, 0};
        if (!service_check_id(id, status))
            return false;
        if (!check_camera(camera, model, place, status))
            return FAIL_AT(status, "%s", id);
    }
    return true;
}

static json_t *parse(const char *path, const char *text, const struct engine_info *model,
                     struct status *status) {
    json_t *cameras = json_file_parse(path, text, false, status);
    if (!cameras)
        return NULL;
    struct place place = {0};
    if (check_cameras(cameras, model, &place, status))
        return cameras;
    status_locate(status, "%s:%d", path, line_of(text, place));
    json_decref(cameras);
    return NULL;
}

json_t *cameras_file_load(const char *path, const struct engine_info *model,
                          struct status *status) {
    struct buffer contents = {0};
    const char *text = file_read_text(path, MAX_FILE_BYTES, &contents, status);
    json_t *cameras = text ? parse(path, text, model, status) : NULL;
    buffer_fini(&contents);
    return cameras;
}
