// visd train: makes an adapter from labelled images.
#include <signal.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/model.h"
#include "train/train.h"

static atomic_bool interrupted;

static void on_signal(int number) {
    (void)number;
    interrupted = true;
}

static enum exit_status run(const struct flags *flags, struct status *status) {
    if (flags->size % ENGINE_SIDE_STEP != 0) {
        FAIL(status, STATUS_INVALID, "--size must be a multiple of %d", ENGINE_SIDE_STEP);
        return EXIT_WRONG_CALL;
    }
    if (flags->steps == 0 && !flags->adapter) {
        FAIL(status, STATUS_INVALID, "--steps 0 only calibrates, so it needs --adapter");
        return EXIT_WRONG_CALL;
    }
    char folder[PATH_MAX] = "";
    struct coco_set set = {0};
    struct train_config config = {.engine = model_config(flags, folder),
                                  .set = &set,
                                  .out_path = flags->out,
                                  .steps = flags->steps,
                                  .batch = (int)flags->batch,
                                  .side = (int)flags->size,
                                  .learning_rate = (float)flags->learning_rate,
                                  .seed = (uint64_t)flags->seed,
                                  .stop = &interrupted};
    bool ok = coco_set_load(&set, flags->operand, flags->images, status) &&
              model_locate(flags->model, folder, status);
    if (ok) {
        // A second signal ends the program at once.
        struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
        sigaction(SIGINT, &action, NULL);
        sigaction(SIGTERM, &action, NULL);
        ok = train_adapter(&config, status);
    }
    if (ok)
        log_info("wrote %s; use it with --adapter", flags->out);
    coco_set_fini(&set);
    return ok ? EXIT_DONE : EXIT_FAILED;
}

const struct command command_train = {
    .name = "train",
    .id = COMMAND_TRAIN,
    .operand = "DATASET",
    .summary = "train an adapter on labelled images",
    .details =
        "Trains the mask, quality and appearance heads on a frozen base, and calibrates scores\n"
        "on images that it holds back. DATASET is a COCO instances file, or a folder with one.\n"
        "A checkpoint is kept beside --out; after Ctrl-C or a crash, the same call resumes.\n",
    .examples =
        "  visd train coco/instances.json --images coco/images --out heads.safetensors\n"
        "  visd train my-set --adapter heads.safetensors --steps 2000 --learning-rate 0.0003\n",
    .run = run,
};
