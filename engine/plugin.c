// A library that has been loaded stays so: CUDA's leave threads and exit handlers behind.
#include "engine/plugin.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"

static const char FILE_NAME[] = "libvisd-cuda.so";

// Beside the program, as it is built, or else where `make install` puts it.
static bool find_plugin(char path[static PATH_MAX], struct status *status) {
    char program[PATH_MAX] = "";
    const char *folder = realpath("/proc/self/exe", program) ? dirname(program) : "/";
    static const char *const places[] = {"", "/../lib/visd"};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        snprintf(path, PATH_MAX, "%s%s/%s", folder, places[i], FILE_NAME);
        if (access(path, F_OK) == 0)
            return true;
    }
    return FAIL(status, STATUS_UNSUPPORTED,
                "%s is neither in %s nor in ../lib/visd from there; make builds it where it finds "
                "nvcc and cuDNN",
                FILE_NAME, folder);
}

// Asked first, because CUDA's libraries take 200 MB even where they are of no use.
static bool has_driver(struct status *status) {
    return dlopen("libcuda.so.1", RTLD_LAZY) ||
           FAIL(status, STATUS_NOT_FOUND, "there is no NVIDIA driver (%s)", dlerror());
}

static const struct plugin *load(const char *path, struct status *status) {
    char found[PATH_MAX];
    if (path && !realpath(path, found)) {
        FAIL(status, STATUS_IO, "cannot open %s: %m", path);
        return NULL;
    }
    if (!path && !(has_driver(status) && find_plugin(found, status)))
        return NULL;

    void *library = dlopen(found, RTLD_NOW);
    const struct plugin *plugin = library ? dlsym(library, PLUGIN_ENTRY) : NULL;
    if (!plugin)
        FAIL(status, STATUS_IO, "cannot load the CUDA plug-in: %s", dlerror());
    else if (strcmp(plugin->version, VISD_VERSION) != 0 || plugin->layout != PLUGIN_LAYOUT)
        FAIL(status, STATUS_UNSUPPORTED, "%s is from another build of visd; run make again", found);
    else
        return plugin;
    return NULL;
}

struct backend *plugin_open(const char *path, int ordinal, enum precision precision,
                            struct status *status) {
    const struct plugin *plugin = load(path, status);
    return plugin ? plugin->open(ordinal, precision, status) : NULL;
}
