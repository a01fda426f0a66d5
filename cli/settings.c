#include "cli/settings.h"

#include <stdlib.h>
#include <string.h>

static bool add_setting(json_t *changes, const char *setting, struct status *status) {
    const char *equals = strchr(setting, '=');
    if (!equals)
        return FAIL(status, STATUS_INVALID, "--set takes NAME=VALUE, not \"%s\"", setting);
    char *name = strndup(setting, (size_t)(equals - setting));
    bool ok = name ? options_parse(changes, name, equals + 1, OPTIONS_SESSION, status)
                   : FAIL_MEMORY(status);
    free(name);
    return ok;
}

json_t *settings_parse(const struct flags *flags, struct status *status) {
    json_t *changes = json_object();
    bool ok = changes || FAIL_MEMORY(status);
    for (int i = 0; ok && i < flags->set.count; i++)
        ok = add_setting(changes, flags->set.items[i], status);
    if (ok && flags->preset == PRESET_PAPER && !json_object_get(changes, "preset"))
        ok = add_setting(changes, "preset=paper", status);
    if (ok)
        return changes;
    json_decref(changes);
    return NULL;
}

bool settings_check_session(const json_t *changes, const struct engine_info *model,
                            struct options *options, struct status *status) {
    options_init(options, model);
    if (json_object_get(changes, "source") || json_object_get(changes, "max_fps"))
        return FAIL(status, STATUS_INVALID,
                    "source and max_fps are for cameras; `visd track` takes a URL as its INPUT");
    return options_apply(options, changes, OPTIONS_SESSION, model, status) &&
           (options->mode == MODE_ORDERED ||
            FAIL(status, STATUS_INVALID, "mode=live would skip a file's frames; leave it out"));
}
