// Models from the Hugging Face hub, in the cache that huggingface_hub uses too. Configured by its
// variables: HF_ENDPOINT, HF_HOME, HF_HUB_CACHE, HF_HUB_OFFLINE and HF_TOKEN.
#pragma once

#include <limits.h>

#include "base/status.h"

struct hub_model {
    const char *id;             // "owner/name"
    const char *revision;       // a commit, a branch or a tag
    const char *weights_sha256; // what model.safetensors must hash to; NULL to trust the hub
};

// Whether `text` has the form "owner/name".
bool hub_is_id(const char *text);

// Gives the folder that holds config.json and model.safetensors, after downloading and checking
// whichever is missing. With both cached it uses no network, writes nothing and reads neither.
// Several processes may fetch one model at once.
bool hub_fetch(const struct hub_model *model, char folder[static PATH_MAX], struct status *status);
