// The URLs of streams. Only a plain form is taken, on which visd, FFmpeg and a camera cannot
// disagree. No failure quotes the URL, which may hold a password. Safe on any thread.
#pragma once

#include "base/status.h"

enum { URL_SIZE = 1024 }; // with the NUL

struct url {
    const char *scheme; // "rtsp", "http" or "https"; static
    char host[256];
    int port;
    bool has_user;
    const char *path; // with the query; points into the text
};

bool url_parse(struct url *url, const char *text, struct status *status);

// The same for what url_is_under compares with, which has no user and no query.
bool url_parse_prefix(struct url *prefix, const char *text, struct status *status);

// Whether the scheme, host and port are the same, and the path is the prefix's or below it.
bool url_is_under(const struct url *url, const struct url *prefix);
