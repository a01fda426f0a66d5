// Finds the command, reads its flags, runs it, and turns the outcome into an exit status.
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/cores.h"
#include "base/log.h"
#include "base/version.h"
#include "cli/manual.h"

static const struct command *const commands[] = {
    &command_serve, &command_track, &command_pull, &command_train,
    &command_eval,  &command_bench, NULL,
};

static void print_overview(FILE *out) {
    fputs("visd finds, outlines and follows the objects in a video.\n\n"
          "Usage: visd COMMAND [FLAGS]\n\nCommands:\n",
          out);
    for (const struct command *const *command = commands; *command; command++)
        fprintf(out, "  %-6s %s\n", (*command)->name, (*command)->summary);
    fputs("\nExamples:\n"
          "  visd serve --port 8080\n"
          "  visd track street.mp4 --out tracks.jsonl --overlay tracks.mp4\n\n"
          "`visd COMMAND --help` lists a command's flags; `visd --version` names the release.\n",
          out);
}

static void print_help(const struct command *command) {
    printf("Usage: visd %s [FLAGS]%s%s\n\n%s\nFlags:\n", command->name, command->operand ? " " : "",
           command->operand ? command->operand : "", command->details);
    flags_print_help(command->id, stdout);
    printf("\nEach flag is also a variable: --log-level is VISD_LOG_LEVEL. The flag wins.\n\n"
           "Examples:\n%s",
           command->examples);
}

static const struct command *find_command(const char *name) {
    for (const struct command *const *command = commands; *command; command++)
        if (strcmp((*command)->name, name) == 0)
            return *command;
    return NULL;
}

static bool asks_for(char *const *arguments, const char *flag) {
    for (; *arguments && strcmp(*arguments, "--") != 0; arguments++)
        if (strcmp(*arguments, flag) == 0)
            return true;
    return false;
}

static bool check_operand(const struct command *command, const struct flag_list *operands,
                          struct status *status) {
    int most = !command->operand ? 0 : strstr(command->operand, "...") ? operands->count : 1;
    if (operands->count > most)
        return FAIL(status, STATUS_INVALID, "\"%s\" is one argument too many",
                    operands->items[most]);
    if (operands->count == 0 && command->operand && command->operand[0] != '[')
        return FAIL(status, STATUS_INVALID, "%s is missing", command->operand);
    return true;
}

static enum exit_status run(const struct command *command, char *const *arguments) {
    struct flags flags;
    struct status status = {0};
    enum exit_status outcome = EXIT_WRONG_CALL;
    if (flags_parse(&flags, command->id, arguments, &status) &&
        check_operand(command, &flags.operands, &status)) {
        log_configure((enum log_level)flags.log_level, (enum log_format)flags.log_format);
        if (flags.threads == 0)
            flags.threads = cores_available();
        outcome = command->run(&flags, &status);
    }
    if (outcome == EXIT_WRONG_CALL)
        log_error("%s (see `visd %s --help`)", status.detail, command->name);
    else if (outcome == EXIT_FAILED)
        log_error("%s", status.detail);
    return outcome;
}

static enum exit_status dispatch(char *const *arguments) {
    if (!arguments[0]) {
        print_overview(stderr);
        return EXIT_WRONG_CALL;
    }
    if (asks_for(arguments, "--version")) {
        puts("visd " VISD_VERSION);
        return EXIT_DONE;
    }
    if (strcmp(arguments[0], "--man-page") == 0) {
        manual_write_page(commands, stdout);
        return EXIT_DONE;
    }
    if (strcmp(arguments[0], "--completion") == 0) {
        manual_write_completion(commands, stdout);
        return EXIT_DONE;
    }
    bool help_word = strcmp(arguments[0], "help") == 0;
    bool help = help_word || asks_for(arguments, "--help") || asks_for(arguments, "-h");
    const char *name = arguments[help_word];
    if (help && (!name || name[0] == '-')) {
        print_overview(stdout);
        return EXIT_DONE;
    }
    const struct command *command = find_command(name);
    if (!command) {
        log_error("\"%s\" is not a command%s (see `visd --help`)", name,
                  name[0] == '-' ? "; flags follow the command" : "");
        return EXIT_WRONG_CALL;
    }
    if (!help)
        return run(command, arguments + 1);
    print_help(command);
    return EXIT_DONE;
}

// A supervisor may leave them closed, and then a socket or a result's file would get their output.
// Writes to a stand-in fail, so results are not lost in silence.
static void occupy_standard_files(void) {
    for (int file = STDIN_FILENO; file <= STDERR_FILENO; file++)
        if (fcntl(file, F_GETFD) < 0)
            open("/dev/null", O_RDONLY);
}

int main(int argc, char **argv) {
    occupy_standard_files();
    enum exit_status outcome = dispatch(argv + (argc > 0));
    if (outcome == EXIT_DONE && (fflush(stdout) != 0 || ferror(stdout))) {
        log_error("standard output: %s", strerror(errno));
        return EXIT_FAILED;
    }
    return (int)outcome;
}
