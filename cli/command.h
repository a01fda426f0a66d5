// A command is one file that defines one of these, and one line in main.c.
#pragma once

#include "cli/flags.h"

enum exit_status { EXIT_DONE, EXIT_FAILED, EXIT_WRONG_CALL };

struct command {
    const char *name;
    enum command_id id;
    const char *operand;  // "INPUT", "[MODEL]" if optional, "[INPUT...]" if repeatable, or NULL
    const char *summary;  // one line, for the list of commands
    const char *details;  // whole lines, for --help
    const char *examples; // whole lines, indented by two spaces
    // main logs `status` unless this returns EXIT_DONE. It has set flags->threads and the log
    // level, and it checks afterwards that standard output was written.
    enum exit_status (*run)(const struct flags *flags, struct status *status);
};

extern const struct command command_serve, command_track, command_pull, command_train, command_eval,
    command_bench;
