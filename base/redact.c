// A URL here is whatever runs from "://" to the next space. It need not be valid, since the ones
// that get quoted in messages often are not.
#include "base/redact.h"

#include <stdbool.h>
#include <string.h>
#include <strings.h>

#include "base/macros.h"

// Cameras take these in the path as well as in the query.
static const char *const secret_words[] = {"pass", "pw", "token", "key", "secret", "auth", "sig"};

struct output {
    char *at;
    size_t room;
};

static void put(struct output *output, const char *text, size_t length) {
    length = MIN(length, output->room);
    memcpy(output->at, text, length);
    output->at += length;
    output->room -= length;
}

static bool is_secret_name(const char *name, size_t length) {
    for (size_t start = 0; start < length; start++)
        for (size_t i = 0; i < COUNT_OF(secret_words); i++)
            if (strncasecmp(name + start, secret_words[i], strlen(secret_words[i])) == 0)
                return true;
    return false;
}

// Starts after "://", and returns the URL's end.
static const char *put_url(struct output *output, const char *url) {
    size_t length = strcspn(url, " ");
    const char *end = url + length;
    const char *colon = memchr(url, ':', length), *at = memrchr(url, '@', length);
    if (colon && at && colon < at) {
        put(output, url, (size_t)(colon - url));
        put(output, ":***", 4);
        url = at;
    }
    while (url < end) {
        size_t name = strcspn(url, "/?&;= "), part = name + (url + name < end);
        bool is_secret = url[name] == '=' && is_secret_name(url, name);
        put(output, url, part);
        url += part;
        if (is_secret) {
            put(output, "***", 3);
            url += strcspn(url, "& ");
        }
    }
    return end;
}

void redact_urls(const char *text, char *redacted, size_t size) {
    struct output output = {redacted, size - 1};
    for (const char *mark = strstr(text, "://"); mark; mark = strstr(text, "://")) {
        put(&output, text, (size_t)(mark + 3 - text));
        text = put_url(&output, mark + 3);
    }
    put(&output, text, strlen(text));
    redacted[size - 1 - output.room] = '\0';
}
