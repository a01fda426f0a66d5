#include "base/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/redact.h"

static enum log_level lowest_level = LOG_LEVEL_INFO;

void log_set_level(enum log_level level) {
    lowest_level = level;
}

void log_write(enum log_level level, const char *format, ...) {
    static const char *const prefixes[] = {"debug: ", "", "warning: ", "error: "};
    if (level < lowest_level)
        return;

    char text[2048], line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    redact_urls(text, line, sizeof line);
    for (char *c = line; *c; c++)
        if (iscntrl((unsigned char)*c))
            *c = '?';
    fprintf(stderr, "visd: %s%s\n", prefixes[level], line);
}
