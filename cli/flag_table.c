// The one table of flags, in the order that help lists them.
#include <stddef.h>

#include "base/macros.h"
#include "cli/flags.h"

#define FIELD(type, name) FLAG_##type, offsetof(struct flags, name)

enum {
    INFERENCE = COMMAND_SERVE | COMMAND_TRACK | COMMAND_EVAL,
    COMPUTE = INFERENCE | COMMAND_TRAIN,
    EVERY = COMPUTE | COMMAND_PULL,
};

const struct flag flag_table[] = {
    // serve
    {"state", "DIR|memory", FIELD(TEXT, state), COMMAND_SERVE,
     .help = "where sessions are kept (default: visd in $XDG_STATE_HOME or ~/.local/state)"},

    // track
    {"set", "NAME=VALUE", FIELD(LIST, set), COMMAND_TRACK | COMMAND_EVAL,
     .help = "sets an option, such as size=640 or classes=person,car; may be repeated"},

    // train

    // eval

    // Shared.
    {"model", "NAME|HUB_ID|DIR", FIELD(TEXT, model), EVERY,
     .help = "the base model, downloaded if it is missing", .preset = "detr-r50"},
    {"adapter", "FILE", FIELD(TEXT, adapter), INFERENCE,
     .help = "heads written by `visd train`, in place of those built in"},
    {"device", "auto|cpu", FIELD(CHOICE, device), INFERENCE, .help = "where the network runs",
     .preset = "auto"},
    {"precision", "auto|fp32|bf16", FIELD(CHOICE, precision), COMPUTE,
     .help = "auto takes bf16 where the CPU has it natively", .preset = "auto"},
    {"threads", "N", FIELD(INTEGER, threads), COMPUTE,
     .help = "threads to compute on (default: the cores that affinity and CPU quota allow)",
     .min = 1, .max = 1024},
    {"log-level", "debug|info|warning|error", FIELD(CHOICE, log_level), EVERY,
     .help = "the least severe messages to log", .preset = "info"},
};

const size_t flag_count = COUNT_OF(flag_table);
