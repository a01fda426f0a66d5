#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void status_set(struct status *status, enum status_code code, const char *format, ...) {
    status->code = code;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(status->detail, sizeof status->detail, format, arguments);
    va_end(arguments);
}

void status_locate(struct status *status, const char *format, ...) {
    char place[sizeof status->detail];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);

    struct status cause = *status;
    status_set(status, cause.code, "%s: %s", place, cause.detail);
}
