// The CUDA back end is a plug-in, so that visd links no CUDA library and starts without them. The
// plug-in has one entry, and calls back the few functions of visd that engine/cuda/cuda.mk exports.
#pragma once

#include "base/version.h"
#include "engine/backend.h"
#include "engine/engine.h"

// The two share structs, so they must come from one source. These are what changes most.
#define PLUGIN_LAYOUT                                                                              \
    ((unsigned)(OP_COUNT << 20 | sizeof(struct node) << 10 | sizeof(struct backend)))
#define PLUGIN_ENTRY "visd_cuda_plugin_1"

struct plugin {
    const char *version; // VISD_VERSION
    unsigned layout;     // PLUGIN_LAYOUT
    struct backend *(*open)(int ordinal, enum precision precision, struct status *status);
};

// Loads the plug-in at `path`, or with NULL the one that came with this program, and opens a GPU.
// STATUS_NOT_FOUND means that the machine has no NVIDIA driver or no such GPU.
struct backend *plugin_open(const char *path, int ordinal, enum precision precision,
                            struct status *status);
