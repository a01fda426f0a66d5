// visd pull: fetches a model ahead of time, as for an image that will run with no network.
#include "cli/command.h"
#include "cli/model.h"

static enum exit_status run(const struct flags *flags, struct status *status) {
    char folder[PATH_MAX];
    if (!model_locate(flags->operand ? flags->operand : flags->model, folder, status))
        return EXIT_FAILED;
    puts(folder);
    return EXIT_DONE;
}

const struct command command_pull = {
    .name = "pull",
    .id = COMMAND_PULL,
    .operand = "[MODEL]",
    .summary = "download a model",
    .details = "Downloads a model into the Hugging Face cache, unless it is there, and prints its\n"
               "folder. MODEL is detr-r50 (the default), mask2former-tiny, -small, -base or\n"
               "-large, or a hub id with an optional @REVISION.\n"
               "It honours HF_ENDPOINT, HF_HOME, HF_HUB_CACHE, HF_HUB_OFFLINE, HF_TOKEN and the\n"
               "usual proxy and CA variables.\n",
    .examples = "  visd pull\n"
                "  HF_HOME=/models visd pull facebook/detr-resnet-50@main\n",
    .run = run,
};
