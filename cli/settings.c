#include "cli/settings.h"

#include <stdlib.h>
#include <string.h>

#include "sessions/options.h"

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
    if (ok)
        return changes;
    json_decref(changes);
    return NULL;
}
