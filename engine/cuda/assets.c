// The GPU has a tree of all assets, and each holding a tree of those that it counts as a user of.
#include "engine/cuda/assets.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

struct asset {
    const struct asset_kind *kind;
    intptr_t key[ASSET_KEY_WORDS];
    struct gpu *gpu;
    void *value;
    int users;
};

static int compare(const void *a, const void *b) {
    return memcmp(a, b, offsetof(struct asset, gpu));
}

static struct asset *find(void *const *tree, const struct asset *wanted) {
    struct asset **found = tfind(wanted, tree, compare);
    return found ? *found : NULL;
}

static void let_go(void *item) {
    struct asset *asset = item;
    if (--asset->users > 0)
        return;
    tdelete(asset, &asset->gpu->assets, compare);
    if (asset->value)
        asset->kind->destroy(asset->value);
    free(asset);
}

static struct asset *hold(struct holding *holding, const struct asset *wanted, const void *subject,
                          struct status *status) {
    struct gpu *gpu = holding->gpu;
    struct asset *asset = find(&gpu->assets, wanted);
    bool is_new = !asset;
    if (is_new && (asset = malloc(sizeof *asset)))
        *asset = *wanted;
    if (!asset) {
        FAIL_MEMORY(status);
        return NULL;
    }
    asset->users++;
    if ((!is_new || asset->kind->make(gpu, subject, &asset->value, status)) &&
        ((tsearch(asset, &gpu->assets, compare) && tsearch(asset, &holding->assets, compare)) ||
         FAIL_MEMORY(status)))
        return asset;
    let_go(asset);
    return NULL;
}

bool assets_take(struct holding *holding, const struct asset_kind *kind,
                 const intptr_t key[ASSET_KEY_WORDS], const void *subject, void **value,
                 struct status *status) {
    struct asset wanted = {.kind = kind, .gpu = holding->gpu};
    memcpy(wanted.key, key, sizeof wanted.key);
    struct asset *asset = find(&holding->assets, &wanted);
    if (!asset && !(asset = hold(holding, &wanted, subject, status)))
        return false;
    *value = asset->value;
    return true;
}

void assets_drop(struct holding *holding) {
    tdestroy(holding->assets, let_go);
    holding->assets = NULL;
}
