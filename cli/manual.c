#include "cli/manual.h"

#include <string.h>

#include "base/version.h"

// ---- The man page ----

// roff takes a line that begins with a dot or a quote for a request, and "-" for a hyphen.
static void write_roff(const char *text, FILE *out) {
    for (const char *c = text; *c; c++) {
        if (*c == '.' && (c == text || c[-1] == '\n'))
            fputs("\\&.", out);
        else if (strchr("-\\'`", *c))
            fputs(*c == '-' ? "\\-" : *c == '\\' ? "\\e" : *c == '`' ? "\\(ga" : "\\(aq", out);
        else
            fputc(*c, out);
    }
}

static void write_flag(const struct flag *flag, FILE *out) {
    fputs(".TP\n\\fB\\-\\-", out);
    write_roff(flag->name, out);
    fputs("\\fR \\fI", out);
    write_roff(flag->form ? flag->form : "", out);
    fputs("\\fR\n", out);
    write_roff(flag->help, out);
    if (flag->preset) {
        fputs(" (default: ", out);
        write_roff(flag->preset, out);
        fputc(')', out);
    }
    fputc('\n', out);
}

static void write_command(const struct command *command, FILE *out) {
    fprintf(out, ".SS \"visd %s [FLAGS] %s\"\n", command->name,
            command->operand ? command->operand : "");
    write_roff(command->details, out);
    fputs(".PP\n.EX\n", out);
    write_roff(command->examples, out);
    fputs(".EE\n", out);
    for (const struct flag *flag = flag_table; flag < flag_table + flag_count; flag++)
        if (flag->commands & command->id)
            write_flag(flag, out);
}

void manual_write_page(const struct command *const *commands, FILE *out) {
    fputs(".TH VISD 1 \"\" \"visd " VISD_VERSION "\"\n"
          ".nh\n.ad l\n"
          ".SH NAME\nvisd \\- find, outline and follow the objects in a video\n"
          ".SH SYNOPSIS\n\\fBvisd\\fR \\fICOMMAND\\fR [\\fIFLAGS\\fR]\n"
          ".SH COMMANDS\n",
          out);
    for (; *commands; commands++)
        write_command(*commands, out);
    fputs(".SH ENVIRONMENT\n"
          "Each flag is also a variable: \\fB\\-\\-log\\-level\\fR is \\fBVISD_LOG_LEVEL\\fR.\n"
          "The flag wins.\n"
          ".SH \"EXIT STATUS\"\n0 for success, 1 for a failure and 2 for a wrong call.\n",
          out);
}

// ---- Completion ----

// A choice offers its words, and any other value the names of files.
static void write_values(const struct command *command, const struct flag *flag, FILE *out) {
    fprintf(out, "    '%s --%s') words='", command->name, flag->name);
    for (const char *c = flag->type == FLAG_CHOICE ? flag->form : ""; *c; c++)
        fputc(*c == '|' ? ' ' : *c, out);
    fputs("' ;;\n", out);
}

static void write_cases(const struct command *command, FILE *out) {
    const struct flag *end = flag_table + flag_count;
    for (const struct flag *flag = flag_table; flag < end; flag++)
        if (flag->commands & command->id && flag->type != FLAG_SWITCH)
            write_values(command, flag, out);
    fprintf(out, "    '%s '*) [[ $2 == -* ]] && words='--help", command->name);
    for (const struct flag *flag = flag_table; flag < end; flag++)
        if (flag->commands & command->id)
            fprintf(out, " --%s", flag->name);
    fputs("' ;;\n", out);
}

void manual_write_completion(const struct command *const *commands, FILE *out) {
    fputs("_visd() {\n"
          "    local words='' command=${COMP_WORDS[1]}\n"
          "    ((COMP_CWORD > 1)) || command=''\n"
          "    case \"$command $3\" in\n",
          out);
    for (const struct command *const *command = commands; *command; command++)
        write_cases(*command, out);
    fputs("    ' '* | 'help '*) words='", out);
    for (; *commands; commands++)
        fprintf(out, "%s ", (*commands)->name);
    fputs("--help --version' ;;\n"
          "    esac\n"
          "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n"
          "}\n"
          "complete -o default -F _visd visd\n",
          out);
}
