// The man page and bash's completion, written from the same tables as --help.
#pragma once

#include "cli/command.h"

// `commands` ends with a NULL.
void manual_write_page(const struct command *const *commands, FILE *out);
void manual_write_completion(const struct command *const *commands, FILE *out);
