#include "base/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/redact.h"
#include "base/text.h"

enum { DUMP_FLAGS = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15) };

static const char *const level_names[] = {"debug", "info", "warning", "error"};

static enum log_level lowest_level = LOG_LEVEL_INFO;
static enum log_format chosen_format = LOG_FORMAT_TEXT;

void log_configure(enum log_level level, enum log_format format) {
    lowest_level = level;
    chosen_format = format;
}

bool log_is_wanted(enum log_level level) {
    return level >= lowest_level;
}

// It needs no memory, so it also stands in for a JSON line that could not be made.
static void write_text(enum log_level level, const char *message, json_t *fields) {
    char more[2048] = "";
    const char *name;
    json_t *value;
    json_object_foreach (fields, name, value) {
        char text[1024] = "";
        json_dumpb(value, text, sizeof text - 1, DUMP_FLAGS | JSON_ENSURE_ASCII);
        snprintf(more + strlen(more), sizeof more - strlen(more), " %s=%s", name, text);
    }
    bool plain = level == LOG_LEVEL_INFO;
    fprintf(stderr, "visd: %s%s%s%s\n", plain ? "" : level_names[level], plain ? "" : ": ", message,
            more);
}

static bool write_json(enum log_level level, const char *message, json_t *fields) {
    char now[JSON_TIME_SIZE];
    json_format_time(clock_utc_ms(), now);
    json_t *entry = json_pack("{s:s, s:s, s:o}", "time", now, "level", level_names[level],
                              "message", json_from_bytes(message));
    json_object_update(entry, fields);
    char *line = json_dumps(entry, DUMP_FLAGS);
    bool ok = line != NULL;
    if (ok)
        fprintf(stderr, "%s\n", line);
    free(line);
    json_decref(entry);
    return ok;
}

void log_write(enum log_level level, json_t *fields, const char *format, ...) {
    if (log_is_wanted(level)) {
        char text[2048], message[1024];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(text, sizeof text, format, arguments);
        va_end(arguments);
        redact_urls(text, message, sizeof message);
        for (char *c = message; *c; c++)
            if (iscntrl((unsigned char)*c))
                *c = '?';
        if (chosen_format == LOG_FORMAT_TEXT || !write_json(level, message, fields))
            write_text(level, message, fields);
    }
    json_decref(fields);
}
