// What is costly to make, and the same for many routines: weights on the GPU, and cuDNN's plans.
// Each is made when it is first asked for, and lives for as long as a routine holds it. So the
// cache is bounded as the routines are, and no key outlives the tensor that it names.
#pragma once

#include "engine/cuda/gpu.h"

// What one routine holds. Zeroed but for the GPU, it is empty.
struct holding {
    struct gpu *gpu;
    void *assets;
};

enum { ASSET_KEY_WORDS = 12 };

struct asset_kind {
    // It may leave `value` NULL, to note that there is no such thing.
    bool (*make)(struct gpu *gpu, const void *subject, void **value, struct status *status);
    void (*destroy)(void *value);
};

// Finds the asset of this kind and key, or makes it of `subject`.
bool assets_take(struct holding *holding, const struct asset_kind *kind,
                 const intptr_t key[ASSET_KEY_WORDS], const void *subject, void **value,
                 struct status *status);
void assets_drop(struct holding *holding);
