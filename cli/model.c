#include "cli/model.h"

#include <stdlib.h>

#include "base/file.h"

bool model_locate(const char *model, char folder[static PATH_MAX], struct status *status) {
    return realpath(model, folder) || FAIL_FILE(status, model);
}

struct engine *model_load(const struct flags *flags, struct status *status) {
    char folder[PATH_MAX];
    if (!model_locate(flags->model, folder, status))
        return NULL;
    struct engine_config config = {.model_name = flags->model,
                                   .model_folder = folder,
                                   .adapter_path = flags->adapter,
                                   .precision = (enum precision)flags->precision,
                                   .threads = (int)flags->threads};
    return engine_create(&config, status);
}
