// Logs go to standard error, one line each, from any thread. Control characters are replaced, so
// a user's text cannot forge a line or drive a terminal. The passwords in URLs are hidden.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum log_level { LOG_LEVEL_DEBUG, LOG_LEVEL_INFO, LOG_LEVEL_WARNING, LOG_LEVEL_ERROR };
enum log_format { LOG_FORMAT_TEXT, LOG_FORMAT_JSON };

// Drops what is below `level`; the default is info, as text. Call it before starting threads.
void log_configure(enum log_level level, enum log_format format);
bool log_is_wanted(enum log_level level);

// `fields` is NULL, or an object that is taken over: more members of a JSON line, or name=value
// after a text. Only the message is searched for passwords.
struct json_t;
void log_write(enum log_level level, struct json_t *fields, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define log_debug(...) log_write(LOG_LEVEL_DEBUG, NULL, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, NULL, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, NULL, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, NULL, __VA_ARGS__)
