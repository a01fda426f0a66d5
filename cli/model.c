// A model is named in one of three ways, tried in this order: a name that visd knows, a folder
// that exists, a hub id.
#include "cli/model.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/macros.h"
#include "proto/hub.h"

// The first is pinned, because the built-in heads were trained on exactly these weights.
static const struct {
    const char *name;
    struct hub_model source;
} known_models[] = {
    {"detr-r50",
     {"facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
      "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81"}},
    {"mask2former-tiny", {"facebook/mask2former-swin-tiny-coco-instance", "main", NULL}},
    {"mask2former-small", {"facebook/mask2former-swin-small-coco-instance", "main", NULL}},
    {"mask2former-base", {"facebook/mask2former-swin-base-coco-instance", "main", NULL}},
    {"mask2former-large", {"facebook/mask2former-swin-large-coco-instance", "main", NULL}},
};

bool model_locate(const char *model, char folder[static PATH_MAX], struct status *status) {
    for (size_t i = 0; i < COUNT_OF(known_models); i++)
        if (strcmp(model, known_models[i].name) == 0)
            return hub_fetch(&known_models[i].source, folder, status);

    struct stat about;
    if (realpath(model, folder) && stat(folder, &about) == 0)
        return S_ISDIR(about.st_mode) ||
               FAIL(status, STATUS_INVALID,
                    "%s is a file; name the folder that holds config.json and model.safetensors",
                    model);

    char id[PATH_MAX];
    const char *at = strchrnul(model, '@');
    snprintf(id, sizeof id, "%.*s", (int)(at - model), model);
    if (!hub_is_id(id))
        return FAIL(status, STATUS_NOT_FOUND,
                    "the model \"%s\" is not %s, a folder, or a hub id such as %s", model,
                    known_models[0].name, known_models[0].source.id);
    struct hub_model source = {.id = id, .revision = *at ? at + 1 : "main"};
    return hub_fetch(&source, folder, status) ||
           FAIL_AT(status, "not a folder, so taken for a hub id");
}

struct engine_config model_config(const struct flags *flags, const char *folder) {
    return (struct engine_config){.model_name = flags->model,
                                  .model_folder = folder,
                                  .adapter_path = flags->adapter,
                                  .device = flags->device,
                                  .cuda_plugin = flags->cuda_plugin,
                                  .precision = (enum precision)flags->precision,
                                  .threads = (int)flags->threads};
}

struct engine *model_load(const struct flags *flags, struct status *status) {
    char folder[PATH_MAX] = "";
    struct engine_config config = model_config(flags, folder);
    return model_locate(flags->model, folder, status) ? engine_create(&config, status) : NULL;
}
