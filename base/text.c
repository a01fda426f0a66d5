#include "base/text.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "base/macros.h"

char *text_of(const struct buffer *bytes, struct status *status) {
    static const char mark[] = "\xef\xbb\xbf";
    char *text = (char *)bytes->data;
    if (strlen(text) == bytes->size)
        return strncmp(text, mark, strlen(mark)) == 0 ? text + strlen(mark) : text;
    FAIL(status, STATUS_INVALID, "not plain text; save it as UTF-8, not UTF-16");
    return NULL;
}

char *text_next_line(char **rest) {
    char *line = *rest, *end = line + strcspn(line, "\r\n");
    if (!*line)
        return NULL;
    *rest = end + (*end != '\0') + (strncmp(end, "\r\n", 2) == 0);
    *end = '\0';
    return line;
}

double text_parse_bytes(const char *text) {
    static const char *const units[] = {"", "KiB", "MiB", "GiB"};
    char *unit = NULL;
    double amount = strtod(text, &unit);
    for (int i = 0; unit != text && i < (int)COUNT_OF(units); i++)
        if (strcasecmp(unit, units[i]) == 0)
            return ldexp(amount, 10 * i);
    return NAN;
}

void text_format_hex(const uint8_t *bytes, size_t size, char *text) {
    *text = '\0';
    for (size_t i = 0; i < size; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes[i]);
}

void json_format_time(int64_t utc_ms, char text[JSON_TIME_SIZE]) {
    time_t seconds = utc_ms / 1000;
    struct tm parts = {0};
    gmtime_r(&seconds, &parts);
    size_t length = strftime(text, JSON_TIME_SIZE, "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(text + length, JSON_TIME_SIZE - length, ".%03dZ", (int)(utc_ms % 1000));
}

json_t *json_from_bytes(const char *text) {
    json_t *string = json_string(text);
    char *copy = string ? NULL : strdup(text);
    if (!copy)
        return string;
    for (char *c = copy; *c; c++)
        if (*c & 0x80)
            *c = '?';
    string = json_string(copy);
    free(copy);
    return string;
}
