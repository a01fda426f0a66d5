// Reads flags by the table. The command line is read first, so a variable that a flag overrides is
// never looked at, and cannot fail the call.
#include "cli/flags.h"

#include <assert.h>
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/text.h"
#include "sessions/values/options.h"

enum { MAX_FLAGS = 128, MAX_NAME = 64 };

static bool parse_number(const struct flag *flag, const char *text, double *number,
                         struct status *status) {
    static const char *const kinds[] = {[FLAG_INTEGER] = "a whole number",
                                        [FLAG_BYTES] = "a size (in bytes, KiB, MiB or GiB)",
                                        [FLAG_REAL] = "a number",
                                        [FLAG_DEVICE] = "the number of a GPU"};
    char *end = NULL;
    *number = strtod(text, &end);
    if (end == text || *end)
        *number = flag->type == FLAG_BYTES ? text_parse_bytes(text) : NAN;

    bool whole = flag->type == FLAG_BYTES || flag->type == FLAG_REAL || *number == floor(*number);
    if (whole && *number >= flag->min && *number <= flag->max)
        return true;
    return FAIL(status, STATUS_INVALID, "\"%s\" is not %s from %.15g to %.15g", text,
                kinds[flag->type], flag->min, flag->max);
}

static bool parse_choice(const char *choices, const char *text, int *choice,
                         struct status *status) {
    const char *word = choices;
    for (*choice = 0; *word; ++*choice) {
        size_t length = strcspn(word, "|");
        if (length == strlen(text) && strncasecmp(word, text, length) == 0)
            return true;
        word += length + (word[length] == '|');
    }
    return FAIL(status, STATUS_INVALID, "\"%s\" is not one of %s", text, choices);
}

static bool parse_device(const struct flag *flag, const char *text, struct device *device,
                         struct status *status) {
    static const char numbered[] = "cuda:";
    int kind = DEVICE_CUDA;
    double ordinal = 0;
    bool ok = strncasecmp(text, numbered, strlen(numbered)) == 0
                  ? parse_number(flag, text + strlen(numbered), &ordinal, status)
                  : parse_choice("cpu|auto|cuda", text, &kind, status) ||
                        FAIL(status, STATUS_INVALID, "\"%s\" is not one of %s", text, flag->form);
    *device = (struct device){kind, ok ? (int)ordinal : 0};
    return ok;
}

static bool store(struct flags *flags, const struct flag *flag, const char *text,
                  struct status *status) {
    void *field = (char *)flags + flag->offset;
    double number = 0;
    int choice = 0;
    switch (flag->type) {
    case FLAG_TEXT:
        *(const char **)field = text;
        return true;
    case FLAG_INTEGER:
    case FLAG_BYTES:
        if (!parse_number(flag, text, &number, status))
            return false;
        *(int64_t *)field = (int64_t)number;
        return true;
    case FLAG_REAL:
        return parse_number(flag, text, field, status);
    case FLAG_SWITCH:
        if (!parse_choice("false|true|0|1", text, &choice, status))
            return false;
        *(bool *)field = choice % 2;
        return true;
    case FLAG_CHOICE:
        return parse_choice(flag->form, text, field, status);
    case FLAG_DEVICE:
        return parse_device(flag, text, field, status);
    case FLAG_LIST:
        break;
    }
    struct flag_list *list = field;
    if (list->count == (int)COUNT_OF(list->items))
        return FAIL(status, STATUS_INVALID, "more than %d values", list->count);
    list->items[list->count++] = text;
    return true;
}

static bool store_variable(struct flags *flags, const struct flag *flag, char *text,
                           struct status *status) {
    if (flag->type != FLAG_LIST)
        return store(flags, flag, text, status);
    char *rest = NULL;
    for (char *item = strtok_r(text, " \t\r\n", &rest); item;
         item = strtok_r(NULL, " \t\r\n", &rest))
        if (!store(flags, flag, item, status))
            return false;
    return true;
}

