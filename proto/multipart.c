// The body is whole in memory, so parts are found by searching it and nothing is copied.
#include "proto/multipart.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/macros.h"

enum {
    MAX_BOUNDARY = 70, // RFC 2046
    MAX_QUOTED_NAME = 64,
};

// Bytes start .. end - 1, with no NUL after them.
struct text {
    const char *start, *end;
};

static struct text text_of(const char *string) {
    return (struct text){string, string + strlen(string)};
}

static size_t text_length(struct text text) {
    return (size_t)(text.end - text.start);
}

// Moves past `prefix`, in any case, if the text starts with it.
static bool take(struct text *text, const char *prefix) {
    size_t length = strlen(prefix);
    if (text_length(*text) < length || strncasecmp(text->start, prefix, length) != 0)
        return false;
    text->start += length;
    return true;
}

static void skip_blanks(struct text *text) {
    while (take(text, " ") || take(text, "\t"))
        continue;
}

// Moves past the next `separator`, and gives what stood before it.
static bool take_until(struct text *text, const char *separator, struct text *before) {
    const char *found = memmem(text->start, text_length(*text), separator, strlen(separator));
    if (!found)
        return false;
    *before = (struct text){text->start, found};
    text->start = found + strlen(separator);
    return true;
}

// Finds `name`, which ends in "=", among the parameters of a header such as `a; b=c; d="e;f"`.
static bool find_parameter(struct text header, const char *name, struct text *value) {
    for (struct text skipped; take_until(&header, ";", &skipped);) {
        skip_blanks(&header);
        bool wanted = take(&header, name);
        if (!wanted && !take_until(&header, "=", &skipped))
            return false;
        if (!take(&header, "\"") || !take_until(&header, "\"", value)) {
            *value = (struct text){header.start, header.start};
            while (value->end < header.end && !strchr("; \t", *value->end))
                value->end++;
        }
        if (wanted)
            return true;
    }
    return false;
}

// Moves past a part's headers, and gives its Content-Disposition if it has one.
static bool take_headers(struct text *part, struct text *disposition) {
    for (struct text line; take_until(part, "\r\n", &line);) {
        if (text_length(line) == 0)
            return true;
        if (take(&line, "Content-Disposition:"))
            *disposition = line;
    }
    return text_length(*part) == 0;
}

// Having met a delimiter, moves past the end of its line. Anything else there makes it content.
static bool take_delimiter_end(struct text *body, bool *last) {
    *last = take(body, "--");
    skip_blanks(body);
    return *last || take(body, "\r\n");
}

// Moves past the next line that holds the delimiter, and gives what stood before it.
static bool take_part(struct text *body, const char *delimiter, struct text *part, bool *last) {
    const char *start = body->start;
    while (take_until(body, delimiter, part)) {
        part->start = start;
        if (take_delimiter_end(body, last))
            return true;
    }
    return false;
}

bool multipart_is_form(const char *content_type) {
    struct text type = text_of(content_type ? content_type : "");
    return take(&type, "multipart/form-data") && strchr("; \t", *type.start);
}

// Refuses a part that has no file name, since passing it over would ignore what the user asked for.
static bool check_is_file(struct text disposition, struct status *status) {
    struct text name;
    if (find_parameter(disposition, "filename=", &name) ||
        find_parameter(disposition, "filename*=", &name))
        return true;
    if (!find_parameter(disposition, "name=", &name))
        name = text_of("");
    return FAIL(status, STATUS_INVALID,
                "the form's field \"%.*s\" is not a file; send one file, and put parameters in the "
                "URL's query",
                (int)MIN(text_length(name), MAX_QUOTED_NAME), name.start);
}

// Reads the parts that follow the first delimiter, of which there must be one.
static bool take_only_part(struct text body, const char *delimiter, struct text *part,
                           struct status *status) {
    size_t count = 0;
    for (bool last = false; !last; count++) {
        struct text disposition = text_of("");
        if (!take_part(&body, delimiter, part, &last))
            return FAIL(status, STATUS_INVALID, "the form is cut short: it has no last boundary");
        if (!take_headers(part, &disposition))
            return FAIL(status, STATUS_INVALID,
                        "a part of the form has no blank line after its headers");
        if ((count > 0 || !last) && !check_is_file(disposition, status))
            return false;
    }
    return count == 1 ||
           FAIL(status, STATUS_INVALID, "the form holds %zu files; send exactly one", count);
}

bool multipart_find_file(const char *content_type, const uint8_t *body, size_t body_size,
                         const uint8_t **file, size_t *file_size, struct status *status) {
    struct text boundary;
    if (!find_parameter(text_of(content_type), "boundary=", &boundary) ||
        text_length(boundary) == 0 || text_length(boundary) > MAX_BOUNDARY)
        return FAIL(status, STATUS_INVALID,
                    "Content-Type needs a boundary of 1 to %d characters; let the HTTP client "
                    "set that header",
                    MAX_BOUNDARY);
    if (body_size == 0)
        return FAIL(status, STATUS_INVALID, "the form is empty");
    char delimiter[sizeof "\r\n--" + MAX_BOUNDARY];
    (void)snprintf(delimiter, sizeof delimiter, "\r\n--%.*s", (int)text_length(boundary),
                   boundary.start);

    // The first delimiter has no line break before it, unless there is a preamble.
    struct text rest = {(const char *)body, (const char *)body + body_size}, part;
    bool last;
    if (!take_part(&rest, delimiter + strlen("\r\n"), &part, &last))
        return FAIL(status, STATUS_INVALID, "the form lacks the boundary that Content-Type names");
    if (last)
        return FAIL(status, STATUS_INVALID, "the form is empty");
    if (!take_only_part(rest, delimiter, &part, status))
        return false;
    *file = (const uint8_t *)part.start;
    *file_size = text_length(part);
    return true;
}
