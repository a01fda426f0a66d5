// visd train: makes an adapter from labelled images or videos.
#include <signal.h>
#include <string.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/model.h"
#include "train/train.h"

static atomic_bool interrupted;

static void on_signal(int number) {
    (void)number;
    interrupted = true;
}

// Reads --parts, whose names are in the order of enum unknown_part.
static bool read_parts(const char *text, unsigned *parts, struct status *status) {
    static const char *const names[] = {"scratch", "fusion",     "objectness",
                                        "pseudo",  "class-free", "class-specific"};
    for (bool more = strcmp(text, "none") != 0; more;) {
        size_t length = strcspn(text, ","), i = 0;
        while (i < COUNT_OF(names) &&
               (strlen(names[i]) != length || strncmp(names[i], text, length) != 0))
            i++;
        if (i == COUNT_OF(names))
            return FAIL(status, STATUS_INVALID,
                        "--parts has no \"%.*s\"; give none, or a list of those that --help names",
                        (int)length, text);
        *parts |= 1u << i;
        more = text[length] == ',';
        text += length + more;
    }
    return true;
}

static enum exit_status run(const struct flags *flags, struct status *status) {
    if (flags->size % ENGINE_SIDE_STEP != 0) {
        FAIL(status, STATUS_INVALID, "--size must be a multiple of %d", ENGINE_SIDE_STEP);
        return EXIT_WRONG_CALL;
    }
    if (flags->steps == 0 && flags->learn == TRAIN_MASKS && !flags->adapter) {
        FAIL(status, STATUS_INVALID, "--steps 0 only calibrates, so it needs --adapter");
        return EXIT_WRONG_CALL;
    }
    unsigned parts = 0;
    if (!read_parts(flags->parts, &parts, status))
        return EXIT_WRONG_CALL;
    char folder[PATH_MAX] = "";
    struct coco_set set = {0};
    struct video_set videos = {0};
    struct train_config config = {.part = (enum train_part)flags->learn,
                                  .engine = model_config(flags, folder),
                                  .set = &set,
                                  .videos = &videos,
                                  .out_path = flags->out,
                                  .steps = flags->steps,
                                  .batch = (int)flags->batch,
                                  .side = (int)flags->size,
                                  .learning_rate = (float)flags->learning_rate,
                                  .false_negatives = (float)flags->false_negatives,
                                  .false_positives = (float)flags->false_positives,
                                  .unknown_parts = parts,
                                  .seed = (uint64_t)flags->seed,
                                  .stop = &interrupted};
    bool ok = video_set_or_stills_load(&videos, &set, flags->operand, flags->images, status) &&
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
    video_set_fini(&videos);
    return ok ? EXIT_DONE : EXIT_FAILED;
}

const struct command command_train = {
    .name = "train",
    .id = COMMAND_TRAIN,
    .operand = "DATASET",
    .summary = "train an adapter on labelled images or videos",
    .details =
        "Trains one part of an adapter on a frozen base, and keeps its other parts. DATASET is a\n"
        "COCO instances file, or a folder with one; for tracks, also a set of videos with masks.\n"
        "A checkpoint is kept beside --out; after Ctrl-C or a crash, the same call resumes.\n",
    .examples =
        "  visd train coco/instances.json --images coco/images --out heads.safetensors\n"
        "  visd train my-set --adapter heads.safetensors --steps 2000 --learning-rate 0.0003\n"
        "  visd train ytvis/train.json --learn tracks --out tracks.safetensors\n"
        "  visd train helmets.json --learn classes --out helmets.safetensors\n",
    .run = run,
};