// Takes the variable or else the default. An empty variable counts as unset.
static bool store_unspoken(struct flags *flags, const struct flag *flag, struct status *status) {
    char variable[MAX_NAME];
    snprintf(variable, sizeof variable, "VISD_%s", flag->name);
    for (char *c = variable; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));

    char *text = getenv(variable);
    // A file of variables from Windows, or a secret from a file, leaves a line's end on the value.
    for (size_t length = text ? strlen(text) : 0; length > 0 && strchr("\r\n", text[length - 1]);)
        text[--length] = '\0';
    if (text && *text)
        return store_variable(flags, flag, text, status) || FAIL_AT(status, "%s", variable);
    return !flag->preset || store(flags, flag, flag->preset, status);
}

// An option is easily taken for a flag: --min-score for --set min_score.
static void suggest_option(enum command_id command, const char *argument, int length,
                           struct status *status) {
    char name[MAX_NAME];
    int dashes = (int)strspn(argument, "-");
    snprintf(name, sizeof name, "%.*s", length - dashes, argument + dashes);
    for (char *dash = strchr(name, '-'); dash; dash = strchr(dash, '-'))
        *dash = '_';
    if ((command & (COMMAND_TRACK | COMMAND_EVAL | COMMAND_BENCH)) && options_is_known(name))
        status_set(status, STATUS_INVALID, "%s is an option, not a flag: write --set %s=VALUE",
                   name, name);
}

// `argument` is "--name" or "--name=value".
static const struct flag *find(enum command_id command, const char *argument,
                               struct status *status) {
    int length = (int)strcspn(argument, "=");
    status_set(status, STATUS_INVALID, "there is no flag %.*s", length, argument);
    for (const struct flag *flag = flag_table; flag < flag_table + flag_count; flag++) {
        char spelling[MAX_NAME];
        if (snprintf(spelling, sizeof spelling, "--%s", flag->name) != length ||
            strncmp(spelling, argument, (size_t)length) != 0)
            continue;
        if (flag->commands & command)
            return flag;
        status_set(status, STATUS_INVALID, "%s belongs to another command", spelling);
    }
    suggest_option(command, argument, length, status);
    return NULL;
}

// Reads the flag at `*cursor`, and leaves the cursor on the last argument that it used.
static const struct flag *parse_flag(struct flags *flags, enum command_id command,
                                     char *const **cursor, struct status *status) {
    const struct flag *flag = find(command, **cursor, status);
    if (!flag)
        return NULL;

    const char *equals = strchr(**cursor, '='), *next = (*cursor)[1], *text = "";
    if (equals)
        text = equals + 1;
    else if (flag->type == FLAG_SWITCH)
        text = "true";
    else if (next && strncmp(next, "--", 2) != 0)
        text = *++*cursor;

    if (*text ? store(flags, flag, text, status) : FAIL(status, STATUS_INVALID, "needs a value"))
        return flag;
    status_locate(status, "--%s", flag->name);
    return NULL;
}

bool flags_parse(struct flags *flags, enum command_id command, char *const *arguments,
                 struct status *status) {
    assert(flag_count <= MAX_FLAGS);
    *flags = (struct flags){0};
    bool given[MAX_FLAGS] = {0}, flags_ended = false;
    for (char *const *cursor = arguments; *cursor; cursor++) {
        const char *argument = *cursor;
        if (flags_ended || argument[0] != '-' || argument[1] == '\0') {
            struct flag_list *operands = &flags->operands;
            if (operands->count == COUNT_OF(operands->items))
                return FAIL(status, STATUS_INVALID, "\"%s\" is one argument too many", argument);
            operands->items[operands->count++] = argument;
            flags->operand = operands->items[0];
        } else if (strcmp(argument, "--") == 0) {
            flags_ended = true;
        } else {
            const struct flag *flag = parse_flag(flags, command, &cursor, status);
            if (!flag)
                return false;
            given[flag - flag_table] = true;
        }
    }
    for (size_t i = 0; i < flag_count; i++)
        if (flag_table[i].commands & command && !given[i] &&
            !store_unspoken(flags, &flag_table[i], status))
            return false;
    return true;
}

void flags_print_help(enum command_id command, FILE *out) {
    for (const struct flag *flag = flag_table; flag < flag_table + flag_count; flag++) {
        if (!(flag->commands & command))
            continue;
        fprintf(out, "  --%s", flag->name);
        if (flag->form)
            fprintf(out, " %s", flag->form);
        fprintf(out, "\n      %s", flag->help);
        if (flag->preset)
            fprintf(out, " (default: %s)", flag->preset);
        fputc('\n', out);
    }
}
