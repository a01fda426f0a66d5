#include "proto/url.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/macros.h"

static const struct {
    const char *name;
    int port;
} schemes[] = {{"rtsp", 554}, {"http", 80}, {"https", 443}};

static const char name_letters[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";

// Returns what follows "://", or NULL.
static const char *read_scheme(struct url *url, const char *text) {
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        size_t length = strlen(schemes[i].name);
        if (strncmp(text, schemes[i].name, length) == 0 && strncmp(text + length, "://", 3) == 0) {
            *url = (struct url){.scheme = schemes[i].name, .port = schemes[i].port};
            return text + length + 3;
        }
    }
    return NULL;
}

// FFmpeg decodes the user's name into a header, so an encoded line break is as bad as a bare one.
static bool is_plain(const char *text) {
    for (const char *c = text; *c; c++)
        if (!isgraph((unsigned char)*c) || *c == '#' || *c == '\\' ||
            (c[0] == '%' && (c[1] == '0' || c[1] == '1')))
            return false;
    return true;
}

static bool read_address(struct url *url, const char *address) {
    size_t length = strspn(address, name_letters);
    if (address[0] == '[') {
        length = 1 + strspn(address + 1, "0123456789abcdefABCDEF:.");
        if (length == 1 || address[length++] != ']')
            return false;
    }
    if (length == 0 || length >= sizeof url->host)
        return false;
    snprintf(url->host, sizeof url->host, "%.*s", (int)length, address);
    if (address[length] != ':' || !isdigit((unsigned char)address[length + 1]))
        return address + length == url->path;
    char *end = NULL;
    long port = strtol(address + length + 1, &end, 10);
    url->port = (int)port;
    return end == url->path && port >= 1 && port <= 65535;
}

bool url_parse(struct url *url, const char *text, struct status *status) {
    const char *authority = read_scheme(url, text);
    if (!authority)
        return FAIL(status, STATUS_INVALID, "the URL's scheme must be rtsp, http or https");
    if (strlen(text) >= URL_SIZE)
        return FAIL(status, STATUS_INVALID, "the URL is longer than %d bytes", URL_SIZE - 1);
    if (!is_plain(text))
        return FAIL(status, STATUS_INVALID,
                    "the URL may hold no control characters, and needs percent-encoding for a "
                    "space, #, \\, a %% of its own and anything but ASCII");
    url->path = authority + strcspn(authority, "/?");
    if (strchr(url->path, '@'))
        return FAIL(status, STATUS_INVALID,
                    "the URL has an @ after a / or ?; write / and ? in a password as %%2F and "
                    "%%3F, and @ in a path or query as %%40");
    const char *at = strrchr(authority, '@');
    url->has_user = at != NULL;
    return read_address(url, at ? at + 1 : authority) ||
           FAIL(status, STATUS_INVALID, "the URL's host or port is not valid");
}

bool url_parse_prefix(struct url *prefix, const char *text, struct status *status) {
    return url_parse(prefix, text, status) &&
           ((!prefix->has_user && !strchr(prefix->path, '?')) ||
            FAIL(status, STATUS_INVALID, "a prefix has no user, password or query"));
}

// Servers resolve "..", some of them after decoding the path once or twice.
static bool may_climb(const char *path) {
    static const char *const ladders[] = {"..", "%2e", "%2f", "%5c", "%25"};
    for (size_t i = 0; i < COUNT_OF(ladders); i++) {
        const char *found = strcasestr(path, ladders[i]);
        if (found && found < path + strcspn(path, "?"))
            return true;
    }
    return false;
}

bool url_is_under(const struct url *url, const struct url *prefix) {
    if (strcmp(url->scheme, prefix->scheme) != 0 || strcasecmp(url->host, prefix->host) != 0 ||
        url->port != prefix->port)
        return false;
    size_t length = strlen(prefix->path);
    length -= length > 0 && prefix->path[length - 1] == '/';
    if (length == 0)
        return true;
    if (strncmp(url->path, prefix->path, length) != 0)
        return false;
    const char *rest = url->path + length;
    return strcspn(rest, "/?") == 0 && !may_climb(rest);
}
